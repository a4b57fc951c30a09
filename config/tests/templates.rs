//! `*.host.bu`, filled in for each Host.

use mcs_config::*;
use serde_json::{Value, json};

use crate::samples::*;

const TABLE: &str = "name,pool,mac,IP,size,note\n\
    a,worker,52-54-00-AB-CD-01,192.0.2.1,1000,\"x\"\"\n  - path: /etc/evil\n\"\n\
    b,worker,,192.0.2.2,big,{{ ip }}: [\n";

/// Its text starts on line 8.
fn with_text(text: &str) -> String {
    let indented = text.replace('\n', "\n          ");
    fcos(&format!("storage:\n  files:\n    - path: /etc/a\n      contents:\n        inline: |\n          {indented}"))
}

fn fill(template: &str) -> Renders {
    Files(&[("hosts.csv", TABLE), ("pools/worker/a.host.bu", template)]).renders()
}

fn text_of(renders: &Renders, host: &str, path: &str) -> Option<String> {
    let rendered = renders.overlays[host].as_ref().unwrap().rendered().unwrap();
    Comparable::from_rendered(&rendered).file_contents(path).map(|bytes| String::from_utf8(bytes).unwrap())
}

#[test]
fn a_template_sees_the_row_with_filters_and_a_value_stays_text() {
    let renders = fill(&with_text(
        "{{ name | upper }} {{ pool }} {{ mac | default('none') }} {{ ip }} {{ IP | split('.') | last }} {{ macs | length }}",
    ));
    assert_eq!(text_of(&renders, "a", "/etc/a").unwrap(), "A worker 52:54:00:ab:cd:01 192.0.2.1 1 1\n");
    assert_eq!(text_of(&renders, "b", "/etc/a").unwrap(), "B worker none 192.0.2.2 2 0\n");
    assert!(renders.findings.is_empty() && renders.pools["worker"].as_ref().unwrap().sources().is_empty());

    let renders = fill(&with_text("{{ note }}"));
    assert_eq!(text_of(&renders, "a", "/etc/a").unwrap(), "x\"\n  - path: /etc/evil\n\n");
    assert_eq!(
        (text_of(&renders, "a", "/etc/evil"), text_of(&renders, "b", "/etc/a").unwrap()),
        (None, "{{ ip }}: [\n".into())
    );
    let renders = fill(&with_text("note={{ note }}"));
    assert_says(said(&renders.findings), &["\"note\" has a line break", "(for the host a, at hosts.csv:2)"]);
    assert!(renders.overlays["a"].is_err() && renders.overlays["b"].is_ok());
}

#[test]
fn a_filled_string_is_a_number_where_the_field_is_one_and_sugar_uses_it() {
    let disk = "storage:\n  disks: [{device: /dev/sdb, partitions: [{label: '{{ size }}', size_mib: '{{ size }}'}]}]\n  \
                filesystems: [{device: /dev/sdb1, format: xfs, path: '/var/{{ name }}', with_mount_unit: true}]";
    let renders = fill(&fcos(disk));
    let config = renders.overlays["a"].as_ref().unwrap().rendered().unwrap().object()["spec"]["config"].clone();
    assert_eq!(config["storage"]["disks"][0]["partitions"], json!([{"label": "1000", "sizeMiB": 1000}]));
    assert_eq!(config["systemd"]["units"][0]["name"], "var-a.mount");
    assert_says(said(&renders.findings), &["a.host.bu:4: error", "size_mib: it must be a whole number", "the host b"]);
}

#[test]
fn text_is_never_taken_for_a_number_or_a_boolean() {
    let table = "name,pool,size,gpu,ip,MAC Address\na,worker,900,FALSE,#N/A,x\n";
    let fill = |text: &str| Files(&[("hosts.csv", table), ("pools/worker/a.host.bu", &with_text(text))]).renders();
    for (text, saying) in [
        ("{% if size > 1000 %}{% endif %}", "write size | int"),
        ("{% if 900 == size | default(1) %}{% endif %}", "write size | int"),
        ("{{ size * 2 }}", "write size | int"),
        ("{{ gpu == false }}", "write gpu | bool"),
        ("{% if gpu %}{% endif %}", "write gpu | bool"),
        ("{{ 1 if size and gpu | default(false) else 2 }}", "write gpu | bool"),
        ("{{ size | bool }}", "neither true nor false"),
        ("{{ ip }}", "\"ip\" is a spreadsheet's error"),
        ("{{ sise }}", "did you mean `size`?"),
        ("{{ mac }}", "did you mean `mac_address`?"),
    ] {
        assert_says(said(&fill(text).findings), &[saying]);
    }
    let sound = "{{ size | int * 2 }} {{ 'y' if gpu | bool else 'n' }} {{ 'y' if size and 1 < size | length and gpu == 'FALSE' }}";
    assert_eq!(text_of(&fill(sound), "a", "/etc/a").unwrap(), "1800 n y\n");
    let misnamed = Files(&[("pools/worker/a.bu", &with_text("{{ name }}"))]).check();
    assert_says(said(&misnamed.findings), &["a.bu:8: warning", "end the file's name in .host.bu"]);
}

#[test]
fn a_mistake_that_hosts_share_is_reported_once() {
    let pool = fcos("storage: {files: [{path: /etc/x}]}");
    for (template, saying) in [
        (with_text("first\n{{ gateway }}"), "a.host.bu:9: error: `gateway` is undefined"),
        (with_text("{{ 'x' ~ gateway }}"), "`gateway` is undefined"),
        (with_text("{{ gateway | upper }}"), "`gateway` is undefined"),
        (with_text("{{ gateway | tojson }}"), "`gateway` is undefined"),
        (with_text("{{ [name, gateway] | join(',') }}"), "`gateway` is undefined"),
        (with_text("{% if gateway == 'x' %}{% endif %}"), "`gateway` is undefined"),
        (with_text("{{ namespace }}"), "`namespace` is undefined"),
        (fcos("storage: {files: [{path: 'etc/{{ name }}'}]}"), "a.host.bu:3: error: file etc/a: path"),
        (
            fcos("storage: {files: [{path: '/etc/x/{{ name }}'}]}"),
            "it lies beneath /etc/x, a file or link of pool worker",
        ),
        (fcos("storage: {files: [{path: '/usr/{{ name }}'}]}"), "warning: file /usr/a"),
    ] {
        let report =
            Files(&[("hosts.csv", TABLE), ("pools/worker/0.bu", &pool), ("common/a.host.bu", &template)]).check();
        assert_says(said(&report.findings), &[saying, "(for 2 hosts: a, b)"]);
        assert_eq!(report.findings.len(), 1, "{}", said(&report.findings));
    }
    assert_says(
        said(&fill(&with_text("{{ mac }}")).findings),
        &["`mac` is undefined or empty", "(for the host b, at hosts.csv:5)"],
    );
}

#[test]
fn a_broken_template_says_what_to_do_and_holds_its_hosts_but_not_their_pool() {
    let inline = |value: &str| {
        fcos(&format!("storage:\n  files:\n    - path: /etc/a\n      contents:\n        inline: {value}"))
    };
    for (template, saying) in [
        (inline("{{ name }}"), "a.host.bu:7: error: quote the whole value"),
        (inline("{{ name }}.example.test"), "a.host.bu:7: error: quote the whole value"),
        (fcos("passwd:\n  users:\n{% if a %}\n    - name: a\n{% endif %}"), "a statement must lie within one string"),
        (with_text("{{.name}}"), "a.host.bu:8: error: this is Go's syntax"),
        (with_text("{{ name "), "it is not valid Jinja"),
        (with_text("{% include '/etc/passwd' %}"), "a template cannot read files"),
        (fcos("storage: {files: [{path: /etc/a, contents: {local: hosts.csv}}]}"), "a template cannot read files"),
        (with_text("{{ env('HOME') }}"), "unknown function"),
        (fcos("paswd: {}"), "did you mean passwd?"),
        (
            with_text("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"),
            "passes its limit",
        ),
        (with_text("{{ 'x' * 99999999 }}"), "passes its limit"),
        (with_text(&format!("{{% set a = ip %}}{}", "{% set a = a ~ a %}".repeat(40))), "passes its limit"),
        (with_text(&"x".repeat(200_000)), "larger than the limit of 100 KiB"),
    ] {
        let renders = fill(&template);
        assert_says(said(&renders.findings), &[saying]);
        assert!(renders.overlays.values().all(Result::is_err) && renders.pools["worker"].is_ok(), "{saying}");
    }
}

#[test]
fn templates_and_folders_merge_in_order_and_no_other_file_is_filled() {
    let appending = |text: &str| {
        fcos(&format!("storage: {{files: [{{path: /etc/a, append: [{{inline: '{text} {{{{ name }}}};'}}]}}]}}"))
    };
    let canary =
        to_yaml(&with(pool("canary"), &["spec", "machineConfigSelector", "matchLabels", ROLE_LABEL], "worker"));
    let renders = Files(&[
        ("hosts.csv", "name,pool\na,worker\nb,master\nc,canary\n"),
        ("common/z.host.bu", &appending("common")),
        ("pools/worker/y.host.bu", &appending("worker")),
        ("pools/master/y.bu", &fcos("")),
        ("canary.yaml", &canary),
        ("hosts/a/0.bu", &appending("own")),
        ("hosts/a/1.host.bu", &appending("own")),
    ])
    .renders();
    let texts = ["a", "b", "c"].map(|host| text_of(&renders, host, "/etc/a").unwrap());
    assert_eq!(texts, ["common a;worker a;own {{ name }};own a;", "common b;", "common c;worker c;"]);

    let idle = [
        ("pools/worker/y.host.bu", &*appending("")),
        ("hosts/d/0.host.bu", &appending("")),
        ("x.host.bu", &appending("")),
    ];
    assert_says(
        said(&Files(&idle).check().findings),
        &["no Host takes it", "no Host is named d", "x.host.bu: warning: it is not served"],
    );
}

#[test]
fn translated_objects_give_the_same_overlays_and_hosts_wait_for_the_rest_of_the_set() {
    let template = with_text("{{ ip }}");
    let files = Files(&[("hosts.csv", TABLE), ("pools/worker/a.host.bu", &template)]);
    let (source, direct) = (files.snapshot(), files.renders());
    let objects = set_with_hosts(cluster_objects(&source, &direct), &source);
    assert_eq!(
        Vec::from_iter(objects.iter().map(|it| &it["kind"])),
        ["MachineConfigPool", "Host", "Host", "MachineConfig"]
    );
    let names = |renders: &Renders| Vec::from_iter(renders.overlays.values().flatten().map(|it| it.name().to_owned()));
    let of = |objects: &[Value]| names(&render(&snapshot(objects), Purpose::Serve));
    assert_eq!((of(&objects), of(&objects[..3]).len(), names(&direct).len()), (names(&direct), 0, 2));
}

#[test]
fn a_change_to_one_row_renders_that_host_alone() {
    let (template, mut cache) = (with_text("{{ ip }}"), RenderCache::default());
    let [before, after] = [TABLE.to_owned(), TABLE.replace("192.0.2.2", "192.0.2.9").replacen('\n', "\n\n", 1)]
        .map(|table| cache.render(&Files(&[("hosts.csv", &table), ("pools/worker/a.host.bu", &template)]).snapshot()));
    let is_kept = |host: &str| {
        let [old, new] = [&before, &after].map(|renders| renders.overlays[host].as_ref().unwrap().sha256());
        std::ptr::eq(old, new)
    };
    assert_eq!([is_kept("a"), is_kept("b")], [true, false]);
}
