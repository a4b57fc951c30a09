//! One object of any kind, and the way from a problem in it to a file and a line.

use serde_json::Value;

use super::Labels;
use crate::document::{Document, Lines, Locator};
use crate::finding::{Finding, Severity, shortened};
use crate::schema::{At, Dialect, Field, Kind, Place, Problem, Problems, Shape, decode, field, text, text_of};

/// One document of a file, or one item of a `List`.
#[derive(Debug)]
pub struct Object {
    pub kind: String,
    /// Empty if it has none.
    pub name: String,
    pub file: String,
    pub value: Value,
    lines: Lines,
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
        Self { kind, name, file: file.to_owned(), value, lines }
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
        let line = Locator::default().line(&self.value, &self.lines, &Place::of_fields(fields).0);
        Finding::new(severity, &self.file, line, self.named(cause))
    }

    /// Locates problems whose places start from the given field.
    pub(crate) fn findings(&self, base: &[&str], problems: Problems) -> Vec<Finding> {
        let mut locator = Locator::default();
        problems.0.iter().map(|problem| self.locate(base, problem, &mut locator)).collect()
    }

    pub(crate) fn locate<'a>(&'a self, base: &[&str], problem: &Problem, locator: &mut Locator<'a>) -> Finding {
        let line = locator.line(&self.value, &self.lines, Place::of_fields(base).0.iter().chain(&problem.place.0));
        Finding::new(problem.severity, &self.file, line, self.named(&problem.to_string()))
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
