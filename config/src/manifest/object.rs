//! One object of any kind, and the way from a problem in it to a file and a line.

use std::borrow::Cow;
use std::sync::OnceLock;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::set::{extra_field, is_set_name};
use super::shrinking::Shrunk;
use super::{Labels, Rendered, is_rendered};
use crate::document::{Document, Lines, Locator, sha256_of_json};
use crate::finding::{Finding, Severity, shortened};
use crate::hazards::Os;
use crate::names::{
    BOOT_IMAGE, BOOTSTRAP_LABEL, BOOTSTRAP_ROLE, CONTROLLER_CONFIG, FILE_ANNOTATION, HOST_LABEL, MACHINE_CONFIG,
    OS_ANNOTATION, POOL, ROLE_LABEL, SET_LABEL, TABLE_ANNOTATION, TEMPLATE_ANNOTATION, host_of_label,
};
use crate::rule::Rule;
use crate::schema::{
    At, Dialect, Field, Kind, Place, Problem, Problems, Shape, Step, decode, field, remove, text, text_of,
};
use crate::source_map::SourceMap;

/// One document of a file, or one item of a `List`.
#[derive(Debug)]
pub struct Object {
    pub kind: String,
    /// Empty if it has none.
    pub name: String,
    pub file: String,
    /// A server's may be [shrunk](super::Snapshot::shrink).
    pub value: Value,
    marks: Marks,
    pub(super) shrunk: Option<Box<Shrunk>>,
    pub(super) lines: Lines,
    pub(crate) translated: Option<Box<Translated>>,
    pub(super) input_digest: OnceLock<[u8; 32]>,
    /// What it is as a finished render, once that was asked for.
    pub(super) as_render: OnceLock<Result<Rendered, Vec<Finding>>>,
}

/// What every publish asks of each of thousands of objects.
#[derive(Debug)]
struct Marks {
    folder_file: Option<Box<str>>,
    set: Option<Box<str>>,
    extra_field: Option<Box<str>>,
    overlay_host: Option<Box<str>>,
    is_template: bool,
    is_rendered: bool,
}

/// The Butane or Ignition file that a MachineConfig was made from.
#[derive(Clone, Debug)]
pub(crate) struct Translated {
    /// From the top of its directory.
    pub path: String,
    pub map: SourceMap,
}

pub(super) const fn opaque(name: &'static str) -> Field {
    field(name, Kind::Opaque)
}

const METADATA: Shape = &[
    field("annotations", Kind::Labels),
    field("labels", Kind::Labels),
    text("name"),
    opaque("clusterName"),
    opaque("creationTimestamp"),
    opaque("deletionGracePeriodSeconds"),
    opaque("deletionTimestamp"),
    opaque("finalizers"),
    opaque("generateName"),
    opaque("generation"),
    opaque("managedFields"),
    opaque("namespace"),
    opaque("ownerReferences"),
    opaque("resourceVersion"),
    opaque("selfLink"),
    opaque("uid"),
];

pub(super) struct Metadata {
    pub labels: Labels,
    pub annotations: Labels,
}

impl Object {
    pub(crate) fn new(file: &str, Document { value, lines }: Document) -> Self {
        let (kind, name) = (text_of(&value["kind"]).to_owned(), text_of(&value["metadata"]["name"]).to_owned());
        let (labels, annotations) = (&value["metadata"]["labels"], &value["metadata"]["annotations"]);
        let host_label = labels.get(HOST_LABEL).filter(|_| kind == MACHINE_CONFIG).map(text_of);
        let marks = Marks {
            folder_file: annotations[FILE_ANNOTATION].as_str().map(Box::from),
            set: labels[SET_LABEL].as_str().filter(|label| is_set_name(label)).map(Box::from),
            extra_field: extra_field(&value).map(Box::from),
            overlay_host: host_label.map(|label| host_of_label(label, annotations[HOST_LABEL].as_str()).into()),
            is_template: annotations.get(TEMPLATE_ANNOTATION).is_some() && kind == MACHINE_CONFIG,
            is_rendered: is_rendered(&value),
        };
        Self {
            marks,
            shrunk: None,
            kind,
            name,
            file: file.to_owned(),
            value,
            lines,
            translated: None,
            input_digest: OnceLock::new(),
            as_render: OnceLock::new(),
        }
    }

    pub(crate) fn translated(file: &str, value: Value, from: Translated) -> Self {
        Self { translated: Some(from.into()), ..Self::new(file, Document { value, lines: Lines::default() }) }
    }

    pub(crate) fn is_butane(&self) -> bool {
        self.translated.as_ref().is_some_and(|from| from.map.butane.is_some())
    }

    /// The file in `common/`, `pools/` or `hosts/` that it was made from, here or by `translate`.
    pub(crate) fn folder_file(&self) -> Option<&str> {
        self.marks.folder_file.as_deref()
    }

    /// Whether it stands for a `*.host.bu` file.
    pub fn is_template(&self) -> bool {
        self.marks.is_template
    }

    /// Whether every pool that has a folder takes it.
    pub fn is_common(&self) -> bool {
        self.folder_file().is_some_and(|path| path.starts_with("common/"))
    }

    pub fn is_for_bootstrap_host(&self) -> bool {
        let labels = &self.value["metadata"]["labels"];
        self.kind == MACHINE_CONFIG && (labels[ROLE_LABEL] == BOOTSTRAP_ROLE || labels[BOOTSTRAP_LABEL] == "true")
    }

    /// The set that it counts only together with.
    pub fn set(&self) -> Option<&str> {
        self.marks.set.as_deref()
    }

    /// Whether `translate` printed both with the same other objects.
    pub fn is_in_same_set_as(&self, other: &Self) -> bool {
        let table = &self.value["metadata"]["annotations"][TABLE_ANNOTATION];
        self.set() == other.set() && *table == other.value["metadata"]["annotations"][TABLE_ANNOTATION]
    }

    /// Whether it has more than `translate` printed.
    pub fn has_extra_field(&self) -> bool {
        self.marks.extra_field.is_some()
    }

    pub fn extra_field_error(&self) -> Option<Finding> {
        let field = self.marks.extra_field.as_deref()?;
        let cause = format!(
            "it has more in {} than `translate` printed, and so does not count; if the next apply leaves that too, remove \
             it with `kubectl edit`, or if it is wanted, add it to the files",
            shortened(field)
        );
        let steps = Vec::from_iter(field.split('.'));
        Some(self.finding(Severity::Error, &steps, &cause).with_id(Rule::ExtraField))
    }

    /// Whether it decides what hosts get: a pool, a ControllerConfig, a BootImage, or a MachineConfig that is not itself a render.
    pub fn is_input(&self) -> bool {
        match self.kind.as_str() {
            MACHINE_CONFIG => !self.marks.is_rendered,
            kind => kind == POOL || kind == CONTROLLER_CONFIG || self.is_boot_image(),
        }
    }

    pub fn is_boot_image(&self) -> bool {
        self.kind == BOOT_IMAGE && self.value["apiVersion"] == crate::names::HOST_API_VERSION
    }

    /// The host whose overlay it is.
    pub fn overlay_host(&self) -> Option<&str> {
        self.marks.overlay_host.as_deref()
    }

    /// Equal for objects that give the same renders and findings. It leaves out what a render writes back.
    pub fn input_digest(&self) -> &[u8; 32] {
        self.input_digest.get_or_init(|| {
            let members = self.value.as_object().into_iter().flatten().filter(|(key, _)| *key != "status");
            let members = members.map(|(key, value)| {
                let mut value = Cow::Borrowed(value);
                if self.kind == POOL && key == "spec" {
                    remove(value.to_mut(), "configuration");
                }
                (key, value)
            });
            let mut hasher = Sha256::new_with_prefix(sha256_of_json(&(&self.file, Vec::from_iter(members))));
            let lines = self.translated.as_ref().map_or(&self.lines, |from| &from.map.outline.lines);
            lines.each(&mut |line| hasher.update(line.to_le_bytes()));
            hasher.finalize().into()
        })
    }

    pub(super) fn line(&self) -> u32 {
        self.lines.line
    }

    pub(super) fn metadata(&self, problems: &mut Problems) -> Metadata {
        let metadata = decode(METADATA, At::root(&self.value).get("metadata"), Dialect::Kubernetes, problems);
        Metadata { labels: labels_of(&metadata["labels"]), annotations: labels_of(&metadata["annotations"]) }
    }

    /// A finding on the line of the given field, or of as much of the way to it as there is.
    pub(crate) fn finding(&self, severity: Severity, fields: &[&str], cause: &str) -> Finding {
        let (mut problems, unpacked) = (Problems::default(), self.unpacked());
        unpacked.as_ref().unwrap_or(self).locate(
            fields,
            problems.add(severity, Rule::Invalid, Place::default(), cause),
            &mut Locator::default(),
        )
    }

    /// Locates problems whose places start from the given field.
    pub(crate) fn findings(&self, base: &[&str], problems: Problems) -> Vec<Finding> {
        let mut locator = Locator::default();
        problems.0.iter().map(|problem| self.locate(base, problem, &mut locator)).collect()
    }

    pub(crate) fn locate<'a>(&'a self, base: &[&str], problem: &Problem, locator: &mut Locator<'a>) -> Finding {
        let base = Place::of_fields(base);
        let Some(Translated { map, .. }) = self.translated.as_deref() else {
            let line = locator.line(&self.value, &self.lines, base.0.iter().chain(&problem.place.0));
            return Finding::new(problem.severity, &self.file, line, self.named(&problem.to_string()))
                .with_id(problem.rule);
        };
        if problem.place.0.is_empty() {
            return Finding {
                line: map.line(&as_in_butane(&base), locator),
                ..map.finding(&self.file, problem, locator)
            };
        }
        let place = if base.0.is_empty() { as_in_butane(&problem.place) } else { problem.place.clone() };
        map.finding(&self.file, &Problem { place, ..problem.clone() }, locator)
    }

    fn named(&self, cause: &str) -> String {
        match (shortened(&self.kind), shortened(&self.name)) {
            (kind, _) if kind.is_empty() => cause.to_owned(),
            (kind, name) if name.is_empty() => format!("{kind}: {cause}"),
            (kind, name) => format!("{kind} {name}: {cause}"),
        }
    }
}

pub(super) fn labels_of(mapping: &Value) -> Labels {
    mapping.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text_of(value).to_owned())).collect()
}

/// Where Butane has a field of a MachineConfig.
fn as_in_butane(place: &Place) -> Place {
    Place(match &place.0[..] {
        [Step::Field(spec), Step::Field(config), rest @ ..] if spec == "spec" && config == "config" => rest.to_vec(),
        [Step::Field(spec), rest @ ..] if spec == "spec" => [&[Step::Field("openshift".to_owned())], rest].concat(),
        other => other.to_vec(),
    })
}

/// The operating system that an annotation names.
pub(super) fn stated_os(metadata: At, problems: &mut Problems) -> Option<Os> {
    let at = Some(metadata.get("annotations").get(OS_ANNOTATION)).filter(At::is_set)?;
    problems.check(at, at.text().parse().map_err(|_| "it must be fedora-coreos, flatcar or other"))
}
