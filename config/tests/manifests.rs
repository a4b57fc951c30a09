//! What a snapshot takes from its files, and which errors hold which pools.

use mcs_config::*;
use serde_json::{Value, json};

use crate::samples::*;

fn motd() -> Value {
    files("motd", &[file("/etc/motd", "hello")])
}

#[test]
fn kubectl_output_renders_as_the_manifests_did() {
    let first = rendered(&[motd()]);
    let live_pool = rendered_pool(snapshot(&[pool("worker")]).pools().next().unwrap(), &first);
    let live = with(motd(), &["metadata", "managedFields"], json!([{"manager": "kubectl"}]));
    let old_render = labelled(first.object().clone(), ROLE_LABEL, "worker");
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [live, old_render, live_pool]});
    let snapshot = snapshot(&[list]);
    let renders = render(&snapshot, Purpose::Serve);
    assert_eq!(renders.findings, []);
    assert_eq!(renders.pools["worker"].as_ref().unwrap().sources(), ["motd"]);
    assert_eq!(snapshot.pools().next().unwrap().status_configuration.as_deref(), Some(first.name()));
    assert_eq!(snapshot.rendered(first.name()).unwrap().unwrap().object()["spec"], first.object()["spec"]);
}

#[test]
fn items_of_a_typed_list_take_its_kind_and_keep_their_lines() {
    let item = json!({"metadata": {"name": "a"}, "spec": {"fips": "no"}});
    let list = json!({"apiVersion": API_VERSION, "kind": "MachineConfigList", "items": [item]});
    assert_says(said(&snapshot(&[list]).findings()), &["0.yaml:6: error: MachineConfig a: spec.fips"]);
}

#[test]
fn objects_of_every_kind_are_listed_in_file_order_however_they_were_added() {
    let (mut first, mut second) = (Snapshot::default(), Snapshot::default());
    first.add_file("b.yaml", b"kind: Secret\n---\nkind: ConfigMap\n");
    assert_eq!(first.objects().count(), 2);
    second.add_object("a", motd());
    first.extend(&second);
    assert_eq!(
        first.objects().map(|object| &object.kind).collect::<Vec<_>>(),
        ["MachineConfig", "Secret", "ConfigMap"]
    );
}

#[test]
fn a_bad_machine_config_fails_only_the_pools_that_select_it() {
    let renders = renders(&[motd(), pool("master"), of_role("master", "bad", json!({"kernelType": "rt"}))]);
    assert!(renders.pools["worker"].is_ok());
    assert_says(said(renders.pools["master"].as_ref().unwrap_err()), &["MachineConfig bad: spec.kernelType"]);
}

#[test]
fn an_error_that_could_concern_any_pool_holds_them_all() {
    let bad_controller = with(controller(), &["spec", "cloudProviderCAData"], "not base64");
    let unreadable_labels = with(motd(), &["metadata"], json!({"name": "other", "labels": ["worker"]}));
    let no_version = json!({"kind": "MachineConfig", "metadata": {"name": "other"}});
    let cases = [bad_controller, unreadable_labels, no_version, pool(""), json!("apiVer"), json!({"variant": "fcos"})];
    for text in cases.iter().map(to_yaml).chain(["a: [".to_owned()]) {
        let mut snapshot = snapshot(&[motd(), pool("worker")]);
        snapshot.add_file("bad.yaml", text.as_bytes());
        assert!(snapshot.is_incomplete(), "{text}");
        assert_says(said(render(&snapshot, Purpose::Serve).pools["worker"].as_ref().unwrap_err()), &["bad.yaml"]);
    }
}

#[test]
fn a_near_miss_of_our_kinds_is_skipped_with_a_warning() {
    let renders = renders(&[
        motd(),
        with(motd(), &["kind"], "Machineconfig"),
        with(motd(), &["apiVersion"], "v1"),
        object("MachineOSConfig", "unrelated", json!({})),
    ]);
    assert!(renders.pools["worker"].is_ok() && renders.findings.len() == 2);
    assert_says(said(&renders.findings), &["did you mean MachineConfig?", "its apiVersion is not"]);
}

#[test]
fn a_name_used_twice_fails_the_pools_of_both() {
    let renders = renders(&[motd(), pool("master"), of_role("master", "motd", json!({}))]);
    assert!(renders.pools.values().all(Result::is_err));
    assert_says(said(&renders.findings), &["2.yaml:6: error: MachineConfig motd", "the other is at 0.yaml:1"]);
    assert_says(refusal(&[motd(), pool("worker")]), &["MachineConfigPool worker: the name is used twice"]);
}

#[test]
fn a_pool_whose_name_is_unsafe_in_a_path_is_an_error_and_not_listed() {
    let renders = renders(&[motd(), pool("../etc")]);
    assert_eq!(renders.pools.keys().collect::<Vec<_>>(), ["worker"]);
    assert_says(said(&renders.findings), &["error: MachineConfigPool ../etc: metadata.name"]);
    assert!(is_valid_name("node-1.example") && !["", "A", "a..b", "-a", "a/b", "a_b"].into_iter().any(is_valid_name));
}

#[test]
fn a_stored_render_comes_back_the_same() {
    let first = rendered(&[motd()]);
    let origins = serde_json::from_str(&serde_json::to_string(&first.origins()).unwrap()).unwrap();
    let second = Rendered::from_object(first.object()).unwrap().with_origins(origins);
    assert_eq!((second.object(), explain(&second)), (first.object(), explain(&first)));
    assert_eq!(rendered(&[json!({"kind": "Moves the files"}), motd()]).origins(), first.origins());
}

#[test]
fn a_foreign_render_is_refused_only_if_a_host_would_fail_on_it() {
    let foreign = |file| Rendered::from_object(&worker("rendered-old", "3.1.0", storage("files", json!([file]))));
    let setuid = foreign(with(file("/a", "a"), &["mode"], 0o4755)).unwrap();
    assert_eq!(setuid.object()["spec"]["config"]["ignition"]["version"], "3.1.0");
    let not_gzip = foreign(with(file("/a", "a"), &["contents", "compression"], "gzip"));
    assert_says(said(&not_gzip.unwrap_err()), &["rendered-old", "gzip"]);
    assert!([json!(null), json!([]), json!({"metadata": 1})].iter().all(|junk| Rendered::from_object(junk).is_err()));
}

#[test]
fn a_render_is_owned_by_its_pool_only_if_the_pool_has_a_uid() {
    assert_eq!(rendered(&[motd()]).object()["metadata"].get("ownerReferences"), None);
    let renders = render(&snapshot(&[motd(), with(pool("worker"), &["metadata", "uid"], "u1")]), Purpose::Serve);
    let object = renders.pools["worker"].as_ref().unwrap().object();
    assert_eq!(object["metadata"]["ownerReferences"][0]["uid"], "u1");
    assert!(is_rendered(object) && !is_rendered(&of_role("worker", "rendered-by-hand", json!({}))));
}
