//! Finds units that systemd will refuse or never run.

use std::collections::HashSet;

use super::AppliedConfig;
use super::paths::{is_new_top_level, new_top_level_cause};
use crate::finding::shortened;
use crate::ignition::unit_file::{escape_path, setting};
use crate::ignition::{UNIT_FOLDER, head, path};
use crate::rule::Rule;
use crate::schema::{At, Problems};

/// Each type of unit that is named for a path: its section, and the setting that has the path.
const NAMED_FOR_A_PATH: [(&str, &str, &str); 3] =
    [("mount", "Mount", "Where"), ("automount", "Automount", "Where"), ("swap", "Swap", "What")];
const LONGEST_UNIT_BYTES: usize = 1 << 16;

pub fn check(host: &AppliedConfig, problems: &mut Problems) {
    let null_links = host.list("storage", "links").filter(|link| link.get("target").text() == "/dev/null");
    let masked_by_link: HashSet<_> = null_links.filter_map(unit_at).collect();
    for unit in host.list("systemd", "units") {
        let name = unit.get("name").text();
        let is_masked = unit.get("mask").is_given() || masked_by_link.contains(name);
        let cause =
            "the unit is both enabled and masked, so it never runs; remove mask, or set enabled: false beside it";
        problems.warn_if(is_masked && unit.get("enabled").is_given(), Rule::MaskedUnit, unit.get("enabled"), cause);
        let texts = [unit].into_iter().chain(unit.get("dropins").items()).map(|part| part.get("contents").text());
        check_name(host, name, unit.get("name"), texts, problems);
    }
    for file in host.list("storage", "files") {
        let Some(name) = unit_at(file) else { continue };
        let Some(text) = head(file.get("contents").value, LONGEST_UNIT_BYTES) else { continue };
        check_name(host, name, file.get("path"), [&*String::from_utf8_lossy(&text)].into_iter(), problems);
    }
}

fn unit_at(node: At<'_>) -> Option<&str> {
    node.get("path").text().strip_prefix(UNIT_FOLDER).filter(|name| !name.contains('/'))
}

fn check_name<'a>(
    host: &AppliedConfig,
    name: &str,
    at: At,
    texts: impl Iterator<Item = &'a str>,
    problems: &mut Problems,
) {
    let suffix = name.rsplit('.').next();
    let Some((suffix, section, key)) = NAMED_FOR_A_PATH.into_iter().find(|(known, ..)| suffix == Some(known)) else {
        return;
    };
    let Some(stated) = texts.filter_map(|text| setting(text, section, key)).last() else { return };
    // A specifier, such as %i, is filled in on the host.
    if !stated.starts_with('/') || stated.contains('%') {
        return;
    }
    let path = path::clean(stated);
    let expected = format!("{}.{suffix}", escape_path(&path));
    if expected != name {
        let cause =
            format!("systemd refuses a unit whose name does not match its {key}=; name it {}", shortened(&expected));
        problems.warn(Rule::MountName, at, cause);
        return;
    }
    if suffix == "swap" {
        return;
    }
    if let Some((link, real)) = host.os.link_on(&path) {
        let os = host.os.name();
        let real = shortened(&real);
        let cause = format!("systemd does not mount through a link, and {link} is one on {os}; use {real}");
        problems.warn(Rule::MountPath, at, cause);
    } else if is_new_top_level(host.os, &path) && !has_filesystem_at(host, &path) {
        problems.warn(Rule::TopLevelPath, at, new_top_level_cause(&path));
    }
}

/// Such a filesystem gets a warning of its own, so its unit needs none.
fn has_filesystem_at(host: &AppliedConfig, path: &str) -> bool {
    host.list("storage", "filesystems").any(|filesystem| filesystem.get("path").text() == path)
}
