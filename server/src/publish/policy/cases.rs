//! The policy's table of cases. Each runs on every kind of source that it names.

use std::collections::BTreeMap;
use std::time::Duration;

use mcs_config::{API_GROUP, EXPECTS_ANNOTATION, HOST_LABEL, NEEDS_CONTROLLER_ANNOTATION, PIN_ANNOTATION};
use mcs_config::{Comparable, ROLE_LABEL, Snapshot};
use serde_json::{Value, json};

use super::*;
use SourceKind::{BaseDir, Manifests, ReadOnly, Standalone};

const RENDERING: &[SourceKind] = &[Manifests, Standalone];
const NAMING: &[SourceKind] = &[BaseDir, ReadOnly, Standalone];
const CLUSTERS: &[SourceKind] = &[Standalone, ReadOnly];
const ALL: &[SourceKind] = &[Manifests, BaseDir, Standalone, ReadOnly];

/// A name, the kinds of source, and steps of: the time in milliseconds, what the source holds, and what hosts get.
///
/// A source is words, which [`object`] explains. Hosts get the pool's `/etc/motd` and then each overlay's, with `!` on
/// one that is held. After `, settled` they ask 6 s later. With a leader, the pool object names the render that the leader wants.
type Case = (&'static str, &'static [SourceKind], &'static [(u64, &'static str, &'static str)]);

#[rustfmt::skip]
const CASES: &[Case] = &[
    ("an edit is served once it has been still for 300 ms", RENDERING, &[
        (0, "pool 00=a", "a"), (1000, "pool 00=b", "a"), (1200, "pool 00=c", "a"), (1499, "pool 00=c", "a"),
        (1500, "pool 00=c", "c"),
    ]),
    ("so is an overlay's", ALL, &[
        (0, "controller pool->a 00=a host=x", "a x"), (1000, "controller pool->a 00=a host=y", "a x"),
        (1300, "controller pool->a 00=a host=y", "a y"),
    ]),
    ("a removal waits until the source has been still for 5 s", RENDERING, &[
        (0, "pool 00=a 50=b", "b"), (1000, "pool 00=a", "b"), (4000, "pool 00=c", "b"), (8999, "pool 00=c", "b"),
        (9000, "pool 00=c", "c"),
    ]),
    ("so does an overlay's", ALL, &[
        (0, "controller pool->a 00=a host=x", "a x"), (1000, "controller pool->a 00=a", "a x"),
        (5999, "controller pool->a 00=a", "a x"), (6000, "controller pool->a 00=a", "a"),
    ]),
    ("a move is no removal", RENDERING, &[
        (0, "pool 00=a 50=b", "b"), (1000, "pool 00=a", "b"), (2000, "pool 00=a 50=c", "b"), (2300, "pool 00=a 50=c", "c"),
    ]),
    ("a bad MachineConfig holds its pool, and an overlay moves on", RENDERING, &[
        (0, "pool 00=a host=x", "a x"), (1000, "pool 00=b bad host=y", "a x"), (1300, "pool 00=b bad host=y", "a! y"),
    ]),
    ("an invalid ControllerConfig holds everything", ALL, &[
        (0, "controller pool->a 00=a host=x", "a x"), (1000, "bad-controller pool->b 00=b host=y, settled", "a! x"),
    ]),
    ("so does one that vanishes", &[Manifests, BaseDir, ReadOnly], &[
        (0, "controller pool->a 00=a", "a"), (1000, "pool->b 00=b, settled", "a!"),
        (10_000, "controller pool->b 00=b, settled", "b"),
    ]),
    ("in a cluster the pool's annotation decides that", &[Standalone], &[
        (0, "controller pool+daemon 00=a", "a"), (1000, "pool+daemon 00=b, settled", "a!"), (10_000, "pool 00=b, settled", "b"),
    ]),
    ("a pool waits for what it expects, also after its first render", RENDERING, &[
        (0, "pool 00=a", "a"), (1000, "pool+expects 00=b, settled", "a!"), (10_000, "pool+expects 00=b 50=c, settled", "c"),
    ]),
    ("a pin rolls back, even past an error", RENDERING, &[
        (0, "pool 00=a", "a"), (1000, "pool 00=b, settled", "b"), (10_000, "pool+pin=a 00=b bad, settled", "a"),
    ]),
    ("a pin to no render, or to another pool's, holds", RENDERING, &[
        (0, "pool 00=a", "a"), (1000, "pool+pin=unknown 00=b, settled", "a!"), (10_000, "pool+pin=foreign 00=b, settled", "a!"),
    ]),
    ("a pin is ignored where another renders", &[BaseDir, ReadOnly], &[(0, "controller pool->b+pin=a", "b")]),
    ("a pool that names a missing render keeps the last", &[BaseDir, ReadOnly], &[
        (0, "controller pool->a", "a"), (1000, "controller pool->unknown, settled", "a!"),
    ]),
    ("the operator's next render is served once a host has been updated to it", &[ReadOnly], &[
        (0, "controller pool->a+next=b", "a"), (1000, "controller pool->a+next=b+updated", "b"),
    ]),
    ("what a cluster's pool names is served while a removal waits", &[ReadOnly], &[
        (0, "controller pool->a host=x", "a x"), (1000, "controller pool->a", "a x"), (1001, "controller pool->b", "b x"),
    ]),
    ("a source with no pool left is an outage", ALL, &[(0, "controller pool->a 00=a", "a"), (1000, "controller, settled", "a!")]),
    ("with no render yet there is nothing to keep", NAMING, &[(0, "controller pool->unknown", "!")]),
    ("a cluster that cannot be read does not settle", CLUSTERS, &[
        (0, "controller pool->a 00=a host=x", "a x"), (1000, "controller pool->a 00=a host=y stale, settled", "a x"),
        (10_000, "controller pool->a 00=a host=y", "a y"),
    ]),
    ("a cluster that never pauses is rendered after 10 s", &[Standalone], &[
        (0, "pool 00=a", "a"), (1000, "pool 00=b", "a"), (10_999, "pool 00=c", "a"), (11_000, "pool 00=d", "d"),
    ]),
    ("a directory that never pauses is not, and is reported", &[Manifests], &[
        (0, "pool 00=a", "a"), (1000, "pool 00=b", "a"), (6000, "pool 00=c", "a!"), (60_000, "pool 00=d", "a!"),
        (60_300, "pool 00=d", "d"),
    ]),
    ("nor is one that a copy is still writing to", &[Manifests], &[
        (0, "pool 00=a", "a"), (1000, "pool 00=b copying", "a"), (3000, "pool 00=b copying", "a"), (3100, "pool 00=b", "b"),
    ]),
    ("an emptied file holds everything, and a deleted one does not", &[Manifests], &[
        (0, "pool 00=a 50=b", "b"), (1000, "pool 00=a emptied, settled", "b!"), (10_000, "pool 00=a, settled", "a"),
    ]),
];

fn manifest(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": format!("{API_GROUP}/v1"), "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn config(name: &str, label: (&str, &str), path: &str, text: &str) -> Value {
    let files = json!([{"path": path, "contents": {"source": format!("data:,{text}")}}]);
    let mut config = manifest(
        "MachineConfig",
        name,
        json!({"config": {"ignition": {"version": "3.2.0"}, "storage": {"files": files}}}),
    );
    config["metadata"]["labels"] = json!({label.0: label.1});
    config
}

/// A render of the pool, or for `foreign` of another, whose `/etc/motd` is that text.
fn render_of(text: &str) -> Value {
    let name =
        format!("rendered-{}-{:0>32}", if text == "foreign" { "worker-gpu" } else { "worker" }, hex::encode(text));
    config(&name, ("a", "b"), "/etc/motd", text)
}

/// `pool` is the pool, `pool->a` also names the render with the text `a`, and each `+…` adds to it. `00=a` is a
/// MachineConfig with that text, `host=x` an overlay, and `bad` one with a mistake.
fn object(word: &str) -> Option<Value> {
    let controller =
        |ca| manifest("ControllerConfig", "machine-config-controller", json!({"kubeAPIServerServingCAData": ca}));
    match word.split_once('=').filter(|_| !word.starts_with("pool")) {
        Some(("host", text)) => Some(config("host", (HOST_LABEL, "node"), "/etc/motd", text)),
        Some((name, text)) => Some(config(name, (ROLE_LABEL, "worker"), "/etc/motd", text)),
        None if word == "bad" => Some(config("bad", (ROLE_LABEL, "worker"), "relative", "")),
        None if word.ends_with("controller") => Some(controller(if word == "controller" { "" } else { "not base64" })),
        None => word.starts_with("pool").then(|| pool(word)),
    }
}

fn pool(word: &str) -> Value {
    let mut pool = manifest(
        "MachineConfigPool",
        "worker",
        json!({"machineConfigSelector": {"matchLabels": {ROLE_LABEL: "worker"}}}),
    );
    let name_of = |text| render_of(text)["metadata"]["name"].take();
    for part in word.split('+') {
        match part.split_once(['>', '=']).unwrap_or((part, "")) {
            ("pool-", text) => pool["status"]["configuration"]["name"] = name_of(text),
            ("next", text) => pool["spec"]["configuration"]["name"] = name_of(text),
            ("updated", _) => pool["status"]["updatedMachineCount"] = 1.into(),
            ("pin", text) => pool["metadata"]["annotations"][PIN_ANNOTATION] = name_of(text),
            ("expects", _) => pool["metadata"]["annotations"][EXPECTS_ANNOTATION] = "00,50".into(),
            ("daemon", _) => pool["metadata"]["annotations"][NEEDS_CONTROLLER_ANNOTATION] = "true".into(),
            (other, _) => assert_eq!(other, "pool"),
        }
    }
    pool
}

/// Plays the source, a cluster's leader, and the publisher's part of keeping what is not replaced.
struct Run {
    policy: Policy,
    start: Instant,
    /// The inputs, their revision and when they last changed.
    inputs: (String, u64, u64),
    named_by_leader: Option<Rendered>,
    served: BTreeMap<String, (Option<Rendered>, bool)>,
}

impl Run {
    fn contents(&self, words: &str) -> Contents {
        let mut objects = Snapshot::default();
        let renders = ["a", "b", "foreign"].map(render_of);
        let ours = self.named_by_leader.iter().map(|render| render.object().clone());
        for mut object in words.split(' ').filter_map(object).chain(renders).chain(ours) {
            if let Some(render) = self.named_by_leader.as_ref().filter(|_| object["kind"] == "MachineConfigPool") {
                object["status"]["configuration"]["name"] = render.name().into();
            }
            objects.add_object(&format!("/{}", object["metadata"]["name"].as_str().unwrap()), object);
        }
        Contents { empty_files: Vec::from_iter(words.contains("emptied").then(|| "/50".to_owned())), ..objects.into() }
    }

    fn step(&mut self, time: u64, words: &str) {
        let contents = Arc::new(self.contents(words));
        // In a cluster, a pool's status is no input.
        let digests = contents
            .objects
            .objects()
            .filter(|object| object.is_input())
            .map(|object| hex::encode(object.input_digest()));
        let inputs = if self.policy.kind.is_cluster() { digests.collect() } else { words.replace(" copying", "") };
        if inputs != self.inputs.0 {
            self.inputs = (inputs, self.inputs.1 + 1, time);
        }
        let snapshot = SourceSnapshot {
            contents: contents.clone(),
            revision: self.inputs.1,
            quiet_for: Duration::from_millis(if time == 0 { 60_000 } else { time - self.inputs.2 }),
            last_changed: String::new(),
            is_being_written: words.contains("copying"),
            is_stale: words.contains("stale"),
        };
        let history = |name: &str| snapshot.contents.objects.rendered(name)?.ok();
        match self.policy.step(&snapshot, self.start + Duration::from_millis(time), &history).action {
            None => {}
            Some(Action::HoldAll(_)) => self.served.entry("/config/worker".into()).or_default().1 = true,
            Some(Action::Publish(plan)) => {
                let mut old = std::mem::take(&mut self.served);
                for (target, choice) in &plan.targets {
                    let kept = old.remove(&target.path()).and_then(|(render, _)| render);
                    let render = if let Choice::Serve(new) = choice { new.render.rendered().ok() } else { kept };
                    self.served.insert(target.path(), (render, plan.held.contains_key(target)));
                }
            }
        }
        let wanted = self.policy.desired(&snapshot).and_then(|mut pools| pools.remove("worker")?.ok());
        if let Some(wanted) = wanted
            && self.policy.kind == Standalone
            && Some(&wanted) != self.named_by_leader.as_ref()
        {
            self.named_by_leader = Some(wanted);
            self.step(time, words);
        }
    }

    fn what_hosts_get(&self) -> String {
        let text = |render: &Rendered| {
            String::from_utf8(Comparable::from_rendered(render).file_contents("/etc/motd").unwrap()).unwrap()
        };
        let show = |(render, is_held): &(Option<_>, bool)| {
            render.as_ref().map(text).unwrap_or_default() + if *is_held { "!" } else { "" }
        };
        Vec::from_iter(self.served.values().map(show)).join(" ")
    }
}

#[test]
fn every_case_holds_for_every_kind_of_source() {
    let mut failures = Vec::new();
    for (name, kind, steps) in
        CASES.iter().flat_map(|(name, kinds, steps)| kinds.iter().map(move |kind| (name, *kind, steps)))
    {
        let policy = Policy::new(kind, "source", PoolFilter::All, BTreeSet::new(), false);
        let mut run = Run {
            policy,
            start: Instant::now(),
            inputs: Default::default(),
            named_by_leader: None,
            served: BTreeMap::new(),
        };
        for (time, words, expected) in *steps {
            match words.strip_suffix(", settled") {
                Some(words) => {
                    run.step(*time, words);
                    run.step(time + 6000, words);
                }
                None => run.step(*time, words),
            }
            let got = run.what_hosts_get();
            if got != *expected {
                failures.push(format!("{name} ({kind:?}, {time} ms): {got:?} for {expected:?}"));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
