//! Applies Ignition's validation rules, each from the spec that introduced it.

mod disks;
mod luks;
mod nodes;
mod resource;
mod units;

use std::collections::HashMap;

use serde_json::Value;

pub use luks::PINS_BEFORE_3_6;
pub use nodes::{hard_link_target, link_target};
pub use resource::{first_spec_of_scheme, resources};
pub use units::UNIT_FOLDER;

use super::{Container, model};
use crate::rule::Rule;
use crate::schema::{At, Field, Kind, Problems, Shape, member};
use crate::spec::Spec;

/// Validates a config that has already been decoded.
pub fn validate(config: &Value, spec: Spec, container: Container, problems: &mut Problems) {
    let root = At::root(config);
    refuse_duplicates(model::CONFIG, root, problems);
    if problems.is_settled() {
        return;
    }
    resource::validate(config, spec, container, problems);
    nodes::validate(config, spec, container, problems);
    disks::validate(root.get("storage"), spec, problems);
    for volume in root.get("storage").get("luks").items() {
        luks::validate(volume, spec, problems);
    }
    units::validate(config, problems);
    for account in ["users", "groups"].into_iter().flat_map(|list| root.get("passwd").get(list).items()) {
        problems.warn_if(!account.get("name").is_given(), Rule::InvalidAccount, account, "it has no name");
    }
}

pub fn refuse_duplicates(shape: Shape, at: At, problems: &mut Problems) {
    let may_hold_lists = |field: &Field| matches!(field.kind, Kind::Object(_) | Kind::Objects(..) | Kind::Texts(_));
    let mut holders = HashMap::new();
    for field in shape.iter().filter(|field| may_hold_lists(field) && member(at.value, field.name).is_some()) {
        let at = at.get(field.name);
        if let Kind::Object(inner) = field.kind {
            refuse_duplicates(inner, at, problems);
        }
        problems.check_each(at.items(), |item, problems| {
            if let Some(key) = field.key()
                && let Some(list) = holders.insert((field.namespace, key.of(item.value)), field.name)
            {
                problems.error(item, format!("it is a duplicate of another entry in {list}"));
            }
            if let Kind::Objects(inner, _) = field.kind {
                refuse_duplicates(inner, item, problems);
            }
        });
    }
}

fn refuse_long_label(label: At, longest_bytes: usize, problems: &mut Problems) {
    if label.text().len() > longest_bytes {
        problems.error(label, format!("it cannot be longer than {longest_bytes} bytes"));
    }
}

fn needs_spec(what: &str, first: Spec, spec: Spec) -> Result<(), String> {
    if spec >= first { Ok(()) } else { Err(format!("{what} needs spec {first}")) }
}
