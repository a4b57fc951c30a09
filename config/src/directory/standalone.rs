//! Checks a Butane or Ignition file as if it were all that a host gets.

use serde_json::Value;

use crate::document::{self, Parsed};
use crate::finding::{Finding, Severity};
use crate::hazards::{self, Os};
use crate::ignition::{self, Config, Container};
use crate::manifest::Object;
use crate::rule::Rule;
use crate::schema::{Problem, Problems};
use crate::source_map::SourceMap;
use crate::spec::Spec;

pub fn check_butane(file: &str, config: &Value, map: &SourceMap, os: Os) -> Vec<Finding> {
    let mut problems = Problems::default();
    if !config.is_null()
        && let Some(config) = ignition::read(config, Container::Butane, &mut problems)
    {
        ignition::check_on_host(&config.value, &mut problems);
        hazards::check(&config.value, None, os, &mut problems);
    }
    map.findings(file, &problems)
}

/// The verdict is that of Ignition's validator, except on contents that cannot be decoded.
pub fn check_ignition(file: &str, bytes: &[u8], parsed: Parsed) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(error) = not_json(file, bytes, &parsed) {
        findings.push(error);
    } else if let Some((encoding, _)) = encoding_rs::Encoding::for_bom(bytes) {
        let name = encoding.name();
        let cause = format!("it is {name} with a byte-order mark, which fails the boot; save it as UTF-8 without one");
        findings.push(Finding::error(file, cause).with_id(Rule::Syntax));
    }
    let (config, config_findings) = read_ignition(file, parsed, |config, problems| {
        ignition::check_on_host(config, problems);
        let mut doubts = Problems::default();
        hazards::check(config, None, Os::default(), &mut doubts);
        for doubt in doubts.0 {
            problems.push(Problem { severity: Severity::Warning, ..doubt });
        }
    });
    if config.is_some_and(|config| config.declared < Spec::V3_0.version()) {
        findings.push(Finding::warning(Rule::OldSpec, file, "ignition.version: only Ignition 0.x reads spec 2"));
    }
    findings.extend(config_findings);
    findings
}

/// Returns an error if the file parsed only as YAML.
pub fn not_json(file: &str, bytes: &[u8], parsed: &Parsed) -> Option<Finding> {
    if parsed.is_json || parsed.documents.is_empty() {
        return None;
    }
    let mut cause = "it is not a JSON object, which is all that Ignition reads".to_owned();
    let mut line = None;
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    if let Some(mistake) = document::json_mistake(text.as_bytes()) {
        cause += &format!("; {}", mistake.cause);
        line = Some(mistake.line);
    }
    Some(Finding::new(Severity::Error, file, line, cause).with_id(Rule::Syntax))
}

pub const NOT_ONE_CONFIG: &str = "it must hold exactly one Ignition config";

/// Reads a file that should be one Ignition config, and applies further checks to it.
pub fn read_ignition(
    file: &str,
    Parsed { documents, mut warnings, .. }: Parsed,
    check_further: impl Fn(&Value, &mut Problems),
) -> (Option<Config>, Vec<Finding>) {
    let Ok([document]) = <[_; 1]>::try_from(documents) else {
        return (None, vec![Finding::error(file, NOT_ONE_CONFIG)]);
    };
    let object = Object::new(file, document);
    let mut problems = Problems::default();
    let config = ignition::read(&object.value, Container::File, &mut problems);
    if let Some(config) = &config {
        check_further(&config.value, &mut problems);
    }
    warnings.extend(object.findings(&[], problems));
    (config, warnings)
}
