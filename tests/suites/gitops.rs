//! A cluster whose objects come from Flux or Argo CD, or by a server-side apply.

use serde_json::{Value, json};

use super::hosts::fleet;
use crate::peers::flux;
use crate::peers::kubernetes::{DEPLOY, Kubernetes, await_ready};
use crate::peers::needs;
use crate::support::manifests::{butane_motd, config, fcos, file, host, host_template, motd, pool};
use crate::support::site::Site;
use crate::support::{assert_has, documented, wait_until};

fn commit(site: &Site) {
    site.write("translated/fleet.yaml", site.run("translate manifests").ok());
}

#[test]
fn flux_can_try_and_apply_a_new_pool_and_a_renamed_column_and_half_of_it_is_never_served() {
    needs!("etcd", "kube-apiserver", "kubectl", "flux");
    let cluster = Kubernetes::with_deployment();
    let site = fleet();
    flux::install(&cluster, &site);
    let replica = cluster.replica(&site, "--advertise 127.0.0.1");
    cluster.await_webhook();
    commit(&site);
    flux::reconcile(&cluster, &site, "translated");
    await_ready(&replica);
    let first = site.mint(&format!("--host a {}", cluster.admin())).at(replica.port);
    first.await_in_overlay("/etc/ip", "192.0.2.1");

    site.write("manifests/pools/edge/motd.bu", butane_motd("inline: edge"));
    site.write("manifests/common/own.host.bu", host_template().replace("{{ ip }}", "{{ address }}/24"));
    let table = "name,pool,address\na,worker,192.0.2.11\nb,worker,192.0.2.22\nc,worker,192.0.2.3\nd,edge,192.0.2.4\n";
    site.write("manifests/hosts.csv", table);
    commit(&site);
    assert_has(&flux::dry_run(&site, "translated"), &["Host/d created"]);
    assert_has(&site.shell("kubectl diff -f translated || [ $? = 1 ]"), &["+    address: 192.0.2.11"]);
    for object in flux::build(&site, "translated") {
        flux::apply(&cluster, &object);
    }
    first.await_in_overlay("/etc/ip", "192.0.2.11/24");

    // The new cell alone would be a good input for the old template.
    let version_of_unchanged = || cluster.get("mcshost c")["metadata"]["annotations"].take();
    let before = version_of_unchanged();
    site.write("manifests/common/own.host.bu", host_template().replace("{{ ip }}", "{{ address }}/16"));
    site.write("manifests/hosts.csv", table.replace("192.0.2.11", "198.51.100.1"));
    commit(&site);
    let mut objects = flux::build(&site, "translated");
    let last = objects.pop().unwrap();
    for object in &objects {
        flux::apply(&cluster, object);
        if object["metadata"]["name"] == "a" {
            wait_until("the Host to be held", || site.run("status").stdout.contains("is from another table"));
        }
        assert_eq!(first.overlay().file("/etc/ip").unwrap(), "192.0.2.11/24");
    }
    wait_until("the last object to be awaited", || site.run("status").stdout.contains("only 8 of the 9 objects"));
    assert_eq!(first.overlay().file("/etc/ip").unwrap(), "192.0.2.11/24");
    flux::apply(&cluster, &last);
    first.await_in_overlay("/etc/ip", "198.51.100.1/16");
    assert_eq!(version_of_unchanged(), before);
}

#[test]
fn flux_can_apply_plain_manifests_that_need_each_other_and_not_one_that_is_wrong_by_itself() {
    needs!("etcd", "kube-apiserver", "kubectl", "flux");
    let cluster = Kubernetes::with_deployment();
    let site = Site::empty();
    flux::install(&cluster, &site);
    cluster.apply(&[motd("worker", "x"), pool("worker")]);
    let replica = cluster.replica(&site, "--advertise 127.0.0.1");
    await_ready(&replica);
    cluster.await_webhook();

    for (name, object) in
        [("host", host("a", "edge", "192.0.2.1")), ("pool", pool("edge")), ("motd", motd("edge", "edge"))]
    {
        site.write(&format!("plain/{name}.yaml"), object.to_string());
    }
    assert_has(
        &cluster.kubectl(&format!("create --dry-run=server -f {}", site.path("plain").display())).stderr,
        &["Warning:", "the pool edge is unknown"],
    );
    flux::reconcile(&cluster, &site, "plain");
    site.mint(&format!("--host a {}", cluster.admin())).at(replica.port).await_motd("edge");

    site.write("plain/bad.yaml", config("50-bad", "edge", &[file("relative", "x")]).to_string());
    assert_has(&flux::try_dry_run(&site, "plain").stderr, &["denied the request", "absolute"]);
}

#[test]
fn the_replicas_can_be_installed_by_a_server_side_apply_again_and_again() {
    needs!("etcd", "kube-apiserver", "kubectl", "flux");
    let cluster = Kubernetes::start();
    let site = Site::empty();
    flux::install(&cluster, &site);
    site.copy_in(DEPLOY, "deploy");
    site.shell("kubectl apply --server-side -f deploy/crds");
    cluster.await_crds();
    flux::dry_run(&site, "deploy/crds");
    site.shell("kubectl delete -f deploy/crds");

    for _ in 0..2 {
        site.shell(&documented("gitops.md", "## Installing the replicas")[0]);
    }
    flux::reconcile(&cluster, &site, "deploy");
    assert_eq!(cluster.get("-n machine-config-server daemonset machine-config-server")["kind"], "DaemonSet");
}

#[test]
fn the_short_name_reaches_our_hosts_beside_another_projects() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let cluster = Kubernetes::with_deployment();
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let spec = json!({
        "group": "a.example.test",
        "scope": "Cluster",
        "names": {"kind": "Host", "plural": "hosts"},
        "versions": [version],
    });
    let metadata = json!({"name": "hosts.a.example.test"});
    cluster.apply(&[json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})]);
    cluster.await_crds();
    let site = Site::empty();
    cluster.give_access(&site);
    cluster.apply(&[host("ours", "worker", "192.0.2.1")]);
    wait_until("the other kind", || cluster.kubectl("api-resources").stdout.contains("a.example.test"));
    assert!(!site.shell("kubectl get hosts").contains("ours"));
    let printed = site.shell(&documented("hosts.md", "## In a cluster")[0].replace("NAME", "ours"));
    assert_has(&printed, &["worker", "\"ours\" deleted"]);
}

#[test]
fn a_host_and_a_pool_whose_names_are_too_long_for_a_label_are_served() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let cluster = Kubernetes::with_deployment();
    let site = Site::empty();
    cluster.give_access(&site);
    let long_pool = format!("pool-{}", "p".repeat(70));
    let [declared, undeclared] = ["a", "b"].map(|end| format!("{}.rack-1.example.test.{end}", "h".repeat(60)));
    site.write(&format!("manifests/pools/{long_pool}/motd.bu"), butane_motd("inline: long"));
    site.write("manifests/hosts.csv", format!("name,pool\n{declared},{long_pool}\n"));
    for name in [&declared, &undeclared] {
        let own = format!("storage: {{files: [{{path: /etc/own, contents: {{inline: {name}}}}}]}}");
        site.write(&format!("manifests/hosts/{name}/own.bu"), fcos(&own));
    }
    let replica = cluster.replica(&site, "--advertise 127.0.0.1");
    site.shell("machine-config-server translate manifests | kubectl apply -f -");
    await_ready(&replica);
    for name in [&declared, &undeclared] {
        let pointer = site.mint(&format!("{long_pool} --host {name} {}", cluster.admin())).at(replica.port);
        pointer.await_motd("long");
        let overlay = pointer.get(&format!("/hosts/{name}"));
        assert_eq!(&overlay.file("/etc/own").unwrap(), name);
        assert_has(&site.run(&format!("explain {name} --manifest-dir manifests")).ok(), &[&overlay.rendered()]);
    }

    let mut mislabelled: Value = motd("worker", "x");
    mislabelled["metadata"]["labels"]["owner"] = "two words".into();
    site.put("mislabelled", &mislabelled);
    site.run("translate manifests").fails(1, &["00-worker", "Kubernetes would refuse it", "\"owner\""]);
}
