//! What must hold for any render, whichever target made it.

use mcs_config::*;
use serde_json::Value;

/// Explains it, compares it, stores and restores it, and serves it to both kinds of host.
pub fn exercise(rendered: &Rendered) {
    let explanation = explain(rendered);
    assert_printable(&explanation);
    // A kernel argument has no fields to show.
    for entry in explanation.entries.iter().filter(|entry| !entry.kind.ends_with("kernel argument")).take(4) {
        assert_printable(&explain_entry(rendered, &entry.name, true).expect("a listed entry is found"));
    }
    let restored = Rendered::from_object(rendered.object()).expect("a render can be read back");
    assert_eq!(diff(&Comparable::from_rendered(rendered), &Comparable::from_rendered(&restored), true), []);

    let with_daemon = Additions { daemon: true, kubeconfig: Some("{}".into()), ..Additions::default() };
    if let Ok(config) = compose(rendered, &with_daemon) {
        // Its bodies are several times the size, and differ from a plain host's only in the added files.
        config.specs().take(1).for_each(|spec| drop(served(&config, spec)));
    }
    if let Ok(config) = compose(rendered, &Additions::default()) {
        serve_every_spec(&config);
    }
}

pub fn serve_every_spec(config: &HostConfig) {
    for spec in Spec::ALL {
        if config.specs().any(|offered| offered == spec) {
            served(config, spec);
        } else {
            assert_printable(&config.at(spec).expect_err("a spec that is not offered is refused"));
        }
    }
}

fn served(config: &HostConfig, spec: Spec) -> Vec<u8> {
    let body = config.at(spec).expect("an offered spec can be written");
    let json: Value = serde_json::from_slice(&body).expect("a body is JSON");
    assert_eq!(json["ignition"]["version"], spec.as_str());
    let report = check(&[("served.ign".into(), body.clone())]);
    assert!(!report.has_errors(), "{:#?}\n{json}", report.findings);
    body
}

pub fn compare(before: &Comparable, after: &Comparable) {
    let (forward, backward) = (diff(before, after, true), diff(after, before, false));
    assert_eq!(forward.len(), backward.len());
    forward.iter().for_each(assert_printable);
}

pub fn assert_printable(shown: &impl ToString) {
    let text = shown.to_string();
    assert!(!text.contains(|c: char| c.is_control() && c != '\n' && c != '\t'), "{text:?} could steer a terminal");
}
