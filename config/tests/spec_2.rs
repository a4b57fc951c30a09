//! Spec 2 in MachineConfigs, and spec 2.2 on the wire.

use mcs_config::*;
use serde_json::{Value, json};

use crate::samples::*;

fn on_root(node: Value) -> Value {
    with(node, &["filesystem"], "root")
}

#[test]
fn repeats_resolve_to_the_last_and_the_lists_reverse() {
    let files = [file("/a", "first"), file("/b//c/", "b"), file("/a", "last")].map(on_root);
    let merged = merged(&[worker(
        "a",
        "2.2.0",
        json!({
            "storage": {"files": files},
            "systemd": {"units": [
                {
                    "name": "a.service",
                    "mask": true,
                    "dropins": [{"name": "1.conf", "contents": "#old"}, {"name": "2.conf"}],
                },
                {"name": "a.service", "enable": true, "dropins": [{"name": "1.conf", "contents": "#new"}]},
            ]},
            "passwd": {
                "users": [{
                    "name": "core",
                    "sshAuthorizedKeys": ["k1", "k2"],
                }, {"name": "core", "sshAuthorizedKeys": ["k2"]}],
            },
        }),
    )]);
    let files = [file("/a", "last"), file("/b/c", "b")].map(|file| with(file, &["overwrite"], true));
    assert_eq!(merged["storage"]["files"], json!(files));
    let dropins = json!([{"name": "1.conf", "contents": "#new"}, {"name": "2.conf"}]);
    assert_eq!(merged["systemd"]["units"], json!([{"name": "a.service", "enabled": true, "dropins": dropins}]));
    assert_eq!(merged["passwd"]["users"], json!([{"name": "core", "sshAuthorizedKeys": ["k2", "k1"]}]));
}

#[test]
fn each_old_spec_fills_in_what_it_could_not_leave_out() {
    let raised = |version| merged(&[worker("a", version, storage("files", json!([on_root(json!({"path": "/a"}))])))]);
    let mut expected = json!({"path": "/a", "contents": {"source": ""}, "overwrite": true});
    assert_eq!(raised("2.2.0")["storage"]["files"][0], expected);
    expected["mode"] = 0.into();
    assert_eq!(raised("2.1.0")["storage"]["files"][0], expected);
    (expected["user"], expected["group"]) = (json!({"id": 0}), json!({"id": 0}));
    assert_eq!(raised("2.0.0")["storage"]["files"][0], expected);
}

#[test]
fn what_spec_3_has_no_equivalent_for_is_refused() {
    let mount = json!([{"name": "var", "mount": {"device": "/dev/a", "format": "xfs"}}]);
    let cases = [
        (
            storage("files", json!([with(file("/a", "a"), &["filesystem"], "var")])),
            "file /a: filesystem: it must be root",
        ),
        (storage("files", json!([on_root(file("a", "a"))])), "absolute"),
        (storage("files", json!([on_root(json!({"path": "/a", "append": true, "overwrite": true}))])), "both"),
        (storage("filesystems", mount), "where it is mounted"),
        (storage("disks", json!([{"device": "/dev/a", "partitions": [{"number": 1, "size": 2048}]}])), "sectors"),
        (json!({"networkd": {"units": [{"name": "a.network"}]}}), "networkd.units"),
        (json!({"passwd": {"users": [{"name": "admin"}]}}), "only the user core"),
    ];
    for (config, cause) in cases {
        assert_says(refusal(&[worker("a", "2.2.0", config)]), &[cause]);
    }
}

#[test]
fn a_finding_has_the_line_of_its_entry_though_the_list_was_reversed() {
    let files = [file("/a", "a"), with(file("/b", "b"), &["mode"], 644)].map(on_root);
    assert_says(
        refusal(&[worker("a", "2.2.0", storage("files", json!(files)))]),
        &["0.yaml:20: error", "file /b: mode"],
    );
}

#[test]
fn in_2_2_each_write_is_an_entry_on_the_filesystem_that_holds_it() {
    let appended = with(file("/var/a", "a"), &["append"], json!([{"source": "data:,b"}]));
    let config = json!({"storage": {
        "files": [appended, with(file("/variable", "v"), &["overwrite"], false)],
        "filesystems": [{"device": "/dev/a", "format": "xfs", "path": "/var"}, {"device": "/dev/b", "format": "swap"}],
    }});
    let expected = json!({"ignition": {"version": "2.2.0"}, "storage": {
        "files": [
            {"filesystem": "/var", "path": "/a", "overwrite": true, "contents": {"source": data_url(b"a")}},
            {"filesystem": "/var", "path": "/a", "overwrite": false, "append": true, "contents": {"source": "data:,b"}},
            {"filesystem": "root", "path": "/variable", "overwrite": false, "contents": {"source": data_url(b"v")}},
        ],
        "filesystems": [
            {"name": "/var", "mount": {"device": "/dev/a", "format": "xfs"}},
            {"name": "1", "mount": {"device": "/dev/b", "format": "swap"}},
        ],
    }});
    assert_eq!(body(&plain_host(&[worker("a", "3.2.0", config)]), Spec::V2_2), expected);
}
