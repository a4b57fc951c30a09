//! A Butane file's YAML, and the spec that its `variant` and `version` name.

use crate::butane_spec::{ButaneSpec, Variant};
use crate::document::{self, Document, Locator, Reader};
use crate::finding::{Finding, Severity, quoted_word};
use crate::rule::Rule;
use crate::schema::{Place, closest};
use crate::spec::Version;

const VARIANTS: [&str; 3] = ["fcos", "flatcar", "openshift"];

#[derive(Clone)]
pub struct Source {
    pub spec: ButaneSpec,
    pub document: Document,
    pub warnings: Vec<Finding>,
}

impl Source {
    pub fn parse(file: &str, text: &str) -> Result<Self, Finding> {
        let mut directives =
            text.lines().zip(1..).take_while(|(line, _)| line.is_empty() || line.starts_with(['%', '#']));
        if let Some((_, line)) = directives.find(|(line, _)| line.starts_with("%YAML") && !line.contains(" 1.1")) {
            let cause = "Butane reads only YAML 1.1; remove this line";
            return Err(Finding::new(Severity::Error, file, Some(line), cause).with_id(Rule::Syntax));
        }
        let mut documents = document::parse_text(file, text, Reader::Butane)?.documents.into_iter();
        let document = documents.next().unwrap_or_default();
        let spec = spec_of(&document).map_err(|(key, cause)| {
            let line = Locator::default().line(&document.value, &document.lines, &Place::of_fields(&[key]).0);
            Finding::new(Severity::Error, file, line, format!("{key}: {cause}"))
        })?;
        let ignored = |extra: Document| {
            let cause = "this document is ignored, as Butane reads only a file's first; move it to a file of its own";
            Finding::new(Severity::Warning, file, Some(extra.lines.line), cause).with_id(Rule::ExtraDocument)
        };
        Ok(Self { spec, document, warnings: documents.next().map(ignored).into_iter().collect() })
    }
}

/// Whether a `variant` is, or is probably meant as, one that is read here.
pub fn is_variant(name: &str) -> bool {
    closest(name, VARIANTS).is_some()
}

/// Or the key at fault, and why.
fn spec_of(document: &Document) -> Result<ButaneSpec, (&'static str, String)> {
    let variant: Variant = match document.value["variant"].as_str() {
        None => Err("it is missing; a Butane config starts with its variant, such as fcos, and its version".to_owned()),
        Some(name) => name.parse().map_err(|_| format!("{} is not fcos, flatcar or openshift", quoted_word(name))),
    }
    .map_err(|cause| ("variant", cause))?;
    let stated = document.value["version"].as_str().and_then(Version::parse).filter(|(_, is_stable)| *is_stable);
    variant.specs().find(|spec| stated.is_some_and(|(version, _)| version == spec.version)).ok_or_else(|| {
        let ends = [variant.specs().next(), variant.specs().next_back()].into_iter().flatten();
        let range = Vec::from_iter(ends.map(|spec| spec.version.to_string())).join(" to ");
        ("version", format!("it must be a stable version of {variant}, in three parts: {range}"))
    })
}
