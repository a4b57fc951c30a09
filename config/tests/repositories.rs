//! `check` on a repository, where much is not ours and not all would meet in one cluster.

use mcs_config::*;
use serde_json::json;

use crate::samples::*;

fn manifest(name: &str) -> String {
    to_yaml(&files(name, &[file("/etc/a", "a")]))
}

#[test]
fn other_programs_files_templates_and_patches_are_passed_over_and_counted() {
    let patch = to_yaml(&with(files("50-a", &[]), &["spec", "config"], json!({"storage": {}})));
    let report = Files(&[
        ("base/a.yaml", &manifest("50-a")),
        ("base/kustomization.yaml", "resources: [a.yaml]"),
        ("overlay/kustomization.yaml", "kind: Kustomization\npatches: [{path: patch.yaml}]"),
        ("overlay/patch.yaml", &patch),
        ("chart/Chart.yaml", "apiVersion: v2\nname: chart"),
        ("chart/values.yaml", "ignition: {enabled: true}\nvariant: blue"),
        ("chart/templates/a.yaml", &manifest("50-a")),
        ("jinja/a.yaml", "kind: MachineConfig\nmetadata: {{ metadata }}"),
        ("envsubst/a.yaml", &manifest("50-${ROLE}")),
        ("playbook.yml", "- hosts: all\n  tasks: []"),
        ("vault.yml", "$ANSIBLE_VAULT;1.1;AES256\n3132"),
        ("grafana.yaml", "apiVersion: 1\nproviders: []"),
        ("app.yaml", "apiVersion: apps/v1\nkind: Deployment\nspec: {}\nspec: {}"),
    ])
    .check();
    assert_eq!((said(&report.findings).as_str(), report.files.checked, report.files.passed_over), ("", 1, 12));
}

#[test]
fn what_may_be_ours_and_broken_is_not_passed_over() {
    let script = format!("{}# podman ps --format '{{{{.ID}}}}'\n\n\n\n\tbroken: [", manifest("50-a"));
    for text in ["apiVers", "apiVersion: machineconfig", "spec: {config: {ignition: {}}}", "a: [", &script] {
        assert!(Files(&[("a.yaml", text)]).check().has_errors(), "{text}");
    }
    let unfilled = manifest("50-a").replace("data:", "data:;base64,${A}#");
    assert!(Files(&[("a.yaml", &unfilled), ("pools/worker/a.bu", &fcos(""))]).check().has_errors());
}

#[test]
fn one_name_clashes_in_one_folder_and_its_subfolders_and_not_in_two_clusters() {
    let clashes = |paths: [&str; 2]| {
        Files(&paths.map(|path| (path, manifest("50-a"))).each_ref().map(|(path, text)| (*path, text.as_str())))
            .check()
            .has_errors()
    };
    assert!(!clashes(["clusters/a/x/a.yaml", "clusters/b/a.yaml"]));
    assert!(clashes(["clusters/a/a.yaml", "clusters/a/b.yaml"]));
    assert!(clashes(["a.yaml", "old/a.yaml"]));
}

#[test]
fn openshifts_own_pools_and_daemon_are_implied() {
    let roles = json!([{"key": ROLE_LABEL, "operator": "In", "values": ["worker", "infra"]}]);
    let infra = with(pool("infra"), &["spec", "machineConfigSelector"], json!({"matchExpressions": roles}));
    let realtime = of_role("infra", "50-rt", json!({"kernelType": "realtime"}));
    for objects in [vec![infra.clone()], vec![infra, realtime, of_role("master", "50-m", json!({}))]] {
        assert_eq!(said(&check(&as_files(&objects)).findings), "");
    }
}

#[test]
fn a_machine_config_inside_another_kind_is_reported_and_a_reference_is_not() {
    let inner = files("50-inner", &[]);
    for (wrapper, is_reported) in [
        (json!({"kind": "Policy", "spec": {"templates": [{"objectDefinition": inner}]}}), true),
        (json!({"kind": "ConfigMap", "data": {"config": to_yaml(&inner)}}), true),
        (
            json!({"kind": "Application", "spec": {"ignoreDifferences": [{"kind": "MachineConfig", "name": "a"}]}}),
            false,
        ),
    ] {
        assert_eq!(check(&as_files(&[wrapper])).findings.iter().any(|it| it.id == Rule::WrappedConfig), is_reported);
    }
}

#[test]
fn the_docs_list_every_id() {
    let page = include_str!("../../docs/checks.md");
    for rule in <Rule as strum::IntoEnumIterator>::iter() {
        assert!(page.contains(&format!("`{rule}`")), "{rule}");
    }
}
