//! A cluster that knows as many machines and tokens as the manual allows.

use serde_json::{Map, Value, json};

use crate::peers::kubernetes::{Kubernetes, NAMESPACE, await_ready};
use crate::peers::needs;
use crate::support::manifests::{motd, noise, pool};
use crate::support::site::Site;
use crate::support::wait_until;

const VISITORS: usize = 20_000;
const TOKENS: usize = 50_000;
const SEEDS: usize = 50;

/// Six boots, which is as much as a timeline keeps.
fn timeline(number: usize, random: &mut fastrand::Rng) -> Value {
    let mut events = Vec::new();
    for _ in 0..6 {
        let time = jiff::Timestamp::now() - jiff::SignedDuration::from_nanos(random.i64(0..1 << 48));
        let rendered = format!("rendered-worker-{:032x}", random.u128(..));
        let address = format!("10.0.{}.{}", number / 256, number % 256);
        let common = json!({"time": time, "address": address, "pool": "worker", "rendered": rendered});
        for (event, field) in [("fetched-pool", "has_more"), ("fetched-overlay", "has_check_in")] {
            let entry = events.push_mut(common.clone());
            entry["event"] = event.into();
            entry[field] = true.into();
        }
    }
    json!({"events": events})
}

/// A replica reads every ConfigMap that has the fleet's label, and writes what it finds to the 32 of its own.
fn seed(cluster: &Kubernetes, number: usize, notes: &Value) {
    let labels = json!({"machine-config-server/fleet": "true", "seed": "true"});
    let metadata = json!({"name": format!("seed-{number}"), "namespace": NAMESPACE, "labels": labels});
    let data = json!({"notes.json": notes.to_string()});
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
    cluster.site.write(&format!("seeds/{number}.json"), map.to_string());
}

/// Returns once a replica has written its own ConfigMaps, and only those are left.
fn share_seeds(cluster: &Kubernetes, site: &Site, maps: usize) {
    cluster.apply(&[motd("worker", ""), pool("worker")]);
    cluster.kubectl("create -f seeds").ok();
    let replica = cluster.replica(site, "--advertise 127.0.0.1");
    await_ready(&replica);
    let list = format!("-n {NAMESPACE} get configmaps -l machine-config-server/fleet,!seed --no-headers");
    wait_until("the ConfigMaps", || cluster.kubectl(&list).ok().matches("-fleet-").count() >= maps);
    replica.stop();
    cluster.kubectl(&format!("-n {NAMESPACE} delete configmaps -l seed --wait=false")).ok();
}

fn count(cluster: &Kubernetes, site: &Site, command: &str) -> usize {
    site.run(&format!("{command} -o json {}", cluster.admin())).json().as_array().unwrap().len()
}

#[test]
fn the_config_maps_hold_as_many_machines_and_tokens_as_the_limits_say() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let cluster = Kubernetes::with_deployment();
    let site = Site::empty();
    let mut random = fastrand::Rng::with_seed(1);
    for number in 0..SEEDS {
        let mut hosts = Map::new();
        for visitor in (number..VISITORS).step_by(SEEDS) {
            hosts.insert(format!("node-{visitor}.example.test"), timeline(visitor, &mut random));
        }
        seed(&cluster, number, &json!({"hosts": hosts}));
        let mut tokens = Map::new();
        for token in (number..TOKENS).step_by(SEEDS) {
            let id = format!("{:016x}", random.u64(..));
            let claims = json!({"jti": id, "pool": "worker", "host": format!("node-{token}.example.test")});
            tokens.insert(
                id,
                json!({"claims": claims, "made": random.u32(..1 << 30), "last_used": random.u32(..1 << 30)}),
            );
        }
        seed(&cluster, SEEDS + number, &json!({"tokens": tokens}));
    }
    share_seeds(&cluster, &site, 32);
    assert_eq!(count(&cluster, &site, "fleet"), VISITORS);
    assert_eq!(count(&cluster, &site, "token list"), TOKENS);
}

#[test]
fn timelines_that_cannot_fit_are_left_out_and_do_not_block_their_config_map() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let cluster = Kubernetes::with_deployment();
    let site = Site::empty();
    // Where a name is kept depends on a sum of its letters, in which one more here and seven less there cancel out.
    let names = ["ah", "ba"].map(|end| format!("node-{end}"));
    for (number, name) in names.iter().enumerate() {
        let units = [noise(number as u64, 900_000)];
        let event = json!({"time": jiff::Timestamp::now(), "address": "192.0.2.1", "event": "checked-in", "os": "", "version": "", "failed_units": units});
        seed(&cluster, number, &json!({"hosts": {name: {"events": [event]}}}));
    }
    share_seeds(&cluster, &site, 1);
    assert_eq!(count(&cluster, &site, "fleet"), 1);
}
