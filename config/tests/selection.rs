//! Which MachineConfigs a pool takes, and in what order.

use mcs_config::*;
use serde_json::{Value, json};

use crate::samples::*;

fn selected(selector: Value) -> Result<Vec<String>, String> {
    let objects = [
        object("MachineConfigPool", "infra", json!({"machineConfigSelector": selector})),
        of_role("infra", "10-infra", json!({})),
        labelled(of_role("worker", "90-worker", json!({})), "gpu", "yes"),
        of_role("worker", "20-worker", json!({})),
        labelled(object("MachineConfig", "overlay", json!({})), HOST_LABEL, "a"),
    ];
    let render = render(&snapshot(&objects), Purpose::Serve).pools.remove("infra").unwrap();
    render.map(|rendered| rendered.sources().to_vec()).map_err(|errors| said(&errors))
}

fn expression(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})
}

#[test]
fn worker_configs_merge_before_a_custom_pools_own() {
    let sources = selected(expression(ROLE_LABEL, "In", &["infra", "worker", "infra"])).unwrap();
    assert_eq!(sources, ["20-worker", "90-worker", "10-infra"]);
}

#[test]
fn every_operator_selects_as_in_kubernetes_but_never_an_overlay() {
    assert_eq!(selected(expression("gpu", "Exists", &[])).unwrap(), ["90-worker"]);
    assert_eq!(selected(expression("gpu", "DoesNotExist", &[])).unwrap(), ["20-worker", "10-infra"]);
    assert_eq!(selected(expression(ROLE_LABEL, "NotIn", &["worker"])).unwrap(), ["10-infra"]);
    let both = with(expression("gpu", "NotIn", &["yes"]), &["matchLabels", ROLE_LABEL], "worker");
    assert_eq!(selected(both).unwrap(), ["20-worker"]);
}

#[test]
fn a_selector_that_is_empty_invalid_or_matches_nothing_fails_its_pool() {
    assert_says(selected(json!({})).unwrap_err(), &["infra", "is empty"]);
    assert_says(selected(json!({"matchLabels": {"a": "b"}})).unwrap_err(), &["selects no MachineConfig"]);
    assert_says(selected(expression("gpu", "in", &["yes"])).unwrap_err(), &["operator"]);
    assert_says(selected(expression("gpu", "In", &[])).unwrap_err(), &["values"]);
}

#[test]
fn an_unselected_machine_config_is_warned_of_unless_it_is_for_the_bootstrap_host() {
    let objects = ["worker", "workers", "bootstrap"].map(|role| of_role(role, role, json!({})));
    assert_eq!(
        said(&renders(&objects).findings),
        "1.yaml:4: warning: MachineConfig workers: no pool selects it; its role is \"workers\" [unselected]\n"
    );
    assert_eq!(render_role(&snapshot(&objects), "bootstrap").unwrap().unwrap().sources(), ["bootstrap"]);
    assert!(render_role(&snapshot(&objects), "master").is_none());
}

#[test]
fn a_pool_waits_for_what_it_expects_also_after_its_first_render() {
    let waiting = annotated(pool("worker"), EXPECTS_ANNOTATION, "a, b,");
    let [a, b] = ["a", "b"].map(|name| of_role("worker", name, json!({})));
    let outcome = |objects: &[Value]| render(&snapshot(objects), Purpose::Serve).pools.remove("worker").unwrap();
    assert_says(said(&outcome(&[waiting.clone(), a.clone()]).unwrap_err()), &["waits for the MachineConfigs b, which"]);
    assert!(outcome(&[waiting.clone(), a.clone(), b]).is_ok());
    assert!(outcome(&[with(waiting, &["status", "configuration", "name"], "rendered-worker-1"), a]).is_err());
}
