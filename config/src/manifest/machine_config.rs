//! A MachineConfig, read and checked on its own.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::object::{opaque, stated_os};
use super::{Labels, MACHINE_CONFIG, Object, POOL};
use crate::finding::{Finding, quoted_word};
use crate::hazards::Os;
use crate::ignition::{self, Config, Container};
use crate::names::{
    GENERATED_BY_ANNOTATION, HOST_LABEL, NAME_RULE, POOL_ANNOTATION, RENDER_PREFIX, ROLE_LABEL, is_valid_name,
};
use crate::rule::Rule;
use crate::schema::{
    At, Dialect, Problems, Shape, decode, flag, items, items_mut, object, remove, text, text_of, texts,
};
use crate::spec::Spec;

const SPEC: Shape = &[
    text("baseOSExtensionsContainerImage"),
    opaque("config"),
    texts("extensions"),
    flag("fips"),
    texts("kernelArguments"),
    text("kernelType"),
    text("osImageURL"),
];
const ROOT: Shape = &[opaque("apiVersion"), opaque("kind"), opaque("metadata"), object("spec", SPEC), opaque("status")];

const EXTENSIONS: [&str; 7] =
    ["ipsec", "kerberos", "kernel-devel", "sandboxed-containers", "sysstat", "two-node-ha", "usbguard"];

/// A MachineConfig's spec, apart from its Ignition config.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Settings {
    #[serde(rename = "baseOSExtensionsContainerImage")]
    pub extensions_image: String,
    pub extensions: Vec<String>,
    pub fips: bool,
    pub kernel_arguments: Vec<String>,
    pub kernel_type: String,
    #[serde(rename = "osImageURL")]
    pub os_image: String,
}

impl Settings {
    pub fn read(machine_config: &Value, problems: &mut Problems) -> Self {
        let decoded = decode(ROOT, At::root(machine_config), Dialect::Kubernetes, problems);
        Self::deserialize(&decoded["spec"]).unwrap_or_default()
    }

    pub fn to_value(&self) -> Value {
        serde_json::to_value(self).unwrap_or_default()
    }

    pub fn has_other_kernel(&self) -> bool {
        matches!(self.kernel_type.as_str(), "realtime" | "64k-pages")
    }
}

pub(crate) struct MachineConfig {
    pub object: Arc<Object>,
    pub labels: Labels,
    pub pool_annotation: Option<String>,
    /// Whether OpenShift's controller wrote it, in which case its images do not override the cluster's.
    pub generated: bool,
    pub os: Option<Os>,
    pub settings: Settings,
    pub config: Option<Config>,
    pub findings: Vec<Finding>,
    /// If not, nobody can tell which pools it was meant for.
    pub has_readable_metadata: bool,
}

impl MachineConfig {
    pub const CONFIG_FIELD: &[&str] = &["spec", "config"];

    pub fn read(object: Arc<Object>) -> Self {
        let (root, mut problems) = (At::root(&object.value), Problems::default());
        let mut metadata = object.metadata(&mut problems);
        let has_readable_metadata = !problems.has_errors();
        check_names(root.get("metadata"), &metadata.labels, &mut problems);
        let settings = Settings::read(&object.value, &mut problems);
        check_settings(root.get("spec"), &settings, &mut problems);
        let os = stated_os(root.get("metadata"), &mut problems);
        let mut findings = object.findings(&[], problems);

        let mut problems = Problems::default();
        let config = read_config(&object.value["spec"]["config"], &mut problems);
        findings.extend(object.findings(Self::CONFIG_FIELD, problems));
        Self {
            pool_annotation: metadata.annotations.remove(POOL_ANNOTATION),
            generated: metadata.annotations.get(GENERATED_BY_ANNOTATION).is_some_and(|version| !version.is_empty()),
            labels: metadata.labels,
            object,
            os,
            settings,
            config,
            findings,
            has_readable_metadata,
        }
    }

    pub fn name(&self) -> &str {
        &self.object.name
    }

    /// The Butane or Ignition file that people know it by, if there is one.
    pub fn source_file(&self) -> Option<&str> {
        self.object.folder_file().or(self.object.translated.as_ref().map(|from| from.path.as_str()))
    }

    /// Its place in a merge. Workers' come before others so that a custom pool, which inherits them, can override them.
    pub fn order(&self) -> impl Ord + '_ {
        let file_name = self.object.folder_file().and_then(|path| path.rsplit('/').next());
        (!self.object.is_common(), self.role() != Some("worker"), file_name.unwrap_or(self.name()), self.name())
    }

    pub fn role(&self) -> Option<&str> {
        self.labels.get(ROLE_LABEL).map(String::as_str)
    }

    pub fn host(&self) -> Option<&str> {
        self.labels.get(HOST_LABEL).map(String::as_str)
    }
}

/// Whether the object is a MachineConfig that a render produced: `rendered-…` with a hash, or owned by a pool.
pub fn is_rendered(object: &Value) -> bool {
    let name = text_of(&object["metadata"]["name"]);
    let is_hash = |suffix: &str| suffix.len() == 32 && suffix.bytes().all(|byte| byte.is_ascii_hexdigit());
    let owned = items(&object["metadata"]["ownerReferences"]).iter().any(|owner| owner["kind"] == POOL);
    object["kind"] == MACHINE_CONFIG
        && name.starts_with(RENDER_PREFIX)
        && (owned || name.rsplit('-').next().is_some_and(is_hash))
}

fn check_names(metadata: At, labels: &Labels, problems: &mut Problems) {
    let name = metadata.get("name");
    problems.error_if(!name.is_given(), name, "it is missing, and the name decides the order of the merge");
    if !name.text().is_empty() && !is_valid_name(name.text()) {
        problems.warn(Rule::InvalidName, name, format!("Kubernetes will refuse it: {NAME_RULE}"));
    }
    if let Some(host) = labels.get(HOST_LABEL) {
        let label = metadata.get("labels").get(HOST_LABEL);
        problems.error_if(!is_valid_name(host), label, NAME_RULE);
        problems.error_if(labels.contains_key(ROLE_LABEL), label, "a host's overlay cannot also have a role label");
    }
}

fn check_settings(spec: At, settings: &Settings, problems: &mut Problems) {
    let known_kernel = settings.has_other_kernel() || matches!(settings.kernel_type.as_str(), "" | "default");
    problems.error_if(!known_kernel, spec.get("kernelType"), "it must be default, realtime or 64k-pages");
    let unknown = spec.get("extensions").items().filter(|extension| !EXTENSIONS.contains(&extension.text()));
    problems.check_each(unknown, |extension, problems| {
        let cause = format!("{} is not one of {}", quoted_word(extension.text()), EXTENSIONS.join(", "));
        // OpenShift looks at extensions only in a MachineConfig that has an Ignition config.
        if spec.get("config").is_set() {
            problems.refuse(Rule::UnknownExtension, extension, cause);
        } else {
            problems.warn(Rule::UnknownExtension, extension, cause);
        }
    });
}

fn read_config(raw: &Value, problems: &mut Problems) -> Option<Config> {
    if raw.is_null() {
        return None;
    }
    let mut config = ignition::read(raw, Container::MachineConfig, problems)?;
    if config.declared == Spec::V3_4.version() {
        drop_tang_advertisements(&mut config.value, problems);
    }
    Some(config)
}

/// OpenShift loses them when it raises spec 3.4. Keeping them would give the render another name than OpenShift's.
fn drop_tang_advertisements(config: &mut Value, problems: &mut Problems) {
    let volumes = At::root(config).get("storage").get("luks").items();
    for at in volumes.flat_map(|volume| volume.get("clevis").get("tang").items()).map(|tang| tang.get("advertisement"))
    {
        problems.warn_if(
            at.is_given(),
            Rule::TangAdvertisement,
            at,
            "it is dropped from a spec 3.4.0 MachineConfig, as in OpenShift; use 3.5.0",
        );
    }
    for volume in items_mut(config, "/storage/luks") {
        items_mut(volume, "/clevis/tang").iter_mut().for_each(|tang| drop(remove(tang, "advertisement")));
    }
}
