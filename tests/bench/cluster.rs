//! From sending a change to the API server until two replicas both serve it.

use std::time::Instant;

use crate::Workload;
use crate::measure::{against, median};
use crate::peers::kubernetes::{Kubernetes, await_ready};
use crate::support::client::exchange;
use crate::support::site::Site;

const CHANGES: usize = 20;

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
    let (api, path) = (cluster.client(), "/apis/machineconfiguration.openshift.io/v1/machineconfigs/zz-benchmark");
    let measure = |edition: usize| {
        let (patch, started) = (workload.change(&edition.to_string()).to_string(), Instant::now());
        let headers = [
            "Content-Type: application/merge-patch+json",
            &format!("Content-Length: {}", patch.len()),
            "Connection: close",
        ];
        let request = api.head(&format!("PATCH {path}"), &headers) + &patch;
        assert_eq!(exchange(&mut api.connect().unwrap(), &request).unwrap().status, 200);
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
