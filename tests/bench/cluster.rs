//! From sending a change to the API server until two replicas both serve it.

use std::time::Instant;

use serde_json::Value;

use crate::Workload;
use crate::measure::{against, median};
use crate::peers::kubernetes::{Kubernetes, await_ready};
use crate::support::client::{Pointer, exchange};
use crate::support::site::Site;

const CHANGES: usize = 20;

fn send(api: &Pointer, method: &str, name: &str, object: &Value) -> Value {
    let (version, kind) = (object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap().to_lowercase());
    let (body, form) = (object.to_string(), if method == "PATCH" { "merge-patch+json" } else { "json" });
    let headers =
        [&format!("Content-Type: application/{form}"), &format!("Content-Length: {}", body.len()), "Connection: close"];
    let head = api.head(&format!("{method} /apis/{version}/{kind}s{name}"), &headers);
    // HTTP/1.0 gets no chunks.
    let response = exchange(&mut api.connect().unwrap(), &(head.replacen("HTTP/1.1", "HTTP/1.0", 1) + &body)).unwrap();
    assert!(response.status < 300, "{}", response.text());
    serde_json::from_slice(&response.body).unwrap()
}

/// Without kubectl, whose start would be counted.
pub fn patch(cluster: &Kubernetes, object: &Value) {
    send(&cluster.client(), "PATCH", &format!("/{}", object["metadata"]["name"].as_str().unwrap()), object);
}

/// Returns them as they were stored.
pub fn create_all(cluster: &Kubernetes, objects: &[Value]) -> Vec<Value> {
    let api = &cluster.client();
    std::thread::scope(|scope| {
        let lane =
            |part| scope.spawn(move || Vec::from_iter(<[Value]>::iter(part).map(|item| send(api, "POST", "", item))));
        Vec::from_iter(objects.chunks(objects.len().div_ceil(8)).map(lane))
            .into_iter()
            .flat_map(|item| item.join().unwrap())
            .collect()
    })
}

pub fn run(workload: &Workload) {
    if !crate::peers::present(&["etcd", "kube-apiserver", "kubectl"]) {
        return;
    }
    let (cluster, input, sites) = (Kubernetes::with_deployment(), workload.site(), [Site::empty(), Site::empty()]);
    cluster.kubectl(&format!("create -R -f {}", input.path("manifests").display())).ok();
    cluster.apply(&[workload.change("first")]);
    let replicas = sites.each_ref().map(|site| cluster.replica(site, "--advertise 127.0.0.1"));
    replicas.iter().for_each(await_ready);
    let pointer = sites[0].mint(&format!("{} {}", workload.pool, cluster.admin()));
    let await_both = |text: &str| replicas.iter().for_each(|replica| pointer.at(replica.port).await_motd(text));
    await_both("first");
    let measure = |edition: usize| {
        let started = Instant::now();
        patch(&cluster, &workload.change(&edition.to_string()));
        // By a header first, as fetching whole configs in a loop would take the processor from the replicas.
        let name = |port| pointer.at(port).send(&format!("HEAD {}", pointer.path), &[]).rendered();
        let old = name(replicas[0].port);
        crate::support::wait_until("both replicas", || replicas.iter().all(|replica| name(replica.port) != old));
        let seconds = started.elapsed().as_secs_f64();
        await_both(&edition.to_string());
        seconds
    };
    let seconds: Vec<_> = (0..CHANGES).map(measure).collect();
    let slowest = seconds.iter().copied().fold(0.0, f64::max);
    println!("{CHANGES} changes; seconds: median {:.2}, slowest {}", median(seconds), against(slowest, 1.0));
}
