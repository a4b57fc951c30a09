//! An Ignition config of any spec: as a plain file, and then inside a MachineConfig.
#![no_main]

use mcs_config::*;
use mcs_fuzz::{assert_printable, compare, exercise};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let report = check(&[("a.ign".into(), bytes.into())]);
    report.findings.iter().for_each(assert_printable);
    let plain = Comparable::from_ignition("a.ign", bytes);
    assert!(plain.is_ok() || report.has_errors(), "diff refuses what check accepts");

    let Some(config) = parse_documents("a.ign", bytes).ok().and_then(|mut documents| documents.pop()) else { return };
    let mut snapshot = Snapshot::default();
    let machine_config = json!({
        "apiVersion": format!("{API_GROUP}/v1"),
        "kind": "MachineConfig",
        "metadata": {"name": "a", "labels": {ROLE_LABEL: "worker"}},
        "spec": {"config": config},
    });
    snapshot.add_object("a", machine_config);
    if let Some(Ok(rendered)) = render_role(&snapshot, "worker") {
        exercise(&rendered);
        plain.iter().for_each(|plain| compare(plain, &Comparable::from_rendered(&rendered)));
    }
});
