//! How a pool's MachineConfigs combine.

use serde_json::{Value, json};

use crate::samples::*;

fn merge(first: Value, second: Value) -> Value {
    merged(&[worker("a", "3.5.0", first), worker("b", "3.5.0", second)])
}

#[test]
fn a_later_file_wins_field_by_field_and_keeps_its_place() {
    let first = json!([with(file("/a", "old"), &["mode"], 0o600), with(file("/b", "b"), &["overwrite"], false)]);
    let merged = merge(storage("files", first), storage("files", json!([file("/c", "c"), file("/a", "new")])));
    let overwriting = |file| with(file, &["overwrite"], true);
    let a = overwriting(with(file("/a", "new"), &["mode"], 0o600));
    let expected = json!([a, with(file("/b", "b"), &["overwrite"], false), overwriting(file("/c", "c"))]);
    assert_eq!(merged["storage"]["files"], expected);
}

#[test]
fn a_later_file_does_not_inherit_compression() {
    let first = json!([gzipped_file("/a", "old"), gzipped_file("/b", "b")]);
    let files = &merge(storage("files", first), storage("files", json!([file("/a", "new")])))["storage"]["files"];
    assert_eq!(files[0]["contents"], file("/a", "new")["contents"]);
    assert_eq!(files[1]["contents"]["compression"], "gzip");
}

#[test]
fn an_empty_compression_survives_only_where_nothing_is_merged() {
    let stated = files("a", &[with(file("/a", "a"), &["contents", "compression"], "")]);
    let compression = |objects: &[Value]| merged(objects)["storage"]["files"][0]["contents"]["compression"].clone();
    assert_eq!(compression(&[stated.clone(), of_role("worker", "b", json!({}))]), "");
    assert_eq!(compression(&[stated, of_role("worker", "0", json!({}))]), Value::Null);
}

#[test]
fn a_link_replaces_a_file_and_a_file_after_it_starts_afresh() {
    let private = files("a", &[with(file("/a", "a"), &["mode"], 0o600)]);
    let link = worker("b", "3.2.0", storage("links", json!([{"path": "/a", "target": "/b"}])));
    assert_eq!(merged(&[private.clone(), link.clone()])["storage"], json!({"links": [{"path": "/a", "target": "/b"}]}));
    let again = merged(&[private, link, files("c", &[file("/a", "c")])]);
    assert_eq!(again["storage"], json!({"files": [with(file("/a", "c"), &["overwrite"], true)]}));
}

#[test]
fn keys_add_up_once_each_and_options_repeat() {
    let config = |keys: &[&str]| {
        let filesystems = storage("filesystems", json!([{"device": "/dev/a", "format": "xfs", "options": ["-f"]}]));
        with(filesystems, &["passwd", "users"], json!([{"name": "core", "sshAuthorizedKeys": keys}]))
    };
    let merged = merge(config(&["k1", "k2"]), config(&["k3", "k1"]));
    assert_eq!(merged["passwd"]["users"][0]["sshAuthorizedKeys"], json!(["k1", "k2", "k3"]));
    assert_eq!(merged["storage"]["filesystems"][0]["options"], json!(["-f", "-f"]));
}

#[test]
fn a_header_without_a_value_removes_the_earlier_one() {
    let with_headers = |headers| {
        storage("files", json!([{"path": "/a", "contents": {"source": "https://a.test", "httpHeaders": headers}}]))
    };
    let first = with_headers(json!([{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]));
    let merged = merge(first, with_headers(json!([{"name": "A"}])));
    assert_eq!(merged["storage"]["files"][0]["contents"]["httpHeaders"], json!([{"name": "B", "value": "2"}]));
}

#[test]
fn partitions_meet_by_number_or_else_by_label() {
    let disk = |partitions| storage("disks", json!([{"device": "/dev/a", "partitions": partitions}]));
    let first = disk(json!([{"number": 1, "label": "x"}, {"number": 0, "label": "var", "sizeMiB": 1}]));
    let merged = merge(first, disk(json!([{"label": "var", "sizeMiB": 0}, {"number": 1, "label": "y"}])));
    let expected = json!([{"number": 1, "label": "y"}, {"label": "var", "sizeMiB": 0}]);
    assert_eq!(merged["storage"]["disks"][0]["partitions"], expected);
}

#[test]
fn a_kernel_argument_moves_to_the_list_that_names_it_last() {
    let merged = merge(
        json!({"kernelArguments": {"shouldExist": ["a", "b"]}}),
        json!({"kernelArguments": {"shouldNotExist": ["a"]}}),
    );
    assert_eq!(merged["kernelArguments"], json!({"shouldExist": ["b"], "shouldNotExist": ["a"]}));
}

#[test]
fn the_other_spec_fields_combine_by_their_own_rules() {
    let generated = of_role("worker", "c", json!({"osImageURL": "ignored", "kernelType": "default", "fips": false}));
    let rendered = rendered(&[
        controller(),
        of_role("worker", "a", json!({"kernelArguments": ["x"], "fips": true, "kernelType": "realtime"})),
        of_role("worker", "b", json!({"kernelArguments": ["x"], "extensions": ["usbguard"], "osImageURL": "mine"})),
        annotated(generated, "machineconfiguration.openshift.io/generated-by-controller-version", "1"),
    ]);
    let expected = json!({
        "baseOSExtensionsContainerImage": "", "config": {"ignition": {"version": "3.5.0"}}, "extensions": ["usbguard"],
        "fips": true, "kernelArguments": ["x", "x"], "kernelType": "realtime", "osImageURL": "mine",
    });
    assert_eq!(rendered.object()["spec"], expected);
    assert_says(&rendered.object()["metadata"]["annotations"], &["os-image-url-overridden\":\"true"]);
}

#[test]
fn only_an_input_that_needs_3_6_raises_the_render_and_then_older_special_bits_are_masked() {
    let sticky = worker("a", "3.2.0", storage("directories", json!([{"path": "/d", "mode": 0o1777}])));
    let newest = |mode| worker("b", "3.6.0", storage("files", json!([with(file("/a", "a"), &["mode"], mode)])));
    let outcome = |mode| {
        let merged = merged(&[sticky.clone(), newest(mode)]);
        json!([
            merged["ignition"]["version"],
            merged["storage"]["directories"][0]["mode"],
            merged["storage"]["files"][0]["mode"]
        ])
    };
    assert_eq!(outcome(0o755), json!(["3.5.0", 0o1777, 0o755]));
    assert_eq!(outcome(0o4755), json!(["3.6.0", 0o777, 0o4755]));
}

#[test]
fn valid_configs_that_merge_into_an_invalid_one_are_refused_by_name() {
    let owned = |name, owner| files(name, &[with(file("/a", "a"), &["user"], owner)]);
    let said = refusal(&[owned("by-id", json!({"id": 0})), owned("by-name", json!({"name": "core"}))]);
    assert_says(said, &["1.yaml:16: error: MachineConfig by-name: file /a: user", "merged over by-id"]);
}

#[test]
fn a_tang_advertisement_is_dropped_from_spec_3_4_with_a_warning_and_kept_from_3_5() {
    let tang = json!([{"url": "http://t.test", "thumbprint": "t", "advertisement": "{}"}]);
    let luks = |version| {
        [worker("a", version, storage("luks", json!([{"name": "v", "device": "/dev/a", "clevis": {"tang": tang}}])))]
    };
    assert_says(said(&renders(&luks("3.4.0")).findings), &["warning", "advertisement", "use 3.5.0"]);
    assert!(!merged(&luks("3.4.0")).to_string().contains("advertisement"));
    assert_eq!(merged(&luks("3.5.0"))["storage"]["luks"][0]["clevis"]["tang"], tang);
}
