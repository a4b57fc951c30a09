//! A cached render is the render that would be made anew.

use std::collections::BTreeMap;

use mcs_config::*;
use serde_json::{Value, json};

use crate::samples::*;

fn overlay(host: &str, text: &str) -> Value {
    with(files(host, &[file("/a/b", text)]), &["metadata", "labels"], json!({HOST_LABEL: host}))
}

fn butane_file(path: &str, text: &str) -> String {
    fcos(&format!("storage: {{files: [{{path: {path}, contents: {{inline: '{text}'}}}}]}}"))
}

/// The files of a directory, each with the versions that it may have. They bear on each other in every way that a render can notice.
fn versions_by_path() -> Vec<(&'static str, Vec<String>)> {
    let table = |rows: &str| format!("name,pool,mac,ip,check_in\n{rows}");
    let manifests = |objects: &[Value]| Vec::from_iter(objects.iter().map(Value::to_string));
    let flatcar = |text: String| text.replace("variant: fcos\nversion: 1.6.0", "variant: flatcar\nversion: 1.1.0");
    vec![
        (
            "hosts.csv",
            vec![
                table("a,worker,52540000000a,1,\nb,edge,52540000000b,2,\n"),
                table("a,worker,52540000000a,7,\nb,edge,52540000000b,2,no\n"),
                table("b,edge,52540000000b,2,\n\na,edge,52540000000a,1,\n"),
                table("a,worker,52540000000a,,\nb,edge,52540000000b,2,\nc,worker,52540000000c,3,\n"),
                table("a,worker,52540000000a,1,\nb,edge,52540000000a,2,\n"),
                table("a,wroker,52540000000a,1,\n"),
            ],
        ),
        (
            "common/own.host.bu",
            vec![
                butane_file("/etc/own", "{{ ip }}"),
                butane_file("/etc/own", "{{ name }} {{ pool }} {{ mac }}"),
                format!("# The same, a line further down.\n{}", butane_file("/etc/own", "{{ ip }}")),
                butane_file("/etc/shared/own", "{{ ip | default(0) }}"),
            ],
        ),
        ("pools/edge/own.host.bu", vec![butane_file("/etc/own", "edge"), butane_file("/etc/other", "{{ missing }}")]),
        ("common/base.bu", vec![butane_file("/etc/shared", "1"), butane_file("/etc/shared/inner", "2")]),
        (
            "pools/worker/base.bu",
            vec![
                butane_file("/etc/motd", "first"),
                butane_file("/etc/motd", "second"),
                flatcar(butane_file("/etc/motd", "first")),
                butane_file("relative", "x"),
            ],
        ),
        ("pools/edge/base.bu", vec![butane_file("/etc/motd", "edge"), butane_file("/etc/own", "pool")]),
        ("hosts/a/own.bu", vec![butane_file("/etc/motd", "a"), butane_file("/usr/bin/tool", "a")]),
        ("hosts/undeclared/own.bu", vec![butane_file("/etc/motd/inner", "x"), butane_file("/etc/motd", "y")]),
        (
            "plain.json",
            manifests(&[
                files("plain", &[file("/a/b", "pool")]),
                files("plain", &[file("/a", "pool")]),
                of_role("edge", "plain", json!({"kernelArguments": ["nosmt"]})),
            ]),
        ),
        (
            "twin.json",
            manifests(&[files("twin", &[]), files("plain", &[file("/other", "clash")]), json!({"no": "kind"})]),
        ),
        ("pool.json", manifests(&[pool("infra"), annotated(pool("edge"), EXPECTS_ANNOTATION, "plain")])),
        ("controller.json", manifests(&[controller()])),
        (
            "overlay.json",
            manifests(&[
                overlay("node-1", "x"),
                annotated(overlay("node-1", "x"), POOL_ANNOTATION, "worker"),
                annotated(overlay("b", "y"), POOL_ANNOTATION, "edge"),
            ]),
        ),
    ]
}

type Stored = Result<String, Vec<Finding>>;

/// Returns all that a server stores of each render, and every finding.
fn as_stored(renders: &Renders) -> (BTreeMap<String, Stored>, Vec<Finding>) {
    let mut texts = BTreeMap::new();
    for (name, render) in &renders.pools {
        texts.insert(format!("pool {name}"), render.clone().map(|rendered| rendered.to_stored()));
    }
    for (name, overlay) in &renders.overlays {
        texts.insert(format!("host {name}"), overlay.clone().map(|overlay| overlay.to_stored().unwrap()));
    }
    (texts, renders.findings.clone())
}

#[test]
fn after_random_edits_the_cache_gives_the_bytes_and_findings_of_a_fresh_render() {
    let versions = versions_by_path();
    let mut overlays_kept = 0;
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut cache = RenderCache::default();
        let mut directory =
            BTreeMap::from_iter(versions.iter().take(6).map(|(path, texts)| (*path, texts[0].as_str())));
        let mut before = Renders::default();
        for edit in 0..40 {
            let (path, texts) = random.choice(&versions).unwrap();
            match texts.get(random.usize(..=texts.len())) {
                Some(text) => directory.insert(path, text),
                None => directory.remove(path),
            };
            let snapshot = Files(&Vec::from_iter(directory.clone())).snapshot();
            let cached = cache.render(&snapshot);
            assert_eq!(
                as_stored(&cached),
                as_stored(&render(&snapshot, Purpose::Serve)),
                "seed {seed}, edit {edit} of {path}"
            );

            for (name, overlay) in &cached.overlays {
                if let (Ok(new), Some(Ok(old))) = (overlay, before.overlays.get(name)) {
                    overlays_kept += usize::from(std::ptr::eq(new.sha256(), old.sha256()));
                }
            }
            before = cached;
        }
    }
    assert!(overlays_kept > 200, "the cache was used only {overlays_kept} times");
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
