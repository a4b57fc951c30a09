//! A cached render is the render that would be made anew.

use mcs_config::*;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::samples::*;

fn overlay(host: &str, text: &str) -> Value {
    with(files(host, &[file("/a/b", text)]), &["metadata", "labels"], json!({HOST_LABEL: host}))
}

/// Objects that bear on each other in every way that a render can notice.
fn choices() -> Vec<Value> {
    vec![
        files("base", &[file("/a/b", "pool")]),
        files("base", &[file("/other", "clash")]),
        files("blocking", &[file("/a", "pool")]),
        files("bad", &[file("relative", "x")]),
        of_role("master", "for-master", json!({"kernelArguments": ["nosmt"]})),
        pool("master"),
        annotated(pool("infra"), EXPECTS_ANNOTATION, "base"),
        of_role("infra", "for-infra", json!({})),
        controller(),
        overlay("node-1", "x"),
        annotated(overlay("node-2", "x"), POOL_ANNOTATION, "master"),
        annotated(overlay("node-3", "x"), POOL_ANNOTATION, "worker"),
        json!({"no": "kind"}),
    ]
}

proptest! {
    #[test]
    fn whatever_was_rendered_before(toggles in proptest::collection::vec(0..choices().len(), 1..30)) {
        let (mut cache, mut present) = (RenderCache::default(), vec![false; choices().len()]);
        for toggle in toggles {
            present[toggle] ^= true;
            let mut snapshot = Snapshot::default();
            snapshot.add_object("worker", pool("worker"));
            for (index, object) in choices().into_iter().enumerate().filter(|(index, _)| present[*index]) {
                snapshot.add_object(&index.to_string(), object);
            }
            let (cached, fresh) = (cache.render(&snapshot), render(&snapshot, Purpose::Serve));
            prop_assert_eq!(format!("{cached:?}"), format!("{fresh:?}"));
        }
    }
}

#[test]
fn an_edit_renders_only_what_it_touches() {
    let mut cache = RenderCache::default();
    let mut render =
        |text| cache.render(&snapshot(&[pool("worker"), files("base", &[]), overlay("a", "same"), overlay("b", text)]));
    let (before, after) = (render("before"), render("after"));
    let is_shared = |host: &str| {
        let [before, after] = [&before, &after].map(|renders| renders.overlays[host].as_ref().unwrap().sha256());
        std::ptr::eq(before, after)
    };
    assert_eq!([is_shared("a"), is_shared("b")], [true, false]);
    assert!(std::ptr::eq(
        before.pools["worker"].as_ref().unwrap().object(),
        after.pools["worker"].as_ref().unwrap().object()
    ));
}
