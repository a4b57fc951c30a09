//! The records that have outlived their rows, found by their hardware or their name.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use mcs_config::Host;
use sha2::{Digest, Sha256};

use crate::record::{Former, hardware_of};

#[derive(Default)]
pub struct Formers {
    pub by_key: BTreeMap<String, Former>,
    /// This leads from a name or a piece of hardware to keys, some of which may have lapsed.
    index: HashMap<String, BTreeSet<String>>,
}

/// Every server makes the same key for the same departure.
fn key_of(former: &Former) -> String {
    let machine =
        format!("{:?} {}", former.record.uid.as_deref().unwrap_or_default(), former.record.hardware.join("\n"));
    format!("{}.{}", former.name, hex::encode(&Sha256::digest(machine)[..6]))
}

pub fn supersedes(new: &Former, old: Option<&Former>) -> bool {
    old.is_none_or(|old| (new.record.revision, new.left_at) > (old.record.revision, old.left_at))
}

impl Formers {
    /// Returns the former's key, if the former is new or newer than the one that was known.
    pub fn add(&mut self, former: Former) -> Option<String> {
        let key = key_of(&former);
        if !supersedes(&former, self.by_key.get(&key)) {
            return None;
        }
        for known_by in former.record.known_by().iter().chain([&former.name]) {
            self.index.entry(known_by.clone()).or_default().insert(key.clone());
        }
        self.by_key.insert(key.clone(), former);
        Some(key)
    }

    /// Returns the formers that share the host's name or hardware, newest first.
    pub fn like(&self, host: &Host) -> Vec<&Former> {
        if self.by_key.is_empty() {
            return Vec::new();
        }
        let mut keys = BTreeSet::new();
        for known_by in hardware_of(host).iter().chain([&host.name]) {
            keys.extend(self.index.get(known_by).into_iter().flatten());
        }
        let mut found = Vec::from_iter(keys.into_iter().filter_map(|key| self.by_key.get(key)));
        found.sort_by_key(|former| std::cmp::Reverse(former.left_at));
        found
    }

    /// Returns the keys of those that have lapsed.
    pub fn prune(&mut self, now: Timestamp) -> Vec<String> {
        let lapsed = Vec::from_iter(self.by_key.extract_if(.., |_, former| former.has_lapsed(now)).map(|(key, _)| key));
        if !lapsed.is_empty() {
            self.index.retain(|_, keys| keys.iter().any(|key| self.by_key.contains_key(key)));
        }
        lapsed
    }
}
