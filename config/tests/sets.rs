//! Applying one translated directory over another, an object at a time.

use std::collections::BTreeMap;

use mcs_config::*;
use serde_json::Value;

use crate::samples::*;

fn translated(files: &[(&str, &str)]) -> Vec<Value> {
    let contents = Vec::from_iter(files.iter().map(|(path, text)| {
        (
            *path,
            fcos(&format!(
                "storage: {{files: [{{path: /etc/{}, contents: {{inline: {text}}}}}]}}",
                path.replace('/', "-")
            )),
        )
    }));
    let files = Vec::from_iter(contents.iter().map(|(path, text)| (*path, text.as_str())));
    let mut objects = cluster_objects(&Files(&files).snapshot(), &Files(&files).renders());
    mark_as_set(&mut objects);
    objects
}

/// The name of each render that is not held.
fn published(objects: &[Value]) -> Vec<String> {
    let latest =
        BTreeMap::from_iter(objects.iter().map(|object| (object["metadata"]["name"].to_string(), object.clone())));
    let renders = render(&snapshot(&Vec::from_iter(latest.into_values())), Purpose::Serve);
    let overlays = renders.overlays.into_values().flatten().map(|overlay| overlay.rendered().unwrap());
    renders.pools.into_values().flatten().chain(overlays).map(|rendered| rendered.name().to_owned()).collect()
}

#[test]
fn in_any_order_nothing_new_is_rendered_before_the_last_object_and_deleted_files_then_stop_counting() {
    let old =
        translated(&[("common/a.bu", "1"), ("pools/p/gone.bu", "1"), ("pools/q/b.bu", "1"), ("hosts/h/gone.bu", "1")]);
    let mut new =
        translated(&[("common/a.bu", "2"), ("pools/p/new.bu", "2"), ("pools/q/b.bu", "2"), ("hosts/h/new.bu", "2")]);
    assert_eq!((published(&old).len(), published(&new).len()), (3, 3));
    for _ in 0..new.len() {
        new.rotate_left(1);
        for applied in 0..new.len() {
            let halfway = published(&[&old, &new[..applied]].concat());
            assert!(halfway.iter().all(|name| published(&old).contains(name)), "after {applied}: {halfway:?}");
        }
        assert_eq!(published(&[&old[..], &new].concat()), published(&new));
    }
}

#[test]
fn a_pool_that_waits_says_why_and_a_filter_does_not_break_a_set() {
    let set = translated(&[("pools/p/a.bu", "1"), ("hosts/h/a.bu", "1")]);
    let waiting = render(&snapshot(&set[..2]), Purpose::Serve);
    assert_says(said(waiting.pools["p"].as_ref().unwrap_err()), &["only 2 of the 3 objects", "[partial-set]"]);
    let overlays_alone = snapshot(&set).filter(|object| object.overlay_host().is_some());
    assert!(render(&overlays_alone, Purpose::Serve).overlays["h"].is_ok());
}
