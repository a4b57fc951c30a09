//! The labels and annotations that make objects a set.
//!
//! Each object but the Hosts is labelled with a hash of them all and their number. A Host has a hash of its own row
//! instead, and its pool lists that hash. So an edit of a template rewrites no Host, and an edit of a row rewrites
//! that Host and the pools.

use std::collections::HashMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::Value;

use super::outline::outline_of;
use crate::document::sha256_of_json;
use crate::names::{FIELDS_ANNOTATION, HOST, POOL, ROW_ANNOTATION, ROWS_ANNOTATION, SET_LABEL, TABLE_ANNOTATION};
use crate::schema::{remove, text_of};

/// The label's value on a Host that its pool should list.
const LISTED_BY_POOL: &str = "hosts";
/// The label's value on an object that counts by itself.
const IN_NO_SET: &str = "none";
/// A pool's annotations may total 256 KiB, so the hash of a row is short. Its 36 bits need only tell an edited row from
/// the rows before it.
const ROW_HASH_LETTERS: usize = 6;

/// How a Host belongs to a set.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Membership {
    /// It was written by hand, or translated without its pool.
    #[default]
    Independent,
    /// It was applied or handed off while its pool listed no rows.
    WithoutRow,
    Row(Box<str>),
}

impl Membership {
    pub fn of(host: &Value) -> Self {
        let metadata = &host["metadata"];
        match metadata["annotations"][ROW_ANNOTATION].as_str() {
            _ if metadata["labels"][SET_LABEL] != LISTED_BY_POOL => Self::Independent,
            Some(hash) => Self::Row(hash.into()),
            None => Self::WithoutRow,
        }
    }
}

/// How many objects the set with that label has.
pub fn size_of_set(label: &str) -> Option<usize> {
    let (_hash, size) = label.rsplit_once('-')?;
    size.parse().ok()
}

/// Whether that value of the label names a set. The others only let an apply prune the object.
pub fn is_set_name(label: &str) -> bool {
    size_of_set(label).is_some()
}

/// Marks the objects as one set.
pub fn mark_as_set(objects: &mut [Value]) {
    for object in objects.iter_mut() {
        set_mark(object, "annotations", FIELDS_ANNOTATION, &outline_of(object).to_string());
    }
    let (mut hosts, mut others): (Vec<_>, Vec<_>) = objects.iter_mut().partition(|object| object["kind"] == HOST);
    let name = format!("{}-{}", hex::encode(&sha256_of_json(&others)[..8]), others.len());
    for object in &mut others {
        set_mark(object, "labels", SET_LABEL, &name);
    }

    let mut pools = others;
    pools.retain(|object| object["kind"] == POOL);
    if pools.is_empty() {
        // Their pools come from another directory, which cannot list them.
        for host in hosts {
            set_mark(host, "labels", SET_LABEL, IN_NO_SET);
        }
    } else if !hosts.is_empty() {
        list_rows(&mut hosts, &mut pools);
    }
}

fn list_rows(hosts: &mut [&mut Value], pools: &mut [&mut Value]) {
    let mut all_rows = Vec::new();
    let mut rows_by_pool = HashMap::<String, String>::new();
    for host in hosts {
        let mut row = BASE64_URL_SAFE_NO_PAD.encode(sha256_of_json(&host));
        row.truncate(ROW_HASH_LETTERS);
        set_mark(host, "labels", SET_LABEL, LISTED_BY_POOL);
        set_mark(host, "annotations", ROW_ANNOTATION, &row);
        let lines = rows_by_pool.entry(text_of(&host["spec"]["pool"]).to_owned()).or_default();
        lines.push_str(&row);
        lines.push('\n');
        all_rows.push(row);
    }
    let table = hex::encode(&sha256_of_json(&all_rows)[..8]);
    for pool in pools {
        set_mark(pool, "annotations", TABLE_ANNOTATION, &table);
        if let Some(lines) = rows_by_pool.get(text_of(&pool["metadata"]["name"])) {
            set_mark(pool, "annotations", ROWS_ANNOTATION, lines);
        }
    }
}

/// Gives an object that is in no set the label all the same, so that a later apply of a set without it can prune it.
pub fn mark_for_pruning(object: &mut Value) {
    let value = if object["kind"] == HOST { LISTED_BY_POOL } else { IN_NO_SET };
    set_mark(object, "labels", SET_LABEL, value);
}

/// Takes the object out of its set.
pub fn remove_marks(object: &mut Value) {
    let Some(metadata) = object.get_mut("metadata") else { return };
    let annotations = [FIELDS_ANNOTATION, ROW_ANNOTATION, ROWS_ANNOTATION, TABLE_ANNOTATION];
    for (part, keys) in [("labels", &[SET_LABEL][..]), ("annotations", &annotations)] {
        let Some(Value::Object(marks)) = metadata.get_mut(part) else { continue };
        marks.retain(|key, _| !keys.contains(&key.as_str()));
        if marks.is_empty() {
            remove(metadata, part);
        }
    }
}

fn set_mark(object: &mut Value, part: &str, key: &str, text: &str) {
    let Some(Value::Object(metadata)) = object.get_mut("metadata") else { return };
    let marks = metadata.entry(part).or_insert(Value::Null);
    if marks.is_object() || marks.is_null() {
        marks[key] = text.into();
    }
}
