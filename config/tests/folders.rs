//! `common/`, `pools/` and `hosts/`, and the other files of a directory.

use mcs_config::*;
use serde_json::{Value, json};

use crate::samples::*;

fn motd_of(text: &str) -> String {
    fcos(&format!("storage:\n  files:\n  - path: /etc/motd\n    contents: {{inline: {text}}}"))
}

fn text_at(rendered: &Rendered, path: &str) -> String {
    String::from_utf8(Comparable::from_rendered(rendered).file_contents(path).unwrap()).unwrap()
}

#[track_caller]
fn pool_of(files: &[(&str, &str)], pool: &str) -> Rendered {
    Files(files).renders().pools.remove(pool).unwrap().unwrap_or_else(|errors| panic!("{}", said(&errors)))
}

fn held(renders: &Renders) -> Vec<&str> {
    let pools = renders.pools.iter().filter(|(_, render)| render.is_err()).map(|(name, _)| name.as_str());
    pools.chain(renders.overlays.iter().filter(|(_, render)| render.is_err()).map(|(name, _)| name.as_str())).collect()
}

#[test]
fn the_order_is_common_then_the_pool_then_the_host_and_within_each_by_name() {
    let ign = json!({"ignition": {"version": "3.0.0"}, "storage": {"files": [file("/etc/motd", "ign")]}}).to_string();
    let files = [
        ("common/99-last.bu", &*motd_of("common")),
        ("pools/worker/00-first.yaml", &motd_of("yaml")),
        ("pools/worker/70.ign", &ign),
        ("role.yaml", &to_yaml(&files("50-manifest", &[file("/etc/motd", "manifest")]))),
        ("hosts/node-1/00.bu", &motd_of("host")),
    ];
    let renders = Files(&files).renders();
    assert_eq!(said(&renders.findings), "");
    let host = renders.overlays["node-1"]
        .as_ref()
        .unwrap()
        .rendered()
        .unwrap()
        .over(renders.pools["worker"].as_ref().unwrap());
    let expected = "file /etc/motd: hosts/node-1/00.bu:5 (overrides common/99-last.bu:5, pools/worker/00-first.yaml:5, 50-manifest, pools/worker/70.ign:1)";
    assert_eq!(
        (explain(&host).entries[0].to_string().as_str(), text_at(&host, "/etc/motd").as_str()),
        (expected, "host")
    );
}

#[test]
fn common_is_for_pools_with_a_folder_and_a_pool_object_adds_to_its_folder() {
    let mut infra = pool("infra");
    infra["spec"]["machineConfigSelector"] = json!({"matchLabels": {ROLE_LABEL: "extra"}});
    let objects = [infra, pool("plain"), of_role("extra", "x", json!({})), of_role("plain", "p", json!({}))];
    let manifests = Vec::from_iter(objects.iter().map(to_yaml)).join("---\n");
    let files = [("common/a.bu", &*fcos("")), ("pools/infra/b.bu", &fcos("")), ("all.yaml", &manifests)];
    assert_eq!(explain(&pool_of(&files, "infra")).sources, ["common/a.bu", "pools/infra/b.bu", "x"]);
    assert_eq!(explain(&pool_of(&files, "plain")).sources, ["p"]);
}

#[test]
fn a_later_file_can_append_to_compressed_contents_or_to_a_file_of_the_image() {
    let first =
        json!({"ignition": {"version": "3.2.0"}, "storage": {"files": [gzipped_file("/etc/a", "one")]}}).to_string();
    let second =
        fcos("storage: {files: [{path: /etc/a, append: [{inline: two}]}, {path: /etc/hosts, append: [{inline: x}]}]}");
    let rendered = pool_of(&[("common/a.ign", &first), ("pools/worker/b.bu", &second)], "worker");
    assert_eq!(text_at(&rendered, "/etc/a"), "onetwo");
    assert_eq!(rendered.object()["spec"]["config"]["storage"]["files"][1].get("overwrite"), None);
}

#[test]
fn a_tang_advertisement_survives_in_fcos_1_5() {
    let body = "variant: fcos\nversion: 1.5.0\nboot_device: {luks: {tang: [{url: 'http://a', thumbprint: b, advertisement: '{}'}]}}";
    let rendered = pool_of(&[("pools/worker/a.bu", body)], "worker");
    assert_eq!(rendered.object()["spec"]["config"]["storage"]["luks"][0]["clevis"]["tang"][0]["advertisement"], "{}");
}

#[test]
fn a_mistake_holds_only_what_its_file_is_for() {
    let typo = fcos("passwd:\n  users:\n  - name: core\n    ssh_authorised_keys: [a]");
    let json_typo =
        r#"{"ignition": {"version": "3.2.0"}, "passwd": {"users": [{"name": "core", "sshAuthorisedKeys": []}]}}"#;
    for (path, text, expected) in [
        ("pools/a/x.bu", &*typo, &["a"][..]),
        ("pools/a/x.ign", json_typo, &["a"]),
        ("pools/a/x.bu", "variant: fcos\n\tbroken", &["a"]),
        ("pools/a/x.yaml", "storage: {files: []}", &["a"]),
        ("pools/a/x.bu", &fcos("---\nstorage: {}"), &["a"]),
        ("common/x.bu", &typo, &["a", "b"]),
        ("hosts/h/x.bu", &typo, &["h"]),
        ("elsewhere/x.bu", &typo, &[]),
        ("pools/a/x.bu", "variant: openshift\n\tbroken", &["a", "b"]),
        ("x.bu", "variant: opensh", &["a", "b"]),
    ] {
        let renders = Files(&[("pools/a/ok.bu", &fcos("")), ("pools/b/ok.bu", &fcos("")), (path, text)]).renders();
        assert_eq!(held(&renders), expected, "{path}: {text}");
        assert!(renders.findings.iter().any(|finding| finding.is_error() && finding.file == path), "{path}: {text}");
    }
    let expected = "pools/a/x.bu:6: error: user core: the unknown key \"ssh_authorised_keys\" would be ignored; did you mean ssh_authorized_keys? [unknown-key]\n";
    assert_eq!(said(&Files(&[("pools/a/x.bu", &typo)]).check().findings), expected);
}

#[test]
fn a_mistake_that_shows_only_after_the_merge_names_the_line_and_field_as_written() {
    let hash = format!("sha256-{}", "0".repeat(64));
    let common = fcos(&format!(
        "storage:\n  files:\n  - path: /etc/a\n    contents:\n      source: https://example.test/a\n      verification: {{hash: {hash}}}"
    ));
    let pool = fcos(
        "storage:\n  files:\n  - path: /etc/a\n    contents:\n      inline: a\n  - path: /etc/b\n    contents:\n      local: script",
    );
    let report = Files(&[("common/a.bu", &common), ("pools/p/b.bu", &pool), ("script", "#!/bin/sh\r\n")]).check();
    let expected = [
        "common/a.bu:8: error: file /etc/a: contents.verification.hash",
        "(once merged with pools/p/b.bu)",
        "pools/p/b.bu:10: warning: file /etc/b: contents.local: the script",
    ];
    assert_says(said(&report.findings), &expected);
}

#[test]
fn what_no_pool_or_host_takes_is_reported() {
    let plain = fcos("");
    for path in ["a.bu", "pool/worker/a.bu", "pools/a.bu", "pools/worker/deeper/a.bu", "pools/Worker/a.bu"] {
        let findings = Files(&[("pools/worker/ok.bu", &plain), (path, &plain)]).check().findings;
        assert_says(said(&findings), &[path, "it is not served"]);
    }
    assert_says(said(&Files(&[("common/a.bu", &plain)]).check().findings), &["not served, as no pool has a folder"]);
}

#[test]
fn butane_and_what_was_generated_from_it_count_once_unless_they_differ() {
    let header =
        format!("variant: openshift\nversion: 4.16.0\nmetadata: {{name: 50-a, labels: {{{ROLE_LABEL}: worker}}}}\n");
    let source = |text: &str| {
        format!("{header}storage: {{files: [{{path: /etc/a, contents: {{inline: {}}}}}]}}", text.repeat(300))
    };
    let generated = |text: &str| translate("", text.as_bytes(), &mut NoFiles).output.unwrap();
    let (yaml, pool) = (to_yaml(&generated(&source("a"))), to_yaml(&pool("worker")));
    let both = pool_of(&[("src/a.bu", &source("a")), ("a.yaml", &yaml), ("pool.yaml", &pool)], "worker");
    assert_eq!(both.name(), pool_of(&[("a.yaml", &yaml), ("pool.yaml", &pool)], "worker").name());
    assert_eq!(explain(&both).entries[0].winner.as_deref(), Some("src/a.bu:4"));
    let stale = Files(&[("src/a.bu", &source("b")), ("out/a.yaml", &yaml), ("pool.yaml", &pool)]).check();
    assert_says(said(&stale.findings), &["src/a.bu:3: error: it differs from out/a.yaml"]);

    let ign = generated(&motd_of("old")).to_string();
    assert_eq!(pool_of(&[("pools/p/a.bu", &motd_of("old")), ("pools/p/a.ign", &ign)], "p").sources().len(), 1);
    assert_eq!(held(&Files(&[("pools/p/a.bu", &motd_of("new")), ("pools/p/a.ign", &ign)]).renders()), ["p"]);
}

#[test]
fn a_comment_accepts_a_finding_in_the_block_that_it_heads() {
    let ids = |text: &str| {
        Vec::from_iter(
            Files(&[("pools/p/a.bu", text)])
                .check()
                .findings
                .iter()
                .map(|it| format!("{}:{}", it.id, it.line.unwrap())),
        )
    };
    let accept = "# machine-config-server: accept read-only-path, unknown-key as the image is our own";
    let two = |first: &str, second: &str| {
        fcos(&format!("storage:\n  files: {first}\n  - path: /usr/a {second}\n  - path: /usr/b"))
    };
    assert_eq!(ids(&two("", "")), ["read-only-path:5", "read-only-path:6"]);
    assert_eq!(ids(&two("", accept)), ["read-only-path:6"]);
    assert_eq!(ids(&two(&format!("\n  {accept}"), "")), ["read-only-path:7"]);
    assert_eq!(ids(&two(accept, "")), [""; 0]);
    assert_eq!(ids(&format!("{accept}\n{}colour: red", two("", ""))), [""; 0]);
    assert_eq!(ids(&two("# machine-config-server: accept readonly-path", ""))[0], "unknown-comment:4");
    assert_eq!(
        ids(&format!("# machine-config-server: accept invalid\n{}", fcos("storage: {files: [{path: a}]}"))),
        ["invalid:4"]
    );
}

#[test]
fn the_plain_objects_render_to_the_directorys_names() {
    let bootstrap = to_yaml(&of_role("bootstrap", "left-out", json!({})));
    let files = [
        ("common/z.bu", &*motd_of("common")),
        ("pools/a/b.bu", &motd_of("a")),
        ("hosts/h/c.bu", &motd_of("h")),
        ("b.yaml", &bootstrap),
    ];
    let (directory, renders) = (Files(&files).snapshot(), Files(&files).renders());
    let mut objects = cluster_objects(&directory, &renders);
    mark_as_set(&mut objects);
    assert_eq!(
        Value::from_iter(objects.iter().map(|it| it["kind"].clone())),
        json!(["MachineConfigPool", "MachineConfig", "MachineConfig", "MachineConfig"])
    );
    let again = render(&snapshot(&objects), Purpose::Serve);
    let names = |it: &Renders| {
        [
            it.pools["a"].as_ref().unwrap().name().to_owned(),
            it.overlays["h"].as_ref().unwrap().rendered().unwrap().name().to_owned(),
        ]
    };
    assert_eq!((names(&again), said(&again.findings)), (names(&renders), String::new()));
}
