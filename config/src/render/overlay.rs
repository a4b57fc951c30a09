//! Compares an overlay with the pool's config, which the host will merge it over.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::finding::shortened;
use crate::hazards::{Base, Os, merges_others};
use crate::ignition::{self, Container, UNIT_FOLDER, hard_link_target, link_target, nodes, state_compression};
use crate::manifest::{Position, Rendered};
use crate::rule::Rule;
use crate::schema::{Problems, items, text_of};
use crate::spec::Spec;

/// The lists that hold few entries, and so are merged whole.
const SHORT_LISTS: [(&str, &str); 6] = [
    ("storage", "disks"),
    ("storage", "filesystems"),
    ("storage", "luks"),
    ("storage", "raid"),
    ("passwd", "groups"),
    ("passwd", "users"),
];

/// What fails the boot is an error, and an entry that the overlay overrides is a warning.
pub(super) fn compare(overlay: &Value, pool: &Rendered, pool_name: &str) -> Problems {
    let (index, mut problems) = (pool.entry_index(), Problems::default());
    for (list, node) in nodes(overlay) {
        let path = node.get("path").text();
        let mut ancestors = path.match_indices('/').map(|(end, _)| &path[..end]);
        if let Some(above) = ancestors.find(|above| index.nodes.get(*above).is_some_and(|at| at.0 != "directories")) {
            problems.error(node, format!("it lies beneath {}, a file or link of pool {pool_name}", shortened(above)));
        }
        let covers_others = list != "directories" && index.starting_with(format!("{path}/")).next().is_some();
        problems.error_if(covers_others, node, "the pool has entries beneath it");
        let Some((their_list, position)) = index.nodes.get(path) else { continue };
        problems.warn(
            Rule::OverlayOverride,
            node,
            format!("the overlay overrides what pool {pool_name} has at this path"),
        );
        let (ours, theirs) = (&node.value["contents"], &pool.config()["storage"][their_list][position]["contents"]);
        let replaced = ours.get("source").is_some_and(|source| *source != theirs["source"]);
        if replaced && ours.get("verification").is_none() && theirs.get("verification").is_some() {
            let cause = format!("it would inherit the verification.hash of pool {pool_name}; state its own");
            problems.error(node.get("contents"), cause);
        }
    }
    if !problems.has_errors() {
        for mut problem in merge_errors(overlay, pool).0 {
            problem.cause += &format!(" (once the host merges it over pool {pool_name})");
            problems.0.push(problem);
        }
    }
    problems
        .0
        .iter_mut()
        .filter(|problem| problem.rule == Rule::Invalid)
        .for_each(|it| it.rule = Rule::OverlayConflict);
    problems
}

/// Ignition validates again after merging, so entries that are valid apart can fail together.
fn merge_errors(overlay: &Value, pool: &Rendered) -> Problems {
    let (related, mut problems) = (related_entries(overlay, pool), Problems::default());
    if related.is_null() {
        return problems;
    }
    let mut overlay = overlay.clone();
    if let Some(Value::Array(files)) = overlay.pointer_mut("/storage/files") {
        // The others were checked alone, and decoding them again may be slow.
        let meets_pool = |path: &str| pool.entry_index().nodes.contains_key(path) || path.starts_with(UNIT_FOLDER);
        files.retain(|file| meets_pool(text_of(&file["path"])));
    }
    state_compression(&mut overlay);
    let merged = ignition::merge(&[&related, &overlay]);
    ignition::validate(&merged, Spec::V3_6, Container::Render, &mut problems);
    ignition::check_on_host(&merged, &mut problems);
    problems.only_errors()
}

/// The part of the pool's config that a rule of Ignition's can relate to the overlay. Null if there is none.
fn related_entries(overlay: &Value, pool: &Rendered) -> Value {
    let (index, config) = (pool.entry_index(), pool.config());
    let (mut related_nodes, mut related_units) = (BTreeSet::new(), BTreeSet::new());
    for (_, node) in nodes(overlay) {
        let path = node.get("path").text();
        let linked = hard_link_target(node).and_then(|target| index.nodes.get(&target));
        related_nodes.extend([index.nodes.get(path), index.hard_links.get(path), linked].into_iter().flatten());
        let unit = path.strip_prefix(UNIT_FOLDER).map(|name| name.split_once(".d/").map_or(name, |(unit, _)| unit));
        related_units.extend(unit.and_then(|name| index.units.get(name)));
    }
    for name in items(&overlay["systemd"]["units"]).iter().map(|unit| text_of(&unit["name"])) {
        related_units.extend(index.units.get(name));
        related_nodes.extend(index.starting_with(format!("{UNIT_FOLDER}{name}")));
    }

    let mut related = Value::Null;
    let mut add = |section: &str, list: &str, entry: &Value| match &mut related[section][list] {
        Value::Array(entries) => entries.push(entry.clone()),
        absent => *absent = json!([entry]),
    };
    related_nodes.into_iter().for_each(|(list, position)| add("storage", list, &config["storage"][list][position]));
    related_units
        .into_iter()
        .for_each(|position: usize| add("systemd", "units", &config["systemd"]["units"][position]));
    for (section, list) in SHORT_LISTS.into_iter().filter(|(section, list)| !overlay[section][list].is_null()) {
        items(&config[section][list]).iter().for_each(|entry| add(section, list, &with_one_key(entry)));
    }
    related
}

/// A user may have hundreds, and all that matters to an overlay is whether there is any.
fn with_one_key(entry: &Value) -> Value {
    let field = |(name, value): (&String, &Value)| match name.as_str() {
        "sshAuthorizedKeys" => (name.clone(), items(value).iter().take(1).cloned().collect()),
        _ => (name.clone(), value.clone()),
    };
    entry.as_object().into_iter().flatten().map(field).collect()
}

/// The part of the pool's config that decides whether the overlay's entries are hazards.
pub(super) fn base_of(overlay: &Value, pool: &Rendered, os: Os) -> Base {
    let (index, config) = (pool.entry_index(), pool.config());
    let mut positions = BTreeSet::<Position>::new();
    for (_, node) in nodes(overlay) {
        let target = link_target(node);
        for path in [node.get("path").text(), &target].into_iter().flat_map(|path| os.spellings(path)) {
            let with_parents = path.match_indices('/').map(|(end, _)| &path[..end]).chain([&*path]);
            positions.extend(with_parents.filter_map(|path| index.nodes.get(path)));
        }
    }
    let users = Vec::from_iter(items(&config["passwd"]["users"]).iter().map(with_one_key));
    let mut entries = json!({"passwd": {"users": users, "groups": config["passwd"]["groups"]}, "storage": {"filesystems": config["storage"]["filesystems"]}});
    for list in ["files", "directories", "links"] {
        let in_list = positions.iter().filter(|(own, _)| *own == list);
        entries["storage"][list] = in_list.map(|(_, position)| config["storage"][list][position].clone()).collect();
    }
    let linked = items(&overlay["storage"]["links"]).iter().flat_map(|link| [&link["path"], &link["target"]]);
    let names = items(&overlay["systemd"]["units"]).iter().map(|unit| text_of(&unit["name"]));
    let names = names.chain(linked.filter_map(|path| text_of(path).rsplit('/').next()));
    let units = BTreeSet::from_iter(names.filter_map(|name| index.units.get(name)));
    entries["systemd"]["units"] =
        units.into_iter().map(|position| config["systemd"]["units"][position].clone()).collect();
    Base { entries, merges_others: merges_others(config) }
}

impl Rendered {
    /// What a host has once it has merged this overlay over that pool's config.
    pub fn over(&self, pool: &Self) -> Self {
        let mut overlay = self.config().clone();
        state_compression(&mut overlay);
        let mut settings = pool.settings().clone();
        settings.kernel_arguments.extend_from_slice(&self.settings().kernel_arguments);
        let object = json!({
            "metadata": {"name": format!("{} over {}", self.name(), pool.name())},
            "spec": {"config": ignition::merge(&[pool.config(), &overlay])},
        });
        let origins = pool.shared_origins().then(self.shared_origins());
        Self::new(object, self.native_spec().max(pool.native_spec()), settings, origins)
    }

    /// Why a host that merges this overlay over that pool's config would fail to boot, if it would.
    pub fn conflict_with(&self, pool: &Self, pool_name: &str) -> Option<String> {
        compare(self.config(), pool, pool_name).only_errors().0.first().map(ToString::to_string)
    }
}
