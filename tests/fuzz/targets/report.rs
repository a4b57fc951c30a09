//! Any report is refused or sums up as a little plain text, and gives either work or a stop that no yes overrides.
#![no_main]

use std::collections::{BTreeMap, BTreeSet};

use mcs_config::{ImageOs, Needs, Report, Survey, printable, shown_logs};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(report) = Report::parse(bytes) else { return };
    assert!(json!(report.hardware).to_string().len() < 64 << 10);
    for disk in &report.hardware.disks {
        let text = format!("{} {} {}", disk.path, disk.describe(), disk.identity());
        assert_eq!(printable(&text), text);
    }
    if let Some(failure) = &report.failure {
        assert!(!shown_logs(&failure.logs, []).contains(['\u{1b}', '\r']));
    }

    let needs = Needs::of_configs(&[&json!({"storage": {"filesystems": [
        {"device": "/dev/disk/by-partlabel/var"}, {"device": "/dev/disk/by-id/coreos-boot-disk-part5"},
    ]}})]);
    let survey = Survey {
        report: &report,
        needs: &needs,
        os: ImageOs::FedoraCoreos,
        disk: "/dev/sda",
        also_wiped: &BTreeSet::new(),
        shown_blank: &BTreeSet::from(["/dev/sdb".to_owned()]),
        shown_disks: &BTreeMap::from([("/dev/sda".to_owned(), "the serial 1".to_owned())]),
    };
    let (stops, work) = survey.of_disks();
    assert!(work.is_some() || stops.iter().any(|stop| !stop.can_be_accepted()));
    for stop in stops {
        assert_eq!(printable(&stop.cause), stop.cause);
    }
});
