//! A Butane or Ignition file that is checked as all that a host gets.

use serde_json::Value;

use crate::document::{self, Parsed};
use crate::finding::{Finding, Severity};
use crate::hazards::{self, Os};
use crate::ignition::{self, Config, Container};
use crate::manifest::Object;
use crate::rule::Rule;
use crate::schema::Problems;
use crate::source_map::SourceMap;
use crate::spec::Spec;

pub fn check_butane(file: &str, config: &Value, map: &SourceMap, os: Os) -> Vec<Finding> {
    let mut problems = Problems::default();
    if let Some(config) =
        (!config.is_null()).then(|| ignition::read(config, Container::Butane, &mut problems)).flatten()
    {
        ignition::check_on_host(&config.value, &mut problems);
        hazards::check(&config.value, None, os, &mut problems);
    }
    map.findings(file, &problems)
}

/// Its verdict is that of Ignition's validator, but for contents that cannot be decoded.
pub fn check_ignition(file: &str, bytes: &[u8], parsed: Parsed) -> Vec<Finding> {
    let mut findings = Vec::from_iter(not_json(file, bytes, &parsed));
    if let Some((encoding, _)) = encoding_rs::Encoding::for_bom(bytes).filter(|_| findings.is_empty()) {
        let name = encoding.name();
        let cause = format!("it is {name} with a byte-order mark, which fails the boot; save it as UTF-8 without one");
        findings.push(Finding::error(file, cause).with_id(Rule::Syntax));
    }
    let (config, of_config) = read_ignition(file, parsed, |config, problems| {
        ignition::check_on_host(config, problems);
        let mut doubts = Problems::default();
        hazards::check(config, None, Os::default(), &mut doubts);
        doubts
            .0
            .into_iter()
            .for_each(|doubt| problems.push(crate::schema::Problem { severity: Severity::Warning, ..doubt }));
    });
    if config.is_some_and(|config| config.declared < Spec::V3_0.version()) {
        findings.push(Finding::warning(Rule::OldSpec, file, "ignition.version: only Ignition 0.x reads spec 2"));
    }
    findings.extend(of_config);
    findings
}

pub fn not_json(file: &str, bytes: &[u8], parsed: &Parsed) -> Option<Finding> {
    (!parsed.is_json && !parsed.documents.is_empty()).then(|| {
        let mistake = document::json_mistake(encoding_rs::UTF_8.decode(bytes).0.as_bytes());
        let (line, hint) =
            mistake.map(|mistake| (Some(mistake.line), format!("; {}", mistake.cause))).unwrap_or_default();
        let cause = format!("it is not a JSON object, which is all that Ignition reads{hint}");
        Finding::new(Severity::Error, file, line, cause).with_id(Rule::Syntax)
    })
}

pub const NOT_ONE_CONFIG: &str = "it must hold exactly one Ignition config";

/// Reads a file that should be one Ignition config, and applies further checks to it.
pub fn read_ignition(
    file: &str,
    Parsed { documents, mut warnings, .. }: Parsed,
    further: impl Fn(&Value, &mut Problems),
) -> (Option<Config>, Vec<Finding>) {
    let Ok([document]) = <[_; 1]>::try_from(documents) else {
        return (None, vec![Finding::error(file, NOT_ONE_CONFIG)]);
    };
    let (object, mut problems) = (Object::new(file, document), Problems::default());
    let config = ignition::read(&object.value, Container::File, &mut problems);
    config.iter().for_each(|config| further(&config.value, &mut problems));
    warnings.extend(object.findings(&[], problems));
    (config, warnings)
}
