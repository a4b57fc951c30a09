//! Parses a Butane file's YAML, and finds the spec that its `variant` and `version` name.

use crate::butane_spec::{ButaneSpec, Variant};
use crate::document::{self, Document, Locator, YamlRules};
use crate::finding::{Finding, Severity, quoted_word};
use crate::rule::Rule;
use crate::schema::{Place, closest};
use crate::spec::Version;

const VARIANTS: [&str; 3] = ["fcos", "flatcar", "openshift"];

#[derive(Clone)]
pub struct ButaneSource {
    pub spec: ButaneSpec,
    pub document: Document,
    pub warnings: Vec<Finding>,
}

impl ButaneSource {
    pub fn parse(file: &str, text: &str) -> Result<Self, Finding> {
        let mut directives =
            text.lines().zip(1..).take_while(|(line, _)| line.is_empty() || line.starts_with(['%', '#']));
        if let Some((_, line)) = directives.find(|(line, _)| line.starts_with("%YAML") && !line.contains(" 1.1")) {
            let cause = "Butane reads only YAML 1.1; remove this line";
            return Err(Finding::new(Severity::Error, file, Some(line), cause).with_id(Rule::Syntax));
        }
        let mut documents = document::parse_text(file, text, YamlRules::Butane)?.documents.into_iter();
        let document = documents.next().unwrap_or_default();
        let spec = spec_of(&document).map_err(|(key, cause)| {
            let line = Locator::default().line(&document.value, &document.lines, &Place::of_fields(&[key]).0);
            Finding::new(Severity::Error, file, line, format!("{key}: {cause}"))
        })?;
        let mut warnings = Vec::new();
        if let Some(extra) = documents.next() {
            let cause = "this document is ignored, as Butane reads only a file's first; move it to a file of its own";
            let warning = Finding::new(Severity::Warning, file, Some(extra.lines.line), cause);
            warnings.push(warning.with_id(Rule::ExtraDocument));
        }
        Ok(Self { spec, document, warnings })
    }
}

/// Returns whether a `variant` is, or is probably meant as, one that is read here.
pub fn is_variant(name: &str) -> bool {
    closest(name, VARIANTS).is_some()
}

/// Finds the spec that a document names. An error holds the key at fault and the cause.
fn spec_of(document: &Document) -> Result<ButaneSpec, (&'static str, String)> {
    let Some(name) = document.value["variant"].as_str() else {
        let cause = "it is missing; a Butane config starts with its variant, such as fcos, and its version";
        return Err(("variant", cause.to_owned()));
    };
    let Ok(variant) = name.parse::<Variant>() else {
        return Err(("variant", format!("{} is not fcos, flatcar or openshift", quoted_word(name))));
    };
    if let Some((version, is_stable)) = document.value["version"].as_str().and_then(Version::parse)
        && is_stable
        && let Some(spec) = variant.specs().find(|spec| spec.version == version)
    {
        return Ok(spec);
    }
    let ends = [variant.specs().next(), variant.specs().next_back()].into_iter().flatten();
    let range = Vec::from_iter(ends.map(|spec| spec.version.to_string())).join(" to ");
    Err(("version", format!("it must be a stable version of {variant}, in three parts: {range}")))
}
