//! `explain` and `diff`.

use mcs_config::*;
use serde_json::{Value, json};

use crate::samples::*;

fn unit(name: &str, unit: Value) -> Value {
    worker(name, "3.2.0", json!({"systemd": {"units": [with(unit, &["name"], "a.service")]}}))
}

fn layered() -> Rendered {
    rendered(&[
        files("10", &[file("/a", "first"), file("/l", "")]),
        files("20", &[gzipped_file("/a", "SECRET\u{1b}\n")]),
        worker("30", "3.2.0", storage("links", json!([{"path": "/l", "target": "/a"}]))),
        unit("40", json!({"contents": "#SECRET\n"})),
        unit("50", json!({"dropins": [{"name": "b.conf", "contents": "#b\n"}]})),
    ])
}

fn differences(before: &[Value], after: &[Value], with_contents: bool) -> String {
    let [before, after] = [before, after].map(|objects| Comparable::from_rendered(&rendered(objects)));
    diff(&before, &after, with_contents).iter().map(|difference| format!("{difference}\n")).collect()
}

#[test]
fn explain_names_the_winner_of_each_entry_and_those_it_overrode() {
    let explanation = explain(&layered());
    assert_eq!(explanation.sources, ["10", "20", "30", "40", "50"]);
    let lines: Vec<_> = explanation.entries.iter().map(ToString::to_string).collect();
    let expected = [
        "file /a: 20 (overrides 10)",
        "link /l: 30 (overrides 10)",
        "unit a.service: 40",
        "drop-in a.service.d/b.conf: 50",
    ];
    assert_eq!(lines, expected);
}

#[test]
fn an_entry_shows_its_contents_only_when_asked() {
    let view = |name, with_contents| explain_entry(&layered(), name, with_contents).unwrap();
    for hidden in [view("/a", false), view("a.service", false)] {
        assert!(!format!("{hidden}{}", json!(hidden)).contains("SECRET"));
    }
    assert_eq!(view("/a", true).contents["contents"], "SECRET\u{1b}\n");
    assert_says(view("/a", true), &["contents: (8 bytes)", "SECRET\\u{1b}"]);
    assert_says(view("/etc/systemd/system/a.service", true), &["#SECRET", "drop-in a.service.d/b.conf", "#b"]);
    assert_eq!(explain_entry(&layered(), "/absent", false), None);
}

#[test]
fn encoding_and_order_are_not_differences() {
    let before = files("a", &[file("/a", "same"), file("/b", "b")]);
    let after = files("a", &[with(file("/b", ""), &["contents", "source"], "data:,b"), gzipped_file("/a", "same")]);
    assert_eq!(differences(&[before], &[after], true), "");
}

#[test]
fn a_diff_lists_entries_and_fields_and_shows_contents_only_when_asked() {
    let user = |key| worker("u", "3.2.0", json!({"passwd": {"users": [{"name": "core", "sshAuthorizedKeys": [key]}]}}));
    let before = [files("a", &[file("/a", "one\n"), file("/gone", "")]), user("k1")];
    let arguments = of_role("worker", "k", json!({"kernelArguments": ["quiet"]}));
    let after = [files("a", &[with(file("/a", "two\n"), &["mode"], 0o600)]), user("k2"), arguments];
    let expected = "changed file /a\n    contents: differs (4 bytes)\n    mode: (unset) -> 0600\n\
                    removed file /gone\n    contents: (0 bytes)\n    overwrite: true\n\
                    changed section spec\n    kernelArguments: (unset) -> [\"quiet\"]\n\
                    changed user core\n    sshAuthorizedKeys: differs (3 bytes)\n";
    assert_eq!(differences(&before, &after, false), expected);
    assert_says(differences(&before, &after, true), &["@@ -1 +1 @@\n-one\n+two\n", "-k1\n+k2\n"]);
}

#[test]
fn an_invalid_ignition_file_cannot_be_compared() {
    let errors = Comparable::from_ignition("a.ign", b"{\"ignition\": {}}").err().unwrap();
    assert_says(said(&errors), &["a.ign:1: error: ignition.version"]);
}
