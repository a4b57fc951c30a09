//! Objects that count only together, so that a cluster never serves half of what `translate` printed.
//!
//! `kubectl apply` changes one object at a time, may stop halfway, and deletes nothing. So each object is labelled with a
//! hash of the whole set and its size, and is in force only while all of that set is there.

use std::collections::HashMap;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::Object;
use crate::finding::{Finding, Severity};
use crate::names::SET_LABEL;
use crate::rule::Rule;

/// Labels the objects as one set.
pub fn mark_as_set(objects: &mut [Value]) {
    let mut hasher = Sha256::new();
    // A hasher takes every write.
    let _ = serde_json::to_writer(&mut hasher, &objects);
    let set = format!("{}-{}", hex::encode(&hasher.finalize()[..8]), objects.len());
    for metadata in objects.iter_mut().filter_map(|object| object.get_mut("metadata")?.as_object_mut()) {
        let mut labels = metadata.get("labels").and_then(Value::as_object).cloned().unwrap_or_default();
        labels.insert(SET_LABEL.to_owned(), set.as_str().into());
        metadata.insert("labels".to_owned(), labels.into());
    }
}

/// How many objects of each set there are.
#[derive(Clone, Default)]
pub(crate) struct SetCounts(HashMap<String, usize>);

impl SetCounts {
    pub fn count(&mut self, object: &Object) {
        if let Some(set) = object.set().filter(|_| object.is_input()) {
            self.add_one(set);
        }
    }

    pub fn add_one(&mut self, set: &str) {
        *self.0.entry(set.to_owned()).or_default() += 1;
    }

    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(set, count)| *self.0.entry(set.clone()).or_default() += count);
    }

    /// How many of the object's set there are and should be, if that is too few.
    fn shortfall(&self, object: &Object) -> Option<(usize, usize)> {
        let set = object.set()?;
        Some((self.0.get(set).copied().unwrap_or(0), set.rsplit_once('-')?.1.parse().ok()?))
            .filter(|(has, needs)| has < needs)
    }

    pub fn is_in_force(&self, object: &Object) -> bool {
        self.shortfall(object).is_none()
    }

    /// Why what needs the object is held.
    pub fn wait_for(&self, object: &Object) -> Option<Finding> {
        let (has, needs) = self.shortfall(object)?;
        let cause = format!(
            "only {has} of the {needs} objects that were translated with it are here; apply all of `translate`'s output, \
             or delete this object if its files are gone"
        );
        Some(object.finding(Severity::Error, &["metadata", "labels", SET_LABEL], &cause).with_id(Rule::PartialSet))
    }
}
