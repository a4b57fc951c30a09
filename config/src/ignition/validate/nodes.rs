//! Validates files, directories and links.

use std::collections::HashSet;

use serde_json::Value;

use crate::finding::shortened;
use crate::ignition::{Container, PathTree, mode, nodes, path};
use crate::rule::Rule;
use crate::schema::{At, Problems, entry_id};
use crate::spec::Spec;

pub fn validate(config: &Value, spec: Spec, container: Container, problems: &mut Problems) {
    let paths_in = |list| At::root(config).get("storage").get(list).items().map(|node| node.get("path").text());
    let links: PathTree<&str> = paths_in("links").filter(|path| !path.is_empty()).map(|path| (path, path)).collect();
    let directories: HashSet<&str> = paths_in("directories").collect();
    for (list, node) in nodes(config) {
        let path = node.get("path");
        problems.check(path, path::check(path.text()));
        let refuses_special_bits = list == "files" && container == Container::MachineConfig;
        mode::validate(node.get("mode"), spec, refuses_special_bits, problems);
        for owner in [node.get("user"), node.get("group")] {
            let both = owner.get("id").is_set() && owner.get("name").is_given();
            problems.error_if(both, owner, "it cannot have both an id and a name");
        }
        if let Some(link) = links.above(path.text()).next() {
            let cause = format!("it lies beneath the link {}", shortened(link));
            problems.error(node, cause).other = Some(entry_id("link", link));
        }
        match list {
            "files" => problems.error_if(
                node.get("overwrite").is_given() && !node.get("contents").get("source").is_set(),
                node.get("overwrite"),
                "it must be false when there is no contents.source; in a MachineConfig it defaults to true",
            ),
            "links" => validate_link(node, &directories, spec, problems),
            _ => {}
        }
    }
}

fn validate_link(link: At, directories: &HashSet<&str>, spec: Spec, problems: &mut Problems) {
    let target = link.get("target");
    problems.error_if(!target.is_given() && spec >= Spec::V3_3, target, "it is missing");
    let Some(resolved) = hard_link_target(link) else { return };
    problems.error_if(directories.contains(resolved.as_str()), target, "a hard link cannot point to a directory");
    for owner in [link.get("user"), link.get("group")] {
        let stated = owner.get("id").is_set() || owner.get("name").is_set();
        problems.warn_if(stated, Rule::HardLinkOwner, owner, "it is ignored on a hard link");
    }
}

/// Returns the absolute path that a node points to, if it is a hard link.
pub fn hard_link_target(link: At) -> Option<String> {
    if !link.get("hard").is_given() {
        return None;
    }
    let target = link.get("target").text();
    let base = if target.starts_with('/') { "" } else { link.get("path").text() };
    Some(path::clean(&format!("{base}/{target}")))
}

/// Returns the absolute path that a hard or symbolic link points to. The result is empty for any other node.
pub fn link_target(link: At) -> String {
    if let Some(target) = hard_link_target(link) {
        return target;
    }
    let target = link.get("target").text();
    if target.is_empty() || target.starts_with('/') {
        return target.to_owned();
    }
    path::clean(&format!("{}/../{target}", link.get("path").text()))
}
