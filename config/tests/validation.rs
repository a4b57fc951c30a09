//! Ignition's own rules, on plain Ignition files.

use mcs_config::*;
use serde_json::{Value, json};

use crate::samples::*;

fn one(list: &str, entry: Value) -> Value {
    storage(list, json!([entry]))
}

fn source(url: &str) -> Value {
    one("files", json!({"path": "/a", "contents": {"source": url}}))
}

fn remote(field: &str, value: Value) -> Value {
    one("files", json!({"path": "/a", "contents": {"source": "https://a.test", field: value}}))
}

fn partitions(partitions: Value) -> Value {
    one("disks", json!({"device": "/dev/a", "partitions": partitions}))
}

fn luks(fields: Value) -> Value {
    one("luks", with(with(fields, &["name"], "v"), &["device"], "/dev/a"))
}

fn unit(unit: Value) -> Value {
    json!({"systemd": {"units": [unit]}})
}

fn unit_text(contents: &str) -> Value {
    unit(json!({"name": "a.service", "contents": contents}))
}

fn findings(version: &str, config: &Value) -> String {
    said(&check_ignition(&ignition(version, config.clone())).findings)
}

#[track_caller]
fn assert_each(severity: &str, cases: &[(Value, &str)]) {
    for (config, cause) in cases {
        let said = findings("3.5.0", config);
        assert!(said.lines().all(|line| line.starts_with(&format!("config.ign:1: {severity}"))), "{said}");
        assert_says(said, &[cause]);
    }
}

#[test]
fn bad_files_directories_and_links_are_errors() {
    let link = json!([{"path": "/l", "target": "/d", "hard": true}]);
    assert_each(
        "error",
        &[
            (one("files", json!({})), "storage.files[0].path: it is missing"),
            (one("files", json!({"path": "a"})), "absolute"),
            (one("directories", json!({"path": "/a/"})), "simplest form"),
            (one("files", json!({"path": "/a", "mode": -1})), "from 0 to 07777"),
            (one("files", json!({"path": "/a", "mode": 420.0})), "whole number"),
            (one("files", json!({"path": "/a", "overwrite": true})), "no contents.source"),
            (one("files", json!({"path": "/a", "group": {"id": 0, "name": "root"}})), "both an id and a name"),
            (json!({"storage": {"links": link, "files": [{"path": "/l"}]}}), "duplicate"),
            (json!({"storage": {"links": link, "files": [{"path": "/l/a"}]}}), "beneath the link /l"),
            (json!({"storage": {"links": link, "directories": [{"path": "/d"}]}}), "hard link"),
            (json!({"storage": {"files": {"path": "/a"}}}), "must be a list"),
        ],
    );
}

#[test]
fn bad_sources_hashes_and_headers_are_errors() {
    assert_each(
        "error",
        &[
            (source("ftp://a.test"), "must be a data"),
            (source("http://a b/"), "not a valid URL"),
            (source("http://a.test:port/"), "not a valid URL"),
            (source("http://a.test/%zz"), "not a valid URL"),
            (source("data:;base64,aGk=\n"), "line break"),
            (source("data:;base64,aGk"), "base64"),
            (source("data:,a b"), "percent-encoded"),
            (source("data:,100%"), "%25"),
            (source("data:plain,a"), "media type"),
            (source("s3://a/b?versionId="), "versionId"),
            (source("arn:aws:s3:::accesspoint/a"), "ARN"),
            (remote("compression", json!("xz")), "gzip"),
            (remote("verification", json!({"hash": "md5-0"})), "sha512-"),
            (remote("verification", json!({"hash": "sha256-0"})), "64 hex digits"),
            (remote("httpHeaders", json!([{"name": "A", "value": ""}])), "cannot be empty"),
            (remote("httpHeaders", json!([{"value": "1"}])), "needs a name"),
            (
                json!({"ignition": {"config": {"replace": {"source": "data:,", "httpHeaders": [{"name": "A"}]}}}}),
                "http or https source",
            ),
            (json!({"ignition": {"security": {"tls": {"certificateAuthorities": [{}]}}}}), "needs a source"),
            (json!({"ignition": {"proxy": {"httpProxy": "socks5://a.test"}}}), "http or https"),
        ],
    );
}

#[test]
fn bad_disks_and_volumes_are_errors() {
    let extent = |number, start| json!({"number": number, "startMiB": start, "sizeMiB": 10});
    assert_each(
        "error",
        &[
            (partitions(json!([{}])), "a number or a label"),
            (partitions(json!([{"number": 1}, {"number": 1}])), "duplicate"),
            (partitions(json!([{"number": 1, "label": "a"}, {"label": "a"}])), "another partition"),
            (partitions(json!([extent(1, 10), extent(2, 1)])), "overlaps"),
            (partitions(json!([{"label": "a:b"}])), "colon"),
            (partitions(json!([{"number": 1, "typeGuid": "8300"}])), "GUID"),
            (partitions(json!([{"label": "a", "shouldExist": false}])), "only a number"),
            (one("raid", json!({"name": "a", "level": "raid0", "spares": 1, "devices": ["/dev/a"]})), "spares"),
            (one("raid", json!({"name": "a", "level": "raid7"})), "at least one"),
            (one("filesystems", json!({"device": "/dev/a", "path": "/var"})), "path needs it"),
            (one("filesystems", json!({"device": "/dev/a", "format": "xfs", "label": "thirteen-long"})), "12 bytes"),
            (luks(json!({"clevis": {"tpm2": true, "custom": {"pin": "sss", "config": "{}"}}})), "cannot be combined"),
            (luks(json!({"clevis": {"custom": {"pin": "sss"}}})), "config: it is missing"),
            (luks(json!({"clevis": {"tang": [{"url": "http://t.test"}]}})), "thumbprint"),
            (luks(json!({"cex": {"enabled": true}, "keyFile": {"source": "data:,k"}})), "keyFile"),
        ],
    );
}

#[test]
fn bad_units_are_errors() {
    assert_each(
        "error",
        &[
            (unit(json!({"name": "a"})), "unit type"),
            (unit(json!({"name": "a.service", "dropins": [{"name": "b"}]})), ".conf"),
            (unit_text("[Unit"), "no ] closes"),
            (unit_text("[Unit] x\n"), "after a section name"),
            (unit_text("[Unit]\nA=1\nstray\n"), "line 3 of the unit is not KEY=VALUE"),
            (unit_text(&format!("[Unit]\nA={}\n", "x".repeat(2048))), "2048"),
            (
                with(unit_text("#"), &["storage", "files"], json!([{"path": "/etc/systemd/system/a.service"}])),
                "unit a.service",
            ),
        ],
    );
}

#[test]
fn what_ignition_only_doubts_is_a_warning() {
    let whole_disk = json!([{"device": "/dev/a", "format": "xfs"}]);
    assert_each(
        "warning",
        &[
            (unit(json!({"name": "a.service", "enabled": true, "contents": "[Unit]\nA=1\n"})), "[Install]"),
            (one("links", json!({"path": "/a", "target": "/b", "hard": true, "user": {"id": 0}})), "hard link"),
            (one("files", json!({"path": "/a", "mode": 0o4755})), "before spec 3.6.0"),
            (one("files", json!({"Path": "/a"})), "read as path"),
            (json!({"ignition": {"proxy": {"httpsProxy": "http://a.test"}}}), "without TLS"),
            (with(partitions(json!([{"number": 1}])), &["storage", "filesystems"], whole_disk), "whole disk"),
        ],
    );
}

#[test]
fn unusual_but_valid_input_has_no_findings() {
    for config in [
        source("HTTPS://u:p@[fe80::1%25eth0]:8443/a b?%zz"),
        source("data:text/plain;charset=\"a,b\";base64,aGl="),
        unit_text("stray\n[Unit]\n; note \\\nmore\nA=1 \\\n  2\n"),
        json!({"storage": {"files": null, "links": [{"path": "/a", "target": "b"}], "directories": [{"path": "/ab"}]}}),
    ] {
        assert_eq!(findings("3.5.0", &config), "");
    }
}

#[test]
fn a_rule_applies_only_from_the_spec_that_has_it() {
    let cases = [
        (remote("verification", json!({"hash": format!("sha256-{}", "0".repeat(64))})), "3.0.0", "3.1.0"),
        (source("gs://a/b"), "3.1.0", "3.2.0"),
        (one("filesystems", json!({"device": "/dev/a", "format": "none"})), "3.2.0", "3.3.0"),
        (source("arn:aws:s3:::a/b"), "3.3.0", "3.4.0"),
        (luks(json!({"clevis": {"custom": {"pin": "new", "config": "{}"}}})), "3.5.0", "3.6.0"),
        (json!({"ignition": {"config": {"merge": [{}]}}}), "3.1.0", "3.0.0"),
        (one("links", json!({"path": "/a"})), "3.3.0", "3.2.0"),
    ];
    for (config, refused_in, accepted_in) in cases {
        assert_says(findings(refused_in, &config), &["error"]);
        assert_eq!(findings(accepted_in, &config), "");
    }
}

#[test]
fn only_exact_known_versions_are_read() {
    for version in ["", "3.2", "3.2.1", "3.7.0", "3.6.0-experimental", "2.3.0", "1.0.0"] {
        assert_says(findings(version, &json!({})), &["error: ignition.version"]);
    }
}

#[test]
fn an_ignition_file_must_be_one_json_object() {
    for text in ["", "[]", "ignition: {version: 3.2.0}", "{\"ignition\": {\"version\": \"3.2.0\"},}", "{}{}"] {
        assert!(check(&[("a.ign".into(), text.into())]).has_errors(), "{text}");
    }
}

#[test]
fn a_data_url_decodes_to_the_bytes_it_was_made_from() {
    let bytes: Vec<u8> = (0..=255).collect();
    assert_eq!(decode_data_url(&data_url(&bytes)).unwrap(), bytes);
    assert_eq!(decode_data_url("data:,a+b%20%ff").unwrap(), b"a+b \xff");
}

#[test]
fn long_base64_is_checked_all_through() {
    let has_errors = |data: String| {
        let file = json!({"path": "/etc/a", "contents": {"source": format!("data:;base64,{data}")}});
        check_ignition(&ignition("3.2.0", storage("files", json!([file])))).has_errors()
    };
    for groups in [0, 254, 255, 256, 257, 511] {
        let start = "YWFh".repeat(groups);
        assert_eq!(["YWFh", "YQ=="].map(|end| has_errors(format!("{start}{end}"))), [false; 2], "{groups}");
        assert_eq!(["YQ==YWFh", "Y", "Y_FhYWFh"].map(|end| has_errors(format!("{start}{end}"))), [true; 3], "{groups}");
    }
}
