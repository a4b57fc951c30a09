//! Writes a directory's objects as a cluster should get them.

use std::collections::HashSet;

use serde_json::Value;

use super::labels::{refusal_of, shorten_labels};
use crate::finding::Finding;
use crate::manifest::{Object, Snapshot, remove_marks};
use crate::names::{FOLDER_ANNOTATION, NEEDS_CONTROLLER_ANNOTATION, POOL};
use crate::render::Renders;
use crate::schema::remove;

/// Returns all that the renders are made of: the pools, then the Hosts, then the rest.
pub fn cluster_objects(snapshot: &Snapshot, renders: &Renders) -> Vec<Value> {
    let mut objects = Vec::new();
    for pool in snapshot.pools() {
        let mut manifest = as_manifest(pool.value());
        if let Some(spec) = manifest.get_mut("spec") {
            remove(spec, "configuration");
        }
        if pool.has_folder {
            manifest["metadata"]["annotations"][FOLDER_ANNOTATION] = "true".into();
        }
        if snapshot.controller_config().is_some() {
            manifest["metadata"]["annotations"][NEEDS_CONTROLLER_ANNOTATION] = "true".into();
        }
        objects.push(manifest);
    }
    for host in snapshot.hosts() {
        let mut manifest = host.to_manifest();
        remove_marks(&mut manifest);
        objects.push(manifest);
    }
    // The bootstrap host's own MachineConfigs stay out, unless a pool takes them too.
    let selected: HashSet<_> = renders.pools.values().flatten().flat_map(|rendered| rendered.sources()).collect();
    let is_wanted = |object: &&Object| {
        object.kind != POOL
            && object.is_input()
            && snapshot.is_in_force(object)
            && (!object.is_for_bootstrap_host() || selected.contains(&object.name))
    };
    objects.extend(snapshot.objects().filter(is_wanted).map(|object| as_manifest(&object.value)));
    for object in &mut objects {
        shorten_labels(object);
    }
    objects
}

/// Returns an error for each object that an API server would not store. Such an object's set could never be whole.
pub fn refusals_by_kubernetes(objects: &[Value]) -> Vec<Finding> {
    objects.iter().filter_map(refusal_of).collect()
}

/// Copies an object without its status, its set, and what an API server added to it.
pub fn as_manifest(object: &Value) -> Value {
    let mut manifest = object.clone();
    remove(&mut manifest, "status");
    if let Some(metadata) = manifest.get_mut("metadata").and_then(Value::as_object_mut) {
        let added = ["creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"];
        metadata.retain(|field, _| !added.contains(&field.as_str()));
    }
    remove_marks(&mut manifest);
    manifest
}
