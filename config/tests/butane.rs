//! Translating one Butane file.

use mcs_config::*;
use serde_json::{Value, json};

use crate::samples::*;

const FILES: Files = Files(&[
    ("keys", "\u{feff}one\r\n\r\ntwo\r\n"),
    ("unit", "[Service]\n"),
    ("tree/run", "#!/bin/sh\n"),
    ("tree/data", "data"),
    ("tree/link", "->data"),
]);

fn in_spec(spec: &str, body: &str) -> Translation {
    let (variant, version) = spec.split_once(' ').unwrap();
    let metadata = if variant == "openshift" {
        format!("metadata: {{name: a, labels: {{{ROLE_LABEL}: worker}}}}")
    } else {
        String::new()
    };
    translate("a.bu", format!("variant: {variant}\nversion: {version}.0\n{body}\n{metadata}").as_bytes(), &mut {
        FILES
    })
}

#[track_caller]
fn output(spec: &str, body: &str) -> Value {
    let translation = in_spec(spec, body);
    translation.output.unwrap_or_else(|| panic!("{}", said(&translation.findings)))
}

#[track_caller]
fn refused(spec: &str, body: &str, phrases: &[&str]) {
    let translation = in_spec(spec, body);
    assert_eq!(translation.output, None, "{body}");
    assert_says(said(&translation.findings), phrases);
}

fn contents(config: &Value, path: &str) -> String {
    let config = Comparable::from_ignition("", config.to_string().as_bytes()).unwrap();
    String::from_utf8(config.file_contents(path).unwrap()).unwrap()
}

#[test]
fn each_of_the_25_specs_gives_its_ignition_spec() {
    let fcos = ["3.0", "3.1", "3.2", "3.2", "3.3", "3.4", "3.5", "3.6"]
        .into_iter()
        .zip(0..)
        .map(|(to, it)| (format!("fcos 1.{it}"), to));
    let flatcar = [("flatcar 1.0".to_owned(), "3.3"), ("flatcar 1.1".to_owned(), "3.4")];
    let openshift = (8..=22)
        .map(|it| (format!("openshift 4.{it}"), ["3.2", "3.4", "3.5"][usize::from(it > 13) + usize::from(it > 18)]));
    for (spec, ignition) in fcos.chain(flatcar).chain(openshift) {
        let output = output(&spec, "");
        let config = if spec.starts_with("openshift") { &output["spec"]["config"] } else { &output };
        assert_eq!(*config, json!({"ignition": {"version": format!("{ignition}.0")}}), "{spec}");
    }
    refused("fcos 1.8", "", &["a.bu:2: error: version", "1.0.0 to 1.7.0"]);
    refused("fedora 1.0", "", &["a.bu:1: error: variant"]);
}

#[test]
fn a_scalar_takes_the_type_of_its_field() {
    let config = output(
        "fcos 1.6",
        "storage: {files: [~, {path: /a, mode: 010, overwrite: 'yes', contents: {inline: 1.10}, user: {name: 010}}]}",
    );
    let file = &config["storage"]["files"][0];
    assert_eq!([&file["mode"], &file["overwrite"], &file["user"]["name"]], [&json!(8), &json!(true), &json!("010")]);
    assert_eq!(contents(&config, "/a"), "1.10");
    refused("fcos 1.6", "storage: {files: [{path: /a, mode: '0644'}]}", &["file /a: mode", "without quotes"]);
    refused("fcos 1.6", "systemd: {units: [{name: a.service, enabled: 'true'}]}", &["true or false"]);
    refused("fcos 1.6", "passwd: {}\npasswd: {}", &["a.bu:4: error: the key \"passwd\" is repeated"]);
}

#[test]
fn a_mappings_own_keys_win_over_a_merge_key() {
    let config = output("fcos 1.6", "storage:\n  files:\n  - &a {path: /a, mode: 0600}\n  - {path: /b, <<: *a}");
    assert_eq!(config["storage"]["files"][1], json!({"path": "/b", "mode": 0o600}));
}

#[test]
fn an_unknown_or_newer_key_is_dropped_with_a_warning_that_says_what_to_write() {
    let translation = in_spec(
        "fcos 1.4",
        "passwd:\n  users:\n  - name: core\n    ssh_authorised_keys: [a]\n    ssh_authorized_keys_local: [keys]",
    );
    assert_eq!(translation.output.unwrap()["passwd"]["users"], json!([{"name": "core"}]));
    let expected =
        ["a.bu:6: warning: user core", "did you mean ssh_authorized_keys?", "a.bu:7: warning", "needs version 1.5.0"];
    assert_says(said(&translation.findings), &expected);
    assert_says(said(&in_spec("flatcar 1.1", "boot_device: {}").findings), &["the variant flatcar does not have it"]);
}

#[test]
fn local_files_become_contents_units_and_keys() {
    let config = output(
        "fcos 1.6",
        "passwd: {users: [{name: core, ssh_authorized_keys: [zero], ssh_authorized_keys_local: [keys]}]}
systemd: {units: [{name: a.service, contents_local: unit, dropins: [{name: b.conf, contents_local: /tree/../unit}]}]}
storage: {files: [{path: /a, contents: {local: tree/data}, append: [{inline: more}]}]}",
    );
    assert_eq!(config["passwd"]["users"][0]["sshAuthorizedKeys"], json!(["zero", "one", "two"]));
    let unit = &config["systemd"]["units"][0];
    assert_eq!([&unit["contents"], &unit["dropins"][0]["contents"]], ["[Service]\n"; 2]);
    assert_eq!(contents(&config, "/a"), "datamore");
    refused(
        "fcos 1.6",
        "storage: {files: [{path: /a, contents: {local: tree/../../unit}}]}",
        &["contents.local", "outside the files"],
    );
    refused("fcos 1.6", "storage: {files: [{path: /a, contents: {local: unit, inline: a}}]}", &["only one of"]);
}

#[test]
fn long_contents_are_compressed_where_the_spec_allows() {
    let body = format!("storage: {{files: [{{path: /a, contents: {{inline: {}}}}}]}}", "a".repeat(500));
    let config = output("fcos 1.6", &body);
    assert_eq!(
        (&config["storage"]["files"][0]["contents"]["compression"], contents(&config, "/a").len()),
        (&json!("gzip"), 500)
    );
    assert_eq!(output("openshift 4.9", &body)["spec"]["config"]["storage"]["files"][0]["contents"]["compression"], "");
}

#[test]
fn a_tree_fills_in_listed_entries_and_adds_the_rest() {
    let config = output(
        "fcos 1.7",
        "storage: {files: [{path: /opt/data, mode: 0600}], trees: [{local: tree, path: /opt, user: {id: 7}}]}",
    );
    let summary = |list: &str| {
        Value::from_iter(
            config["storage"][list]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| json!([it["path"], it["mode"], it["user"]["id"]])),
        )
    };
    assert_eq!(summary("files"), json!([["/opt/data", 0o600, null], ["/opt/run", 0o755, 7]]));
    assert_eq!(summary("directories"), json!([["/opt", 0o755, 7]]));
    assert_eq!(
        (&config["storage"]["links"][0]["target"], contents(&config, "/opt/data")),
        (&json!("data"), "data".into())
    );
    refused(
        "fcos 1.6",
        "storage: {files: [{path: /data, contents: {inline: a}}], trees: [{local: tree}]}",
        &["trees[0]", "/data"],
    );
    refused(
        "openshift 4.22",
        "storage:\n  trees:\n  - local: tree",
        &["a.bu:5: error: storage.trees[0]: link /link", "does not support links"],
    );
}

#[test]
fn local_files_past_the_limit_are_refused() {
    let big = "a".repeat(40 << 20);
    let body = fcos("storage: {files: [{path: /a, contents: {local: big}}, {path: /b, contents: {local: big}}]}");
    assert_says(said(&Files(&[("big", &big), ("a.bu", &body)]).check().findings), &["file /b", "limit of 64 MiB"]);
}

#[test]
fn a_mount_unit_is_named_for_its_path_waits_for_tang_and_gives_way_to_the_users() {
    let config = output(
        "fcos 1.6",
        "storage:
  luks: [{name: data, device: /dev/vdb, clevis: {tang: [{url: 'http://tang', thumbprint: a}]}}]
  filesystems:
  - {device: /dev/mapper/data, format: xfs, path: /var/my-data, mount_options: [noatime], with_mount_unit: true}
  - {device: /dev/vdc, format: swap, with_mount_unit: true}
systemd: {units: [{name: dev-vdc.swap, enabled: false}]}",
    );
    let [mount, swap] = [0, 1].map(|index| &config["systemd"]["units"][index]);
    assert_eq!(
        [&mount["name"], &mount["enabled"], &swap["enabled"]],
        [&json!("var-my\\x2ddata.mount"), &json!(true), &json!(false)]
    );
    assert_says(
        mount["contents"].as_str().unwrap(),
        &["Where=/var/my-data\n", "Options=noatime,_netdev\n", "RequiredBy=remote-fs.target"],
    );
    assert_says(swap["contents"].as_str().unwrap(), &["[Swap]\nWhat=/dev/vdc\n"]);
    refused(
        "fcos 1.6",
        "storage: {filesystems: [{device: /dev/a, format: xfs, path: /data, with_mount_unit: true}]}",
        &["/etc or /var"],
    );
}

#[test]
fn a_boot_device_is_mirrored_and_encrypted_beneath_the_users_own_entries() {
    let body = "boot_device: {layout: x86_64, mirror: {devices: [/dev/a, /dev/b]}, luks: {tpm2: true}}
storage: {disks: [{device: /dev/b, partitions: [{label: root-2, size_mib: 9000}]}]}";
    let storage = &output("fcos 1.6", body)["storage"];
    let partitions = storage["disks"][1]["partitions"].as_array().unwrap().iter();
    let sizes = Value::from_iter(partitions.map(|partition| json!([partition["label"], partition["sizeMiB"]])));
    assert_eq!(sizes, json!([["bios-2", 1], ["esp-2", 127], ["boot-2", 384], ["root-2", 9000]]));
    assert_eq!(
        [&storage["luks"][0]["device"], &storage["filesystems"][3]["device"]],
        ["/dev/md/md-root", "/dev/mapper/root"]
    );
    refused("fcos 1.7", "boot_device: {mirror: {devices: [/dev/a, /dev/b]}}", &["boot_device.layout: it is missing"]);
    refused("fcos 1.6", "boot_device: {layout: s390x-eckd, luks: {tpm2: true, device: /dev/sda}}", &["/dev/dasda"]);
}

#[test]
fn grub_users_are_appended_to_the_boot_partition() {
    let config = output("fcos 1.5", "grub: {users: [{name: a, password_hash: x}, {name: b, password_hash: y}]}");
    assert_says(
        contents(&config, "/boot/grub2/user.cfg"),
        &["set superusers=\"a b\"\npassword_pbkdf2 a x\npassword_pbkdf2 b y\n"],
    );
    assert_eq!(config["storage"]["filesystems"][0]["path"], "/boot");
}

#[test]
fn the_openshift_variant_gives_a_machine_config_of_what_the_daemon_can_apply() {
    let body = "openshift: {fips: true, kernel_arguments: [a]}\nboot_device: {luks: {tpm2: true}}";
    let [old, new] = ["openshift 4.19", "openshift 4.20"].map(|spec| output(spec, body));
    assert_eq!(
        [&old["kind"], &old["metadata"]["name"], &old["spec"]["kernelArguments"][0]],
        ["MachineConfig", "a", "a"]
    );
    let options = [&old, &new].map(|it| it["spec"]["config"]["storage"]["luks"][0]["options"].clone());
    assert_eq!(options, [json!(["--cipher", "aes-cbc-essiv:sha256"]), Value::Null]);
    refused("openshift 4.12", "passwd: {users: [{name: core, password_hash: a}]}", &["user core: password_hash"]);
    refused("openshift 4.22", "grub: {users: [{name: a, password_hash: x}]}", &["grub.users", "appending"]);
    refused("flatcar 1.1", "storage: {luks: [{name: a, device: /dev/a, clevis: {tpm2: true}}]}", &["clevis"]);
}

#[test]
fn ignitions_rules_are_reported_in_butanes_words() {
    let body =
        "storage:\n  disks:\n  - device: /dev/a\n    partitions:\n    - {number: 1, should_exist: false, size_mib: 1}";
    refused("fcos 1.6", body, &["a.bu:7: error: disk /dev/a", "with should_exist false"]);
    refused("fcos 1.3", "storage: {filesystems: [{device: /dev/a, format: none}]}", &["none needs version 1.4.0"]);
}
