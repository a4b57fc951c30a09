//! A file of manifests, from `check` to the bytes of every spec.
#![no_main]

use mcs_config::*;
use mcs_fuzz::{assert_printable, compare, exercise, serve_every_spec};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check(&[("a.yaml".into(), bytes.into())]).findings.iter().for_each(assert_printable);

    let mut snapshot = Snapshot::default();
    snapshot.add_file("a.yaml", bytes);
    let renders = render(&snapshot, Purpose::Serve);
    // So that an input needs no pool to get this far.
    let by_role = renders.pools.is_empty().then(|| render_role(&snapshot, "worker")).flatten();
    let pools: Vec<_> = renders.pools.into_values().chain(by_role).flatten().collect();
    pools.iter().for_each(exercise);

    let overlays: Vec<_> =
        renders.overlays.into_values().flatten().map(|overlay| overlay.rendered().unwrap()).collect();
    for overlay in overlays.iter().filter(|overlay| overlay.secrets().is_empty()) {
        serve_every_spec(
            &compose_overlay(overlay, &Additions::default()).expect("an overlay that renders can be served"),
        );
    }
    let sides: Vec<_> = pools.iter().chain(&overlays).map(Comparable::from_rendered).collect();
    sides.windows(2).for_each(|pair| compare(&pair[0], &pair[1]));
});
