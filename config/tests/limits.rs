//! Input past a limit is refused in words that name the limit.

use std::time::Instant;

use mcs_config::*;
use serde_json::json;

use crate::samples::*;

fn refused(text: impl AsRef<[u8]>) -> String {
    said(&parse_documents("a.yaml", text.as_ref()).unwrap_err())
}

#[test]
fn an_oversized_file_is_refused_unread() {
    assert_says(refused(vec![0; MAX_FILE_BYTES as usize + 1]), &["limit of 64 MiB"]);
}

#[test]
fn nesting_is_refused_past_64_levels_however_it_is_written() {
    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    assert!(parse_documents("a.yaml", nested(64).as_bytes()).is_ok());
    let by_alias = format!("- &a {}\n- {}", nested(40), nested(40).replace("[]", "[*a]"));
    for text in [nested(65), nested(100_000), format!("{{\"a\": {}}}", nested(100_000)), "- ".repeat(1000), by_alias] {
        assert_says(refused(text), &["limit of 64 levels"]);
    }
}

#[test]
fn aliases_that_multiply_are_refused() {
    let levels = (1..12).map(|level| format!("- &n{level} [{}]\n", format!("*n{}, ", level - 1).repeat(10)));
    assert_says(refused(format!("- &n0 x\n{}", levels.collect::<String>())), &["aliases", "limit of 64 MiB"]);
}

#[test]
fn one_anchor_may_be_used_thousands_of_times() {
    let text = format!("- &a {{mode: 0644}}\n{}", "- *a\n".repeat(10_000));
    assert_eq!(parse_documents("a.yaml", text.as_bytes()).unwrap()[0][10_000], json!({"mode": 420}));
}

#[test]
fn files_that_together_decompress_past_the_limit_fail_their_pool() {
    let hundred_mebibytes = data_url(&gzip(&vec![0; 1 << 20]).repeat(100));
    let zeroes = |path| json!({"path": path, "contents": {"source": hundred_mebibytes, "compression": "gzip"}});
    let said = refusal(&[files("a", &[zeroes("/a"), zeroes("/b")]), files("b", &[zeroes("/c")])]);
    assert_says(said, &["MachineConfig b: file /c", "limit of 256 MiB"]);
}

#[test]
fn an_error_after_a_flood_of_warnings_still_counts() {
    let mut entries: Vec<_> = (0..2000).map(|index| json!({"path": format!("/{index}"), "mdoe": 1})).collect();
    entries.insert(1500, json!({"path": "/bad", "mode": "x"}));
    let report = check_ignition(&ignition("3.2.0", storage("files", entries.into())));
    assert!(report.has_errors() && report.findings.len() == 1001);
    assert_says(said(&report.findings), &["limit of 1000"]);
}

/// The cost is measured against parsing the same file, so that it holds on any machine.
#[track_caller]
fn assert_cheaply_refused(template: &serde_json::Value, entry: &str, count: usize) {
    let text = template.to_string().replace("\"FLOOD\"", &format!("[{}]", vec![entry; count].join(",")));
    let files = [("a.json".to_owned(), text.into_bytes())];
    let is_cheap = |_| {
        let start = Instant::now();
        assert!(parse_documents("a.json", &files[0].1).is_ok());
        let parsing = start.elapsed();
        let report = check(&files);
        assert!(report.has_errors() && report.findings.len() < 1010, "{template}");
        start.elapsed() - parsing < parsing * 4
    };
    assert!((0..3).any(is_cheap), "{template}");
}

#[test]
fn empty_entries_up_to_the_limit_on_values_cost_little_more_than_parsing_them() {
    assert_cheaply_refused(&worker("a", "3.2.0", storage("files", "FLOOD".into())), "{}", 1_900_000);
}

#[test]
fn a_flood_of_errors_in_any_list_costs_little_more_than_parsing_it() {
    let selector = json!({"machineConfigSelector": {"matchExpressions": "FLOOD"}});
    for (template, entry) in [
        (ignition("3.2.0", storage("links", "FLOOD".into())), "1"),
        (ignition("3.2.0", json!({"systemd": {"units": [{"name": "a.service", "dropins": "FLOOD"}]}})), "{}"),
        (ignition("2.2.0", storage("files", "FLOOD".into())), "{}"),
        (worker("a", "2.2.0", json!({"passwd": {"users": "FLOOD"}})), "{}"),
        (of_role("worker", "a", json!({"extensions": "FLOOD", "config": ignition("3.2.0", json!({}))})), "1"),
        (object("MachineConfigPool", "a", selector), "{}"),
        (json!({"apiVersion": API_VERSION, "kind": "MachineConfigList", "items": "FLOOD"}), "{}"),
    ] {
        assert_cheaply_refused(&template, entry, 300_000);
    }
}

#[test]
fn a_flood_of_warnings_loses_no_entry_in_any_spec() {
    let entries = (0..1500).map(|index| with(file(&format!("/{index}"), ""), &["mdoe"], 1));
    let config = plain_host(&[files("a", &entries.collect::<Vec<_>>())]);
    for spec in Spec::ALL {
        assert_eq!(body(&config, spec)["storage"]["files"][1499]["path"], "/1499");
    }
}

#[test]
fn a_list_does_not_multiply_its_own_fields_by_its_items() {
    let long = "x".repeat(100_000);
    let list = json!({"apiVersion": long, "kind": format!("{long}List"), "items": [{}]});
    assert!(snapshot(&[list]).objects().all(|item| item.value.to_string().len() < 1000));
}

#[test]
fn a_file_that_is_not_manifests_at_all_is_reported_once() {
    assert_eq!(check(&[("a.yaml".into(), "text\n---\n".repeat(100).into())]).findings.len(), 1);
}

#[test]
fn a_render_too_large_for_etcd_is_served_with_a_warning_that_names_its_largest_file() {
    let renders = renders(&[files("a", &[file("/small", "x"), file("/large", &"x".repeat(1_200_000))])]);
    assert!(renders.pools["worker"].is_ok());
    assert_says(
        said(&renders.findings),
        &["warning: MachineConfigPool worker", "etcd", "are /large (1563 KiB), /small"],
    );
}
