//! `hosts.csv` as spreadsheets save it and people type it, and Hosts in YAML.

use mcs_config::*;
use serde_json::{Value, json};

use crate::samples::*;

const CLEAN: &str = "name,pool,mac,ip address\na,worker,52:54:00:ab:cd:01,192.0.2.1\nb,worker,\"52:54:00:ab:cd:02, 52:54:00:ab:cd:03\",\n";

fn hosts_in(bytes: &[u8]) -> Vec<Value> {
    let snapshot = assemble(&[&SourceFile::read("hosts.csv", "hosts.csv", bytes, &mut NoFiles)]);
    assert_eq!(said(&snapshot.findings()), "", "{}", String::from_utf8_lossy(bytes));
    snapshot.hosts().map(|host| host.to_manifest()).collect()
}

fn renders_of(table: &str) -> Renders {
    Files(&[("hosts.csv", table), ("pools/worker/a.bu", &fcos(""))]).renders()
}

fn held(renders: &Renders) -> Vec<&str> {
    renders.overlays.iter().filter(|(_, overlay)| overlay.is_err()).map(|(host, _)| host.as_str()).collect()
}

#[test]
fn every_way_to_save_a_table_gives_the_same_hosts() {
    let clean = hosts_in(CLEAN.as_bytes());
    assert_eq!(
        clean[0]["spec"],
        json!({"pool": "worker", "macs": ["52:54:00:ab:cd:01"], "vars": {"ip_address": "192.0.2.1"}})
    );
    assert_eq!(clean[1]["spec"], json!({"pool": "worker", "macs": ["52:54:00:ab:cd:02", "52:54:00:ab:cd:03"]}));
    for text in [
        "sep=;\r\nRack 4, by name;;;\r\n;;;\r\nName;POOL;Mac;IP Address;\r\na;worker;52-54-00-AB-CD-01;192.0.2.1;\r\n;;;;\r\nb;worker;5254.00ab.cd02,525400ABCD03;;",
        "\u{feff}mac\tname\tpool\tip-address\r52:54:0:ab:cd:1\ta\tworker\t192.0.2.1\r\"52:54:00:ab:cd:02\r52:54:00:ab:cd:03\"\tb\tworker\r",
        "name , pool, mac, ip_address\n\n# rack 4\n a\u{a0}, \"worker\" , 525400-abcd01, 192.0.2.1 \nname,pool,mac,ip_address\nb,worker, \"525400abcd02; 525400abcd03\"\n",
        ",name,pool,mac,mac,ip address\n0,a,worker,525400abcd01,,192.0.2.1\n1,b,worker,525400abcd02,525400abcd03,\n",
    ] {
        assert_eq!(hosts_in(text.as_bytes()), clean, "{text}");
    }
    let utf_16 = Vec::from_iter(format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(hosts_in(&utf_16), clean);
}

#[test]
fn a_mistake_names_its_row_and_holds_no_other_host() {
    for (row, saying, holds) in [
        ("a,worker", "the name is used twice; the other is at hosts.csv:3", "a"),
        ("b,worker,52-54-00-00-00-01", "its MAC 52:54:00:00:00:01 is also that of a, at hosts.csv:3", "a b"),
        (
            "b,worker,,{00112233445566778899AABBCCDDEEFF}",
            "its UUID 00112233-4455-6677-8899-aabbccddeeff is also",
            "a b",
        ),
        ("b,worker,,,sn1", "its serial sn1 is also that of a", "a b"),
        ("b,wroker", "the pool wroker is unknown; did you mean worker?", "b"),
        ("b,", "pool: it is missing", "b"),
        ("b,worker,5.254E+11", "a spreadsheet has turned it into a number", "b"),
        ("b,worker,\"5,254E+11\"", "a spreadsheet has turned it into a number", "b"),
        ("b,worker,1122334455", "a spreadsheet has turned it into a number", "b"),
        ("b,worker,,,1.23457E+15", "serial: a spreadsheet", "b"),
        ("b,worker,52:54:00:00:00", "it is not a MAC address", "b"),
        ("b,worker,,,,sda", "disk: it is not a device's path", "b"),
        ("b,worker,,,,,more", "too many cells: 7, and the header has 6", "b"),
        ("b_1,worker", "it is not a DNS name", ""),
        ("B,worker", "write it in lower case: b", ""),
        ("#REF!,worker", "name: it is a spreadsheet's error", ""),
        ("b,worker,,,#N/A", "serial: it is a spreadsheet's error", "b"),
        (",worker", "name: it is missing", ""),
    ] {
        let first = "a,worker,525400000001,00112233-4455-6677-8899-aabbccddeeff,SN1";
        let renders =
            renders_of(&format!("name,pool,mac,uuid,serial,disk\r\n\r\n{first}\r\n\r\n{row}\r\nc,worker\r\n"));
        assert_says(said(&renders.findings), &["hosts.csv:5: error: Host", saying]);
        assert_eq!((renders.findings.len(), held(&renders).join(" ")), (1, holds.to_owned()), "{row}");
        assert!(renders.overlays["c"].is_ok() && renders.pools["worker"].is_ok());
    }
}

#[test]
fn a_table_that_cannot_be_understood_holds_everything() {
    for (table, saying) in [
        ("a,worker\n", "hosts.csv: error: it has no header"),
        ("Host name,Role\n", "line 1 has host_name, role"),
        ("name,pool,note\na,worker,\"\nb,master,\"\n", "hosts.csv:2: error: a quote opens here and takes in line 3"),
        (
            "name,rack,pool\na,\"19,worker\nb,2.5\",worker\n",
            "hosts.csv:2: error: a quote opens here and takes in line 3",
        ),
        ("name,pool,ip,IP\n", "hosts.csv:1: error: the column \"ip\" is repeated"),
        ("name,pool,ip\na,worker,1\nb,work", "hosts.csv:3: error: the file ends within this row"),
        ("name,pool,ip\na,worker,\"1\nb,worker,2\n", "hosts.csv:2: error: a quote opens here"),
        ("name,pool,ip\na,worker,\"1\nb,worker,\"2\"\nc,worker,3\"\n", "hosts.csv:2: error: a quote opens here"),
    ] {
        let renders = renders_of(table);
        assert_says(said(&renders.findings), &[saying]);
        assert!(renders.pools["worker"].is_err());
    }
    for emptied in ["", "name,pool\n"] {
        let report = Files(&[("hosts.csv", emptied), ("pools/worker/a.bu", &fcos(""))]).check();
        assert_says(said(&report.findings), &["hosts.csv: warning: it has no rows"]);
    }
    let theirs = [("inventory/hosts.csv", "host,user\n"), ("hosts.csv", "host,user\n"), ("a.bu", &fcos(""))];
    assert_eq!(Files(&theirs).check().files.passed_over, 2);
}

#[test]
fn rows_above_the_header_hold_everything_wherever_it_was_sorted_to() {
    let many_rows = String::from_iter((0..5000).map(|row| format!("a{row},worker\n")));
    let many_empty_rows = ",\n# note, more\n".repeat(2000);
    for (table, row_line, header_line) in [
        ("a,worker\nname,pool\nz,worker\n", 1, 2),
        ("a,worker\nb,worker\nname,pool\n", 1, 3),
        ("a,worker\n\u{feff}name,pool", 1, 2),
        ("a,master\nname,pool,ip\nz,worker,1\n", 1, 2),
        (";;\r\n# rack 4\r\nRack 4\r\na;worker;1\r\nName;Pool;IP\r\nz;worker;2\r\n", 4, 5),
        ("worker\ta\npool\tname\n", 1, 2),
        ("\"1,2\",\"a\",\"worker\"\nrack,name,pool\n", 1, 2),
        ("#7,a,worker\nrack,name,pool\n", 1, 2),
        ("a,worker,\"two\nlines\"\nname,pool,note\nz,worker,\n", 1, 3),
        ("A,worker\nname,pool\nz,worker\n", 1, 2),
        ("a,,52:54:00:00:00:01\nname,pool,mac\nz,worker,\n", 1, 2),
        (&format!("{many_rows}name,pool\nz,worker\n"), 1, 5001),
        (&format!("{many_rows}name,pool\n"), 1, 5001),
        (&format!("{many_empty_rows}a,worker\nname,pool\n"), 4001, 4002),
    ] {
        for path in ["hosts.csv", "racks/hosts.csv"] {
            let renders = Files(&[(path, table), ("pools/worker/a.bu", &fcos(""))]).renders();
            let place = format!("{path}:{row_line}: error: this looks like a host's row");
            assert_says(said(&renders.findings), &[&place, &format!("above the header on line {header_line},")]);
            assert!(renders.pools["worker"].is_err(), "{place}");
        }
    }
}

#[test]
fn titles_and_notes_above_the_header_are_passed_over_in_silence() {
    let clean = hosts_in(CLEAN.as_bytes());
    for title in [
        "inventory",
        "Hosts,,,",
        "Rack 4, by name and pool",
        "Owner,ops",
        "Default pool:,worker",
        "updated,2025-05-01,,",
        "19\" racks, second floor",
        "Identity,,Network,",
        "# old,worker,52:54:00:ab:cd:09,192.0.2.9",
        "#old,worker,52:54:00:ab:cd:09,192.0.2.9",
        "\"# old, gone\",worker,52:54:00:ab:cd:09",
    ] {
        assert_eq!(hosts_in(format!("{title}\n{CLEAN}").as_bytes()), clean, "{title}");
    }
    let far_down = renders_of(&format!("{}{CLEAN}", "A note\n".repeat(100)));
    assert_says(said(&far_down.findings), &["its header is on line 101, past the limit of 100"]);
}

#[test]
fn a_host_in_yaml_says_the_same_as_a_row() {
    let host = |spec: &str| {
        format!(
            "apiVersion: {OWN_API_GROUP}/v1\nkind: Host\nmetadata: {{name: a, uid: x}}\nspec:\n  pool: worker\n  {spec}"
        )
    };
    let snapshot = Files(&[("a.yaml", &host("macs: [52-54-00-AB-CD-01]\n  vars: {ip_address: 192.0.2.1}"))]).snapshot();
    let read = snapshot.host("a").unwrap();
    assert_eq!((read.to_manifest(), &read.uid), (hosts_in(CLEAN.as_bytes()).remove(0), &None));
    for (spec, saying) in [
        ("mac: 525400abcd01", "did you mean macs?"),
        ("vars: {version: 1.10}", "put it in quotes"),
        ("vars: {Name: b}", "templates know another value by this name"),
    ] {
        assert_says(said(&Files(&[("a.yaml", &host(spec))]).check().findings), &["a.yaml:6: error: Host a", saying]);
    }
    let mistyped = Files(&[("a.yaml", &host("").replace("Host", "host"))]).snapshot();
    assert!(
        mistyped.is_incomplete()
            && !Files(&[("a.yaml", &host("").replace(OWN_API_GROUP, "other.test"))]).snapshot().is_incomplete()
    );
}

#[test]
fn a_table_past_a_limit_is_refused_by_its_name_and_holds_everything() {
    let rows = |count: usize, cells: &str| String::from_iter((0..count).map(|row| format!("h{row},worker{cells}\n")));
    let headings = String::from_iter((0..998).map(|column| format!(",c{column}")));
    for (table, saying) in [
        (
            format!("name,pool\n{}", rows(100_001, "")),
            "hosts.csv:100002: error: it has more than the limit of 100000 hosts",
        ),
        (
            format!("name,pool{headings}\n{}", rows(4001, &",x".repeat(998))),
            "limit of 4000000 cells that are not empty",
        ),
        (format!("name,pool,{}\n{}", "x".repeat(100_000), rows(2000, ",x")), "limit of 128 MiB of text"),
        (format!("name,pool,mac\na,worker,{}\n", "x ".repeat(1_000_001)), "limit of 1000000 MAC addresses"),
        (
            format!("name,pool\na,worker{}\n", ",".repeat(20_000)),
            "hosts.csv:2: error: the row has more than the limit of 16384",
        ),
        (format!("name,pool\na,worker{}\n", ",\"\n\"".repeat(20_000)), "limit of 16384 cells"),
        (format!("name,pool{}\na,worker\n", ",".repeat(20_000)), "limit of 16384 cells"),
    ] {
        let renders = renders_of(&table);
        assert_says(said(&renders.findings), &[saying]);
        assert!(renders.pools["worker"].is_err(), "{saying}");
    }
}

#[test]
fn the_widest_sheet_that_a_spreadsheet_saves_is_read() {
    let padding = ",".repeat(16_382);
    let padded = format!("name,pool{padding}\na,worker{padding}\n,{padding}\n");
    assert_eq!(hosts_in(padded.as_bytes()), hosts_in(b"name,pool\na,worker\n"));
}

#[test]
fn both_spellings_of_a_column_are_treated_alike() {
    let with_comment = |column: &str| {
        hosts_in(format!("{column},name,pool\n# spare,b,worker\n52:54:00:ab:cd:01,a,worker\n").as_bytes())
    };
    assert_eq!(with_comment("macs"), with_comment("mac"));
    let renders = renders_of("name,pool,checkin,check_in\na,worker,no,yes\n");
    assert_says(said(&renders.findings), &["checkin and check_in mean the same"]);
}
