//! One host's own MachineConfigs.

use mcs_config::*;
use serde_json::{Value, json};

use crate::samples::*;

fn overlay(name: &str, entries: &[Value]) -> Value {
    let labels = json!({HOST_LABEL: "node-1"});
    annotated(with(files(name, entries), &["metadata", "labels"], labels), POOL_ANNOTATION, "worker")
}

fn shared() -> Value {
    files("shared", &[gzipped_file("/etc/dir/shared", "pool")])
}

fn overlay_errors(objects: &[Value]) -> String {
    let renders = renders(objects);
    assert!(renders.pools["worker"].is_ok());
    said(renders.overlays["node-1"].as_ref().unwrap_err())
}

#[test]
fn a_hosts_overlays_merge_by_name_and_leave_the_pool_alone() {
    let renders = renders(&[shared(), overlay("b", &[file("/etc/a", "b")]), overlay("a", &[file("/etc/a", "a")])]);
    assert_eq!(renders.findings, []);
    assert_eq!(renders.pools["worker"].as_ref().unwrap().name(), rendered(&[shared()]).name());
    let overlay = renders.overlays["node-1"].clone().unwrap();
    let rendered = overlay.rendered().unwrap();
    assert_eq!((overlay.pool(), overlay.declared()), (Some("worker"), None));
    assert_eq!(Comparable::from_rendered(&rendered).file_contents("/etc/a").unwrap(), b"b");
}

#[test]
fn overriding_a_pools_file_warns_and_cannot_inherit_its_compression() {
    let serve = |entry| {
        let renders = renders(&[shared(), overlay("a", &[entry])]);
        assert_says(
            said(&renders.findings),
            &["warning: MachineConfig a: file /etc/dir/shared", "overrides", "worker"],
        );
        let host =
            compose_overlay(&renders.overlays["node-1"].as_ref().unwrap().rendered().unwrap(), &Additions::default())
                .unwrap();
        body(&host, Spec::V3_2)["storage"]["files"].clone()
    };
    assert_eq!(serve(file("/etc/dir/shared", "own"))[0]["contents"]["compression"], "");
    let only_a_mode = json!({"path": "/etc/dir/shared", "mode": 0o600});
    assert_eq!(serve(only_a_mode.clone()), json!([only_a_mode]));
}

#[test]
fn an_overlay_that_would_fail_once_merged_over_its_pool_is_refused() {
    let against = |pool_has, path| overlay_errors(&[pool_has, overlay("a", &[file(path, "a")])]);
    assert_says(against(shared(), "/etc/dir/shared/inner"), &["beneath /etc/dir/shared"]);
    assert_says(against(shared(), "/etc/dir"), &["entries beneath it"]);
    let contents = json!({"source": "https://a.test", "verification": {"hash": format!("sha512-{}", "0".repeat(128))}});
    assert_says(against(files("hashed", &[json!({"path": "/a", "contents": contents})]), "/a"), &["inherit", "hash"]);
}

#[test]
fn an_overlay_with_a_role_or_with_two_pools_is_refused() {
    assert_says(overlay_errors(&[shared(), labelled(overlay("a", &[]), ROLE_LABEL, "worker")]), &["role label"]);
    let elsewhere = annotated(overlay("b", &[]), POOL_ANNOTATION, "master");
    assert_says(overlay_errors(&[shared(), overlay("a", &[]), elsewhere]), &["MachineConfig b", "\"worker\""]);
}

#[test]
fn a_host_name_that_is_unsafe_in_a_url_gets_no_overlay() {
    let renders = renders(&[shared(), labelled(overlay("a", &[]), HOST_LABEL, "Node/1")]);
    assert!(renders.overlays.is_empty());
    assert_says(said(&renders.findings), &["error: MachineConfig a", HOST_LABEL]);
}

#[test]
fn entries_that_are_valid_apart_and_invalid_once_the_host_merges_them_are_refused() {
    let owned = |user| json!({"storage": {"files": [with(file("/a", "x"), &["user"], user)]}});
    let unit = json!({"systemd": {"units": [{"name": "a.service", "dropins": [{"name": "b.conf", "contents": "#"}]}]}});
    let at_unit = storage("files", json!([file("/etc/systemd/system/a.service.d/b.conf", "#")]));
    let headers = json!({"source": "https://a.test", "httpHeaders": [{"name": "a", "value": "b"}]});
    let hard_link = storage("links", json!([{"path": "/link", "target": "/a", "hard": true}]));
    let directory = storage("directories", json!([{"path": "/a"}]));
    let partition = |fields: Value| {
        let partitions = [with(fields, &["number"], 1)];
        storage("disks", json!([{"device": "/dev/sda", "partitions": partitions}]))
    };
    for (of_pool, of_host, cause) in [
        (owned(json!({"id": 1})), owned(json!({"name": "core"})), "both an id and a name"),
        (unit.clone(), at_unit.clone(), "the same path is written"),
        (at_unit, unit, "the same path is written"),
        (storage("files", json!([{"path": "/a", "contents": headers}])), owned(json!({})), "http"),
        (directory.clone(), hard_link.clone(), "cannot point to a directory"),
        (hard_link, directory, "cannot point to a directory"),
        (partition(json!({"sizeMiB": 1})), partition(json!({"shouldExist": false})), "shouldExist"),
    ] {
        let own = with(worker("own", "3.4.0", of_host), &["metadata", "labels"], json!({HOST_LABEL: "node-1"}));
        let objects = [worker("shared", "3.4.0", of_pool), own];
        assert_says(overlay_errors(&objects), &["MachineConfig own", cause, "merges it over pool worker"]);

        // With another pool to boot from, it is only a possibility.
        let others = [pool("master"), of_role("master", "other", json!({}))];
        let renders = renders(&[objects.as_slice(), &others].concat());
        assert_says(said(&renders.findings), &["warning: MachineConfig own", cause]);
        let overlay = &renders.overlays["node-1"].as_ref().unwrap().rendered().unwrap();
        let fits = |name: &str| overlay.conflict_with(renders.pools[name].as_ref().unwrap(), name).is_none();
        assert_eq!([fits("worker"), fits("master")], [false, true]);
    }
}

#[test]
fn a_lone_overlay_is_validated_in_any_spec_and_may_change_a_mode() {
    for version in ["3.2.0", "3.5.0"] {
        let lone = |entry| with(overlay("a", &[entry]), &["spec", "config", "ignition", "version"], version);
        assert_eq!(renders(&[shared(), lone(json!({"path": "/etc/a", "mode": 384}))]).findings, []);
        let errors = overlay_errors(&[shared(), lone(json!({"path": "/etc/a", "overwrite": true}))]);
        assert_says(errors, &["no contents.source"]);
    }
}
