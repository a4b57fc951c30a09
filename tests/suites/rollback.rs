//! `rollback`, from a state directory and from a cluster.

use super::hosts::fleet;
use crate::peers::kubernetes::{Kubernetes, await_ready};
use crate::peers::needs;
use crate::support::manifests::butane_motd;
use crate::support::{assert_has, wait_until};

const FILE: &str = "manifests/pools/worker/motd.bu";

#[test]
fn a_rollback_outlasts_edits_errors_and_a_restart_until_it_is_undone() {
    let site = fleet();
    let server = site.serve("");
    let (a, master) = (site.mint("--host a"), site.pool_pointer("master").fetch().rendered());
    site.run("rollback worker").fails(1, &["no render before"]);
    let first = a.fetch().rendered();
    for text in ["second", "third"] {
        site.write(FILE, butane_motd(&format!("inline: {text}")));
        a.await_motd(text);
    }
    site.write("manifests/broken.yaml", "apiVersion: machineconfiguration.openshift.io/v1\n[");
    server.wait_for_log("broken.yaml");
    site.run("rollback worker").ok();
    assert_eq!(a.motd().unwrap(), "second");
    site.run(&format!("rollback worker --to {master}")).fails(1, &["not a render of pool worker"]);
    site.run(&format!("rollback worker --to {first}")).ok();
    assert_eq!(a.motd().unwrap(), "worker");

    server.stop();
    std::fs::remove_file(site.path("manifests/broken.yaml")).unwrap();
    site.write(FILE, butane_motd("inline: fourth"));
    site.write("manifests/pools/master/motd.bu", butane_motd("inline: edited"));
    let server = site.serve("");
    site.pool_pointer("master").await_motd("edited");
    assert_eq!(a.at(server.port).motd().unwrap(), "worker");
    assert_has(&site.run("status").ok(), &["rolled back, until `rollback worker --undo`"]);
    site.run("rollback worker --undo").ok();
    assert_eq!(a.at(server.port).motd().unwrap(), "fourth");
    assert_has(&site.run("rollback worker --undo").ok(), &["is not rolled back"]);
}

#[test]
fn a_clusters_rollback_outlasts_an_apply_and_a_restart() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (cluster, site) = (Kubernetes::with_deployment(), fleet());
    let apply = |text: &str| {
        site.write(FILE, butane_motd(&format!("inline: {text}")));
        site.write("manifests/pools/master/motd.bu", butane_motd(&format!("inline: {text}")));
        cluster.site.write("set.yaml", site.run("translate manifests").ok());
        cluster.kubectl("apply -f set.yaml").ok();
    };
    apply("first");
    let replica = cluster.replica(&site, "--advertise 127.0.0.1");
    await_ready(&replica);
    let admin = cluster.admin();
    let [worker, master] = ["worker", "master"].map(|pool| site.mint(&format!("{pool} {admin}")));
    for text in ["first", "second", "first", "third"] {
        apply(text);
        worker.await_motd(text);
    }
    site.run(&format!("rollback worker {admin}")).ok();
    worker.await_motd("first");
    apply("fourth");
    replica.stop();
    let _replica = cluster.replica(&site, &format!("--secure-port {}", worker.port));
    master.await_motd("fourth");
    assert_eq!(worker.motd().unwrap(), "first");
    for flags in ["", &admin] {
        wait_until("the status", || site.run(&format!("status {flags}")).ok().contains("rolled back"));
    }
    site.run("rollback worker --undo").fails(1, &["--kubeconfig"]);
    site.run(&format!("rollback worker --undo {admin}")).ok();
    worker.await_motd("fourth");
}
