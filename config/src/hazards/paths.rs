//! Paths that the image does not let Ignition write, and links to nothing.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::image::beneath;
use super::{Host, Os};
use crate::finding::shortened;
use crate::ignition::{PathTree, UNIT_FOLDER, link_target, nodes};
use crate::rule::Rule;
use crate::schema::{At, Problems, entry_id};

/// What the running system mounts over whatever Ignition wrote.
const MOUNTED_OVER: [&str; 5] = ["dev", "proc", "run", "sys", "tmp"];
const OSTREE_TOP_LEVEL: [&str; 6] = ["", "boot", "etc", "sysroot", "usr", "var"];

pub fn check(host: &Host, problems: &mut Problems) {
    let filesystems =
        host.list("storage", "filesystems").filter(|it| !matches!(it.get("format").text(), "swap" | "none"));
    let mount_points = filesystems.map(|filesystem| filesystem.get("path")).filter(At::is_given);
    mount_points.clone().for_each(|path| check_mount_point(host.os, path, problems));
    let mounted: PathTree<()> = mount_points.map(|path| (path.text(), ())).collect();
    let is_mounted = |path: &str| mounted.above(path).next().or(mounted.get(path)).is_some();

    for home in host
        .list("passwd", "users")
        .filter(|user| !user.get("noCreateHome").is_given() && !user.get("system").is_given())
        .map(|user| user.get("homeDir"))
        .filter(|home| home.text().starts_with('/'))
    {
        let real = host.os.resolve(home.text());
        if is_new_top_level(host.os, &real) && host.os.link_on(home.text()).is_none() && !is_mounted(home.text()) {
            problems.warn(Rule::TopLevelPath, home, new_top_level_cause(&real));
        }
    }

    let mut by_real_path: HashMap<Cow<str>, &str> = HashMap::new();
    for (list, node) in nodes(host.config.value) {
        let path = node.get("path").text();
        let real = host.os.resolve(path);
        if !is_mounted(path) {
            check_writable(host.os, list, node, &real, problems);
        }
        if let Some(other) = by_real_path.insert(real, path).filter(|other| *other != path) {
            let cause = format!("the boot fails, as on {} it is the same path as {}", host.os.name(), shortened(other));
            problems.warn(Rule::AliasedPath, node, cause).other = Some(entry_id("file", other));
        }
    }
    if host.is_whole {
        check_link_targets(host, &by_real_path, problems);
    }
}

fn top_level(path: &str) -> &str {
    path.split('/').nth(1).unwrap_or_default()
}

pub fn is_new_top_level(os: Os, path: &str) -> bool {
    os == Os::Ostree && !OSTREE_TOP_LEVEL.iter().chain(&MOUNTED_OVER).any(|known| *known == top_level(path))
}

pub fn new_top_level_cause(path: &str) -> String {
    format!(
        "CoreOS allows nothing new at the top level, such as /{}; use a path under /var or /etc",
        shortened(top_level(path))
    )
}

fn check_mount_point(os: Os, path: At, problems: &mut Problems) {
    if let Some((link, real)) = os.link_on(path.text()).filter(|_| os == Os::Ostree) {
        let cause =
            format!("Ignition does not mount through a link, and {link} is one on CoreOS; use {}", shortened(&real));
        problems.warn(Rule::MountPath, path, cause);
    } else if is_new_top_level(os, path.text()) {
        problems.warn(Rule::TopLevelPath, path, new_top_level_cause(path.text()));
    }
}

fn check_writable(os: Os, list: &str, node: At, real: &str, problems: &mut Problems) {
    let (path, name) = (node.get("path").text(), os.name());
    let (rule, cause) = match os.link_on(path) {
        _ if os == Os::Other || !path.starts_with('/') => return,
        Some((link, target)) if link == path => {
            (Rule::AliasedPath, format!("on {name} it is a link to {target}; use that path"))
        }
        _ if beneath(real, "/usr").or(beneath(real, "/sysroot")).is_some() => {
            let instead = if os == Os::Flatcar { "/opt or /etc" } else { "/usr/local, /etc or /var" };
            (
                Rule::ReadOnlyPath,
                format!("/{} is read-only on {name}, so the boot fails; use {instead}", top_level(real)),
            )
        }
        _ if is_new_top_level(os, real) => (Rule::TopLevelPath, new_top_level_cause(real)),
        _ if MOUNTED_OVER.contains(&top_level(real)) => (
            Rule::HiddenPath,
            format!("the running system mounts /{} over it; use a path under /var or /etc", top_level(real)),
        ),
        _ if os == Os::Ostree && top_level(real) == "boot" => (
            Rule::HiddenPath,
            "the boot partition is mounted for Ignition only if storage.filesystems has /boot".to_owned(),
        ),
        _ if replaces_without_overwrite(list, node) && os.has_file(path) => {
            (Rule::ExistingPath, format!("{name} already has this path, so the boot fails without overwrite: true"))
        }
        _ => return,
    };
    problems.warn(rule, node, cause);
}

fn replaces_without_overwrite(list: &str, node: At) -> bool {
    let replaces = match list {
        "files" => node.get("contents").get("source").is_set(),
        // Ignition leaves a link alone that is already as asked.
        _ => node.get("target").text() != "../run/systemd/resolve/stub-resolv.conf",
    };
    replaces && !node.get("overwrite").is_given()
}

/// Most symbolic links point into the image or at what appears later. One to a unit is for a unit of the config's.
fn check_link_targets(host: &Host, written: &HashMap<Cow<str>, &str>, problems: &mut Problems) {
    let units: HashSet<_> = host.list("systemd", "units").map(|unit| unit.get("name").text()).collect();
    for link in host.list("storage", "links") {
        let (target, is_hard) = (link.get("target"), link.get("hard").is_given());
        let path = link_target(link);
        if written.contains_key(&host.os.resolve(&path)) || host.os.has_file(&path) {
            continue;
        }
        let outcome = match path.strip_prefix(UNIT_FOLDER) {
            _ if is_hard => "the boot fails unless the image has it on the same filesystem",
            Some(unit) if !units.contains(unit) && !unit.contains('/') => "the link leads nowhere",
            _ => continue,
        };
        problems.warn(
            Rule::LinkTarget,
            target,
            format!("the config has no entry at {}, so {outcome}", shortened(&path)),
        );
    }
}
