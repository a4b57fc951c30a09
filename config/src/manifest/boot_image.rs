//! A BootImage: the files that a machine starts from over the network.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::object::opaque;
use super::{Host, Object};
use crate::finding::{Finding, Severity, listed};
use crate::names::{BOOT_IMAGE, HOST_API_VERSION, IMAGE_ANNOTATION, NAME_RULE, is_valid_name};
use crate::rule::Rule;
use crate::schema::{At, Dialect, Problems, Shape, decode, object, text};

/// In the order in which their files are fetched.
pub const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];

const FILE: Shape = &[text("hash"), text("source")];
const FILES: Shape = &[object("disk", FILE), object("initramfs", FILE), object("kernel", FILE), object("rootfs", FILE)];
const SPEC: Shape =
    &[object("architectures", &[object("aarch64", FILES), object("x86_64", FILES)]), text("os"), text("version")];
const ROOT: Shape = &[opaque("apiVersion"), opaque("kind"), opaque("metadata"), object("spec", SPEC), opaque("status")];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ImageOs {
    /// Also RHCOS and SCOS.
    FedoraCoreos,
    Flatcar,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageFile {
    /// A URL, or a path in the files directory.
    pub source: String,
    /// `sha256-HEX` or `sha512-HEX`, which is safe as a file's name.
    pub hash: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageFiles {
    pub kernel: ImageFile,
    pub initramfs: ImageFile,
    /// CoreOS's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rootfs: Option<ImageFile>,
    /// What Flatcar installs. Without it, each machine downloads that from Flatcar.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<ImageFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageSpec {
    pub os: ImageOs,
    pub version: String,
    pub architectures: BTreeMap<String, ImageFiles>,
}

impl ImageFile {
    pub fn is_local(&self) -> bool {
        !self.source.contains("://")
    }
}

impl ImageFiles {
    pub fn all(&self) -> impl Iterator<Item = &ImageFile> {
        self.by_part().map(|(_, file)| file)
    }

    pub(crate) fn by_part(&self) -> impl Iterator<Item = (&'static str, &ImageFile)> {
        let files = [Some(&self.kernel), Some(&self.initramfs), self.rootfs.as_ref(), self.disk.as_ref()];
        ["kernel", "initramfs", "rootfs", "disk"].into_iter().zip(files).filter_map(|(part, file)| Some((part, file?)))
    }
}

impl ImageSpec {
    pub fn to_manifest(&self, name: &str) -> Value {
        json!({"apiVersion": HOST_API_VERSION, "kind": BOOT_IMAGE, "metadata": {"name": name}, "spec": self})
    }

    pub fn has_local_files(&self) -> bool {
        self.architectures.values().flat_map(ImageFiles::all).any(ImageFile::is_local)
    }
}

pub(crate) struct BootImage {
    /// There is none with an error.
    pub spec: Option<ImageSpec>,
    pub findings: Vec<Finding>,
}

impl BootImage {
    pub fn read(object: &Arc<Object>) -> Self {
        let (root, mut problems) = (At::root(&object.value), Problems::default());
        object.metadata(&mut problems);
        problems.error_if(!is_valid_name(&object.name), root.get("metadata").get("name"), NAME_RULE);
        let mut decoded = decode(ROOT, root, Dialect::Kubernetes, &mut problems);
        // Without the file that a mistyped key names, a machine would fetch another.
        for problem in problems.0.iter_mut().filter(|problem| problem.rule == Rule::UnknownKey) {
            (problem.severity, problem.cause) =
                (Severity::Error, problem.cause.replace(" is ignored", " would be ignored"));
        }
        if !problems.has_errors() {
            check(At::root(&decoded).get("spec"), &mut problems);
        }
        let architectures = decoded.pointer_mut("/spec/architectures").and_then(Value::as_object_mut);
        for file in architectures.into_iter().flatten().flat_map(|(_, files)| files.as_object_mut()).flatten() {
            if let Some(Value::String(hash)) = file.1.get_mut("hash") {
                hash.make_ascii_lowercase();
            }
        }
        let spec = (!problems.has_errors()).then(|| ImageSpec::deserialize(&decoded["spec"]).ok()).flatten();
        Self { spec, findings: object.findings(&[], problems) }
    }
}

fn check(spec: At, problems: &mut Problems) {
    let (os, version, architectures) = (spec.get("os"), spec.get("version"), spec.get("architectures"));
    let is_flatcar = os.text() == "flatcar";
    let cause = "it must be fedora-coreos, which is also for RHCOS and SCOS, or flatcar";
    problems.error_if(!is_flatcar && os.text() != "fedora-coreos", os, cause);
    let is_plain = version.text().bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._+-".contains(&byte));
    let is_plain = is_plain && version.text().starts_with(char::is_alphanumeric) && version.text().len() <= 64;
    problems.error_if(!is_plain, version, "it must be a release's number, in quotes");
    let given = ARCHITECTURES.map(|name| architectures.get(name));
    problems.error_if(!given.iter().any(At::is_set), architectures, "it must have x86_64 or aarch64");
    for files in given.into_iter().filter(At::is_set) {
        let (own, others) = if is_flatcar { ("disk", "rootfs") } else { ("rootfs", "disk") };
        problems.error_if(
            files.get(others).is_set(),
            files.get(others),
            &format!("this os has none; its own is {own}"),
        );
        for name in ["kernel", "initramfs", own] {
            match files.get(name) {
                file if file.is_set() => check_file(file, problems),
                file => problems.error_if(name != "disk", file, "it is missing"),
            }
        }
    }
}

fn check_file(file: At, problems: &mut Problems) {
    let (source, hash) = (file.get("source"), file.get("hash"));
    let is_reachable = match source.text().split_once("://") {
        Some((scheme, rest)) => ["http", "https"].contains(&scheme) && !rest.is_empty(),
        None => {
            !source.text().is_empty()
                && !source.text().starts_with('/')
                && source.text().split('/').all(|it| it != "..")
        }
    };
    problems.error_if(
        !is_reachable,
        source,
        "it must be an http or https URL, or a relative path within the directory",
    );
    let lowered = hash.text().to_ascii_lowercase();
    let (function, digits) = lowered.split_once('-').unwrap_or_default();
    let is_hash = [("sha256", 64), ("sha512", 128)].contains(&(function, digits.len())) && hex::decode(digits).is_ok();
    problems.error_if(!is_hash, hash, "it must be sha256- or sha512- and then what sha256sum or sha512sum prints");
}

/// Those of one source, and which the pools name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BootImages {
    /// Each, or the error that holds it.
    pub by_name: BTreeMap<String, Result<ImageSpec, Finding>>,
    pub(crate) of_pools: BTreeMap<String, String>,
}

impl BootImages {
    /// The Host's own, or its pool's, or the only one.
    pub fn name_for<'a>(&'a self, host: &'a Host) -> Result<&'a str, String> {
        let named =
            Some(&host.spec.image).filter(|name| !name.is_empty()).or_else(|| self.of_pools.get(&host.spec.pool));
        let all = || listed(self.by_name.keys().map(String::as_str));
        match (named, self.by_name.keys().next()) {
            (_, None) => Err("there is no BootImage; `images add` writes one".to_owned()),
            (Some(name), _) if self.by_name.contains_key(name) => Ok(name),
            (Some(name), _) => {
                Err(format!("there is no BootImage {}; there are {}", crate::finding::printable(name), all()))
            }
            (None, Some(only)) if self.by_name.len() == 1 => Ok(only),
            (None, _) => Err(format!(
                "there are several BootImages, {}; name one in the column image, or in the pool's annotation {IMAGE_ANNOTATION}",
                all()
            )),
        }
    }
}
