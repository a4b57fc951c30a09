//! Validates systemd units and drop-ins.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::finding::shortened;
use crate::ignition::{nodes, unit_file};
use crate::rule::Rule;
use crate::schema::{At, Problems, entries};

pub const UNIT_FOLDER: &str = "/etc/systemd/system/";
const UNIT_TYPES: [&str; 12] = [
    "service",
    "socket",
    "device",
    "mount",
    "automount",
    "swap",
    "target",
    "path",
    "timer",
    "snapshot",
    "slice",
    "scope",
];

pub fn validate(config: &Value, problems: &mut Problems) {
    let units = At::root(config).get("systemd").get("units");
    let mut uninstallable = HashSet::new();
    for unit in units.items() {
        let name = unit.get("name");
        let has_type = name.text().rsplit_once('.').is_some_and(|(_, suffix)| UNIT_TYPES.contains(&suffix));
        problems.error_if(!has_type, name, "it must end in a unit type, such as .service or .timer");
        let contents = unit.get("contents");
        let has_install_section = problems.check(contents, unit_file::has_install_section(contents.text()));
        if has_install_section == Some(false) && contents.is_given() {
            uninstallable.insert(name.text());
        }
        for dropin in unit.get("dropins").items() {
            let name = dropin.get("name");
            problems.error_if(!name.text().ends_with(".conf"), name, "it must end in .conf");
            let contents = dropin.get("contents");
            problems.check(contents, unit_file::has_install_section(contents.text()));
        }
    }
    for unit in units.items().filter(|unit| unit.get("enabled").is_given()) {
        let name = unit.get("name").text();
        let template = template_of(name);
        let mut definitions = [Some(name), template.as_deref()].into_iter().flatten();
        if let Some(defined_by) = definitions.find(|name| uninstallable.contains(name)) {
            let cause = format!("it has no effect, as {} has no [Install] section", shortened(defined_by));
            problems.warn(Rule::NoInstallSection, unit.get("enabled"), cause);
        }
    }
    if units.is_given() {
        refuse_nodes_at_unit_paths(config, problems);
    }
}

/// Returns the template of a service instance, such as `getty@.service` for `getty@tty1.service`.
fn template_of(name: &str) -> Option<String> {
    let (prefix, _instance) = name.strip_suffix(".service")?.split_once('@')?;
    Some(format!("{prefix}@.service"))
}

fn refuse_nodes_at_unit_paths(config: &Value, problems: &mut Problems) {
    let entries = entries(config);
    let written = entries.iter().filter(|entry| entry.value["contents"].as_str().is_some_and(|text| !text.is_empty()));
    let by_file_name: HashMap<&str, _> = written.map(|entry| (entry.name.as_str(), entry)).collect();
    for (_, node) in nodes(config) {
        if let Some(entry) = node.get("path").text().strip_prefix(UNIT_FOLDER).and_then(|name| by_file_name.get(name)) {
            let cause = format!("the same path is written by the {} {}", entry.noun, shortened(&entry.name));
            problems.error(node, cause).other = Some(entry.id());
        }
    }
}
