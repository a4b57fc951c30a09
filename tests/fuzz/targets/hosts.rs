//! A table of hosts and, after a line of `===`, their template.
#![no_main]

use mcs_config::*;
use mcs_fuzz::{assert_printable, serve_every_spec};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (table, template) = text.split_once("===\n").unwrap_or((text, ""));
    let files = [("hosts.csv", table), ("pools/worker/a.host.bu", template)]
        .map(|(path, text)| SourceFile::read(path, path, text.as_bytes(), &mut NoFiles));
    let snapshot = assemble(&files.each_ref());
    let renders = render(&snapshot, Purpose::Serve);
    renders.findings.iter().for_each(assert_printable);
    for overlay in renders.overlays.values().flatten().filter(|overlay| overlay.secrets().is_empty()) {
        serve_every_spec(&compose_overlay(&overlay.rendered().unwrap(), &Additions::default()).unwrap());
    }
    if renders.findings.iter().any(Finding::is_error) {
        return;
    }
    let mut again = Snapshot::default();
    let mut objects = cluster_objects(&snapshot, &renders);
    mark_as_set(&mut objects);
    for object in objects {
        again.add_file("a.yaml", to_yaml(&object).as_bytes());
    }
    let names =
        |renders: Renders| Vec::from_iter(renders.overlays.values().flatten().map(|overlay| overlay.name().to_owned()));
    assert_eq!(names(render(&again, Purpose::Serve)), names(renders));
});
