//! A directory's objects as a cluster should get them.

use std::collections::HashSet;

use serde_json::Value;

use crate::manifest::{Object, POOL, Snapshot, mark_as_set};
use crate::names::{FOLDER_ANNOTATION, NEEDS_CONTROLLER_ANNOTATION, SET_LABEL};
use crate::render::Renders;
use crate::schema::remove;

/// All that the renders are made of, but the Hosts. The pools come first, so that the first of a set to be applied already holds them.
pub fn cluster_objects(snapshot: &Snapshot, renders: &Renders) -> Vec<Value> {
    let mut objects = Vec::new();
    for pool in snapshot.pools() {
        let manifest = objects.push_mut(as_manifest(pool.value()));
        manifest.get_mut("spec").map(|spec| remove(spec, "configuration"));
        let marks = [
            (FOLDER_ANNOTATION, pool.has_folder),
            (NEEDS_CONTROLLER_ANNOTATION, snapshot.controller_config().is_some()),
        ];
        for (annotation, _) in marks.into_iter().filter(|(_, applies)| *applies) {
            manifest["metadata"]["annotations"][annotation] = "true".into();
        }
    }
    // The bootstrap host's own stay out, unless a pool takes them too.
    let selected: HashSet<_> = renders.pools.values().flatten().flat_map(|rendered| rendered.sources()).collect();
    let is_wanted = |object: &&Object| {
        object.kind != POOL
            && object.is_input()
            && snapshot.is_in_force(object)
            && (!object.is_for_bootstrap_host() || selected.contains(&object.name))
    };
    objects.extend(snapshot.objects().filter(is_wanted).map(|object| as_manifest(&object.value)));
    objects
}

/// The objects as one set, with the Hosts after the pools: they are then applied while the set is not whole, and so held.
pub fn set_with_hosts(mut objects: Vec<Value>, snapshot: &Snapshot) -> Vec<Value> {
    mark_as_set(&mut objects);
    let pools = objects.iter().take_while(|object| object["kind"] == POOL).count();
    // A Host counts towards no set. It has the label so that `kubectl apply --prune -l` takes it too.
    let labelled = |mut host: Value| {
        host["metadata"]["labels"][SET_LABEL] = "hosts".into();
        host
    };
    objects.splice(pools..pools, snapshot.hosts().map(|host| labelled(host.to_manifest())));
    objects
}

/// An object without its status, its set, and what an API server added to it.
pub fn as_manifest(object: &Value) -> Value {
    let mut manifest = object.clone();
    remove(&mut manifest, "status");
    if let Some(metadata) = manifest.get_mut("metadata").and_then(Value::as_object_mut) {
        let added = ["creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"];
        metadata.retain(|field, _| !added.contains(&field.as_str()));
        metadata.get_mut("labels").map(|labels| remove(labels, SET_LABEL));
    }
    manifest
}
