//! The documented `translate`, `kubectl apply` and `prune`, on a table of 1,000 and of 10,000 hosts.

use crate::Workload;
use crate::measure::{megabytes, seconds_of};
use crate::peers::kubernetes::Kubernetes;
use crate::support::site::Site;
use crate::support::{documented, wait_until};
use crate::table::{table, template, write_fleet};

pub fn run(workload: &Workload) {
    if !crate::peers::present(&["etcd", "kube-apiserver", "kubectl"]) {
        return;
    }
    for count in [1000, 10_000] {
        println!("{count} Hosts");
        measure(workload, count);
    }
}

fn measure(workload: &Workload, count: u32) {
    let cluster = Kubernetes::with_deployment();
    let site = workload.site();
    cluster.give_access(&site);
    write_fleet(&site, count, &workload.pool);
    let replica = cluster.replica(&site, "--advertise 127.0.0.1 --secrets-dir secrets");
    cluster.await_webhook();

    println!("  the first apply: {:.1} s", time_apply(&site));
    let host = site.mint(&format!("--host node-0 {}", cluster.admin()));
    let is_served = |text: &str| {
        let overlay = host.overlay();
        overlay.status == 200 && overlay.file("/etc/edition").as_deref() == Some(text)
    };
    wait_until("the first apply", || is_served("first first"));

    for (what, path, contents, expected) in [
        ("a row", "manifests/hosts.csv", table(count, &workload.pool, "second"), "first second"),
        ("the template", "manifests/common/bench.host.bu", template("second"), "second second"),
    ] {
        site.write(path, contents);
        let applying = time_apply(&site);
        let waiting = seconds_of(|| wait_until("the edit", || is_served(expected)));
        println!("  an edit of {what}: the apply takes {applying:.1} s, and it is served {waiting:.2} s after that");
    }
    let status = seconds_of(|| drop(site.run(&format!("status {}", cluster.admin())).ok()));
    println!("  `status --kubeconfig`: {status:.1} s; the replica's peak: {:.0} MB", megabytes(replica.id(), "VmHWM"));
}

fn time_apply(site: &Site) -> f64 {
    let script = documented("gitops.md", "## With kubectl")[0].replace(" fleet ", " manifests ");
    seconds_of(|| drop(site.shell(&script)))
}
