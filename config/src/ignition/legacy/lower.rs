//! Writes the one model as spec 2.2.

use serde_json::{Value, json};

use super::{NODE_LISTS, ROOT_FILESYSTEM, model};
use crate::ignition::PathTree;
use crate::schema::{At, Dialect, Problems, decode, items, items_mut, remove, text_of};
use crate::spec::Spec;

/// Spec 2 has no mount points: a path is relative to a named filesystem. Ours are named for where they mount.
pub struct Mounts<'a>(PathTree<'a, &'a str>);

impl<'a> Mounts<'a> {
    pub fn of(config: &'a Value) -> Self {
        let points = items(&config["storage"]["filesystems"]).iter().map(|filesystem| text_of(&filesystem["path"]));
        Self(points.filter(|point| !point.is_empty()).map(|point| (point.trim_end_matches('/'), point)).collect())
    }

    /// Splits a path into its filesystem and the path within that. Spec 2 cannot name a mount point itself, nor
    /// anything on a mount at `/`.
    pub fn split(&self, path: &'a str) -> Option<(&'a str, &'a str)> {
        if self.0.get(path).is_some() {
            return None;
        }
        let Some(&mount_point) = self.0.above(path).last() else { return Some((ROOT_FILESYSTEM, path)) };
        let within = path.strip_prefix(mount_point).filter(|rest| rest.starts_with('/'))?;
        Some((mount_point, within))
    }
}

pub fn lower(config: &Value) -> Value {
    let mut old = config.clone();
    if let Some(references) = old.pointer_mut("/ignition/config") {
        references["append"] = remove(references, "merge");
    }
    let mounts = Mounts::of(config);
    for list in NODE_LISTS {
        let nodes = items_mut(&mut old, &format!("/storage/{list}"));
        for (node, original) in nodes.iter_mut().zip(items(&config["storage"][list])) {
            if let Some((filesystem, path)) = mounts.split(text_of(&original["path"])) {
                node["filesystem"] = filesystem.into();
                node["path"] = path.into();
            }
        }
    }
    if let Some(Value::Array(files)) = old.pointer_mut("/storage/files") {
        *files = files.drain(..).flat_map(one_entry_per_write).collect();
    }
    let mut unmounted = 0;
    for filesystem in items_mut(&mut old, "/storage/filesystems") {
        let mut name = remove(filesystem, "path");
        if text_of(&name).is_empty() {
            unmounted += 1;
            name = unmounted.to_string().into();
        }
        *filesystem = json!({"name": name, "mount": filesystem.take()});
    }
    decode(model::CONFIG, At::root(&old), Dialect::Ignition(Spec::V2_2.version()), &mut Problems::default())
}

/// Spec 2 has an entry for a file's contents, and another for each part that is appended.
fn one_entry_per_write(mut file: Value) -> Vec<Value> {
    let contents = remove(&mut file, "contents");
    let appended = remove(&mut file, "append");
    let entry = |contents, append: bool| {
        let mut entry = file.clone();
        entry["overwrite"] = (!append && file["overwrite"] == true).into();
        entry["contents"] = contents;
        entry["append"] = append.into();
        entry
    };
    let mut entries = Vec::new();
    if contents.get("source").is_some() {
        entries.push(entry(contents, false));
    }
    for part in items(&appended) {
        entries.push(entry(part.clone(), true));
    }
    entries
}
