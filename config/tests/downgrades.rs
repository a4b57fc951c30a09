//! Choosing a spec, and serving in it without losing a field.

use mcs_config::*;
use serde_json::{Value, json};

use crate::samples::*;

fn contents(contents: Value) -> Value {
    storage("files", json!([{"path": "/a", "contents": contents}]))
}

fn luks(field: &str, value: Value) -> Value {
    storage("luks", json!([{"name": "v", "device": "/dev/a", field: value}]))
}

fn partition(field: &str, value: impl Into<Value>) -> Value {
    storage("disks", json!([{"device": "/dev/a", "partitions": [{"number": 1, field: value.into()}]}]))
}

#[test]
fn the_accept_header_chooses_by_its_highest_quality() {
    let asking =
        |version: &str| negotiate(&format!("application/vnd.coreos.ignition+json; version={version}, */*;q=0.1"));
    for spec in Spec::ALL {
        assert_eq!(asking(spec.as_str()), Accepted::Spec(spec));
    }
    assert_eq!(asking("2.4.0"), Accepted::Spec(Spec::V2_2));
    assert_eq!(asking("3.2.1-experimental"), Accepted::Spec(Spec::V3_2));
    assert_eq!(asking("3.9.0"), Accepted::Spec(Spec::V3_6));
    assert_eq!(["2.1.0", "4.0.0"].map(asking), [Accepted::Unsupported; 2]);
    assert_eq!([asking("3.2"), negotiate(""), negotiate("text/plain;version=3.2.0")], [Accepted::Unstated; 3]);
    let other = "application/vnd.coreos.ignition+json;version=3.1.0";
    assert_eq!(asking(&format!("3.4.0;q=0.5, {other}")), Accepted::Spec(Spec::V3_1));
    assert_eq!(asking(&format!("3.4.0, {other}")), Accepted::Spec(Spec::V3_4));
}

#[test]
fn each_field_is_served_from_its_first_spec_and_refused_by_name_below_it() {
    let tang = json!({"tang": [{"url": "http://t.test", "thumbprint": "t", "advertisement": "{}"}]});
    let sha256 = json!({"hash": format!("sha256-{}", "0".repeat(64))});
    let filesystem = |field: &str, value: Value| {
        storage("filesystems", json!([with(json!({"device": "/dev/a", "format": "xfs"}), &[field], value)]))
    };
    let cases = [
        (Spec::V3_0, "sizeMiB", partition("sizeMiB", 0)),
        (Spec::V3_0, "wipePartitionEntry", partition("wipePartitionEntry", true)),
        (Spec::V3_0, "shouldExist", partition("shouldExist", false)),
        (Spec::V3_0, "file /a", storage("files", json!([{"path": "/a", "overwrite": false, "mode": 384}]))),
        (
            Spec::V3_1,
            "httpHeaders",
            contents(json!({"source": "http://a.test", "httpHeaders": [{"name": "A", "value": "1"}]})),
        ),
        (Spec::V3_1, "hash", contents(json!({"source": "http://a.test", "verification": sha256}))),
        (Spec::V3_1, "noProxy", json!({"ignition": {"proxy": {"noProxy": ["a"]}}})),
        (
            Spec::V3_1,
            "compression",
            json!({"ignition": {"config": {"merge": [{"source": "http://a.test", "compression": "gzip"}]}}}),
        ),
        (Spec::V3_1, "mountOptions", filesystem("mountOptions", json!(["ro"]))),
        (Spec::V3_2, "source", contents(json!({"source": "gs://a/b"}))),
        (Spec::V3_2, "resize", partition("resize", true)),
        (Spec::V3_2, "LUKS volume v", luks("label", json!("l"))),
        (Spec::V3_2, "shouldExist", json!({"passwd": {"users": [{"name": "a", "shouldExist": false}]}})),
        (Spec::V3_3, "shouldNotExist", json!({"kernelArguments": {"shouldNotExist": ["a"]}})),
        (Spec::V3_3, "format", filesystem("format", json!("none"))),
        (Spec::V3_4, "source", contents(json!({"source": "arn:aws:s3:::a/b"}))),
        (Spec::V3_4, "discard", luks("discard", json!(true))),
        (Spec::V3_4, "openOptions", luks("openOptions", json!(["-a"]))),
        (Spec::V3_4, "advertisement", luks("clevis", tang)),
        (Spec::V3_5, "cex.enabled", luks("cex", json!({"enabled": true}))),
        (Spec::V3_6, "pin", luks("clevis", json!({"custom": {"pin": "new", "config": "{}"}}))),
        (Spec::V3_6, "mode", storage("directories", json!([{"path": "/a", "mode": 0o1777}]))),
    ];
    for (first, field, config) in cases {
        let host = plain_host(&[worker("setter", "3.6.0", config), worker("zz-bystander", "3.2.0", json!({}))]);
        assert_eq!(host.specs().next(), Some(first), "{field}");
        for spec in Spec::ALL {
            if spec < first {
                let lowest = format!("lowest spec that can is {first}");
                assert_says(host.at(spec).unwrap_err(), &[field, "MachineConfig setter", &lowest]);
            } else {
                assert_eq!(check_ignition(&body(&host, spec)).findings, [], "{field} at {spec}");
            }
        }
    }
}

#[test]
fn a_newer_field_at_its_default_is_left_out_rather_than_refused() {
    let config = with(partition("resize", false), &["passwd", "users"], json!([{"name": "a", "shouldExist": true}]));
    let served = body(&plain_host(&[worker("a", "3.2.0", config)]), Spec::V3_1);
    assert_eq!(served["passwd"]["users"], json!([{"name": "a"}]));
    assert_eq!(served["storage"]["disks"][0]["partitions"], json!([{"number": 1}]));
}

#[test]
fn a_refusal_blames_who_set_the_field_and_not_who_last_touched_the_entry() {
    let host = plain_host(&[
        worker("a", "3.4.0", luks("discard", json!(true))),
        worker("b", "3.2.0", luks("label", json!("l"))),
    ]);
    assert_says(host.at(Spec::V3_1).unwrap_err(), &["LUKS volume v: discard, set by MachineConfig a;", "3.4.0"]);
}

#[test]
fn special_bits_that_an_older_spec_ignored_do_not_come_alive_in_3_6() {
    let host = plain_host(&[worker("a", "3.2.0", storage("directories", json!([{"path": "/a", "mode": 0o1777}])))]);
    let mode = |spec| body(&host, spec)["storage"]["directories"][0]["mode"].clone();
    assert_eq!([mode(Spec::V3_5), mode(Spec::V3_6)], [0o1777, 0o777]);
    assert_eq!(host.native_spec(), Spec::V3_5);
}
