//! Resolves repeated entries. Spec 2 lets a file, a unit or a user appear more than once, and spec 3 does not.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::rule::Rule;
use crate::schema::{At, Problems, items, text_of};

/// The last entry with each key wins, and the lists come out reversed. Both decide a rendered name.
pub fn resolve_as_openshift(config: &mut Value, problems: &mut Problems) {
    let root = At::root(config);
    problems.check_each(root.get("passwd").get("users").items(), |user, problems| {
        let cause = "a spec 2 MachineConfig can have only the user core; use spec 3";
        problems.error_if(user.get("name").text() != "core", user, cause);
    });
    if problems.is_settled() {
        return;
    }
    let files: Vec<_> = root.get("storage").get("files").items().collect();
    let mut later_paths = HashSet::new();
    for file in files.into_iter().rev() {
        let is_displaced = !later_paths.insert(file.get("path").text());
        problems.warn_if(is_displaced, Rule::OldSpec, file, "it is ignored, as a later file has its path");
    }

    keep_last(config, "/storage/files", "path", None);
    keep_last(config, "/systemd/units", "name", Some("dropins"));
    keep_last(config, "/passwd/users", "name", Some("sshAuthorizedKeys"));
}

/// Reverses a list, and keeps what was the last entry with each key. In its `joined_list`, that entry also gets the
/// items of the earlier ones.
fn keep_last(config: &mut Value, list: &str, key: &str, joined_list: Option<&str>) {
    let Some(Value::Array(entries)) = config.pointer_mut(list) else { return };
    entries.reverse();
    fold(entries, key, |kept, earlier| {
        if let Some(joined_list) = joined_list {
            extend(kept, joined_list, &earlier);
        }
    });
    let Some(joined_list) = joined_list else { return };
    for entry in entries {
        if let Some(Value::Array(joined)) = entry.get_mut(joined_list) {
            let mut seen = HashSet::new();
            joined.retain(|item| seen.insert(text_of(item.get("name").unwrap_or(item)).to_owned()));
        }
    }
}

/// Turns the successive writes to each path into one file, as a spec 2 host would end up with it.
pub fn fold_writes(config: &mut Value) {
    if let Some(Value::Array(files)) = config.pointer_mut("/storage/files") {
        fold(files, "path", |kept, later| match later.get("append") {
            Some(_) => extend(kept, "append", &later),
            None => *kept = later,
        });
    }
}

/// Keeps the first entry with each key, and hands it each of the others.
fn fold(entries: &mut Vec<Value>, key: &str, absorb: impl Fn(&mut Value, Value)) {
    let mut positions = HashMap::new();
    for entry in std::mem::take(entries) {
        match positions.entry(text_of(&entry[key]).to_owned()) {
            Entry::Occupied(position) => absorb(&mut entries[*position.get()], entry),
            Entry::Vacant(position) => {
                position.insert(entries.len());
                entries.push(entry);
            }
        }
    }
}

fn extend(entry: &mut Value, list: &str, from: &Value) {
    let more = items(&from[list]);
    match &mut entry[list] {
        Value::Array(present) => present.extend_from_slice(more),
        absent => *absent = more.into(),
    }
}
