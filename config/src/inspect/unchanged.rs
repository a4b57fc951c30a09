//! Which hosts two snapshots are sure to give the same overlay, so that a comparison need not render those.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use crate::manifest::{Object, Snapshot};
use crate::names::POOL;

pub struct Unchanged {
    pub hosts: HashSet<String>,
    /// Whether their pools are the same too, and with them what is wrong with these hosts.
    pub has_same_pools: bool,
}

impl Unchanged {
    pub fn between(old: &Snapshot, new: &Snapshot) -> Self {
        let are_same = |is_wanted: fn(&Object) -> bool| {
            let [old, new] = [old, new].map(|side| {
                side.objects()
                    .filter(move |object| object.overlay_host().is_none() && is_wanted(object))
                    .map(|object| &object.value)
            });
            old.eq(new)
        };
        // Whether a pool has a folder bears on the templates that it takes.
        let [old_folders, new_folders] = [old, new].map(|side| side.pools().map(|pool| pool.has_folder));
        let [old_own, new_own] = [old, new].map(own_objects);
        let is_unchanged = |name: &&str| {
            let [a, b] = [old, new].map(|side| side.host(name).map(|host| &host.spec));
            let is_sound = |side: &Snapshot| {
                side.host(name).is_none_or(|host| side.index().hosts.errors_of(host).next().is_none())
            };
            a == b && old_own.get(name) == new_own.get(name) && is_sound(old) && is_sound(new)
        };
        let names = old.hosts().map(|host| host.name.as_str()).chain(old_own.keys().copied());
        let has_same_templates =
            are_same(|object| object.is_template() || object.kind == POOL || object.set().is_some())
                && old_folders.eq(new_folders);
        Self {
            hosts: names.filter(|_| has_same_templates).filter(is_unchanged).map(str::to_owned).collect(),
            has_same_pools: are_same(|_| true),
        }
    }
}

/// By host.
fn own_objects(snapshot: &Snapshot) -> BTreeMap<&str, Vec<&Value>> {
    let mut by_host = BTreeMap::<_, Vec<_>>::new();
    for object in snapshot.objects() {
        if let Some(host) = object.overlay_host() {
            by_host.entry(host).or_default().push(&object.value);
        }
    }
    by_host
}
