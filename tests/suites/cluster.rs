//! Standalone replicas on a real API server, with only the generated ServiceAccount's rights.

use serde_json::json;

use crate::peers::ignition::Host;
use crate::peers::kubernetes::{Kubernetes, await_ready};
use crate::peers::needs;
use crate::support::client::Pointer;
use crate::support::manifests::{config, file, motd, overlay, pool};
use crate::support::server::Server;
use crate::support::site::Site;
use crate::support::{assert_has, wait_for, wait_until};

const SECRET: &str = "-n machine-config-server secret machine-config-server-pki";

/// Two replicas that start at once, and a worker's pointer.
fn two_replicas(cluster: &Kubernetes) -> ([Site; 2], [Server; 2], Pointer) {
    cluster.apply(&[motd("worker", "first"), pool("worker")]);
    let sites = [Site::empty(), Site::empty()];
    for site in &sites {
        cluster.lend_account(site, "machine-config-server");
    }
    let replicas = sites
        .each_ref()
        .map(|site| cluster.spawn_replica(site, "--advertise 127.0.0.1:22623"))
        .map(Server::await_listening);
    replicas.iter().for_each(await_ready);
    let pointer = sites[0].mint(&format!("worker {}", cluster.admin()));
    for replica in &replicas {
        pointer.at(replica.port).await_motd("first");
    }
    (sites, replicas, pointer)
}

#[test]
fn a_change_reaches_both_replicas_and_the_next_one_outlives_the_leader() {
    needs!("etcd", "kube-apiserver", "kubectl", "ignition");
    let cluster = Kubernetes::with_deployment();
    let (sites, mut replicas, pointer) = two_replicas(&cluster);
    assert_eq!(sites[0].read("state/pki/ca.crt"), sites[1].read("state/pki/ca.crt"));
    assert!(!sites[0].path("state/pki/ca.key").exists());
    cluster.apply(&[overlay("node-a", "worker"), motd("worker", "second")]);
    let own = sites[0].mint(&format!("worker --host node-a {}", cluster.admin()));
    for replica in &replicas {
        pointer.at(replica.port).await_motd("second");
        let host = Host::boot(&own.at(replica.port).text);
        assert_eq!([host.read("/etc/motd"), host.read("/etc/hostname")], ["second", "node-a"]);
    }
    let (name, stored) = (pointer.at(replicas[0].port).fetch().rendered(), cluster.get("mcp worker"));
    assert_eq!(
        [&stored["spec"]["configuration"]["name"], &stored["status"]["configuration"]["name"]],
        [&json!(name); 2]
    );
    assert_has(&cluster.kubectl("get mc,mcp").ok(), &[&name, "node-a", "False"]);
    let offline = Site::empty();
    offline.write("manifests/all.yaml", cluster.kubectl("get mc,mcp -o yaml --show-managed-fields").ok());
    assert_eq!(offline.run("render --manifest-dir manifests --dest-dir out -o json").json()["worker"], name);

    let leads = replicas.each_ref().map(|replica| replica.metric("mcs_leader") == 1.0);
    assert_ne!(leads[0], leads[1]);
    replicas[usize::from(leads[1])].kill();
    cluster.apply(&[motd("worker", "third")]);
    pointer.at(replicas[usize::from(leads[0])].port).await_motd("third");
}

#[test]
fn without_the_api_server_a_store_serves_and_an_empty_one_says_503() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let mut cluster = Kubernetes::with_deployment();
    let (sites, [mut first, second], pointer) = two_replicas(&cluster);
    let revoked = sites[0].mint(&format!("worker {}", cluster.admin()));
    sites[0].run(&format!("token revoke {} {}", revoked.token.as_ref().unwrap(), cluster.admin())).ok();
    wait_until("the revocation", || {
        [&first, &second].iter().all(|replica| revoked.at(replica.port).fetch().status == 403)
    });
    cluster.stop_api_server();
    wait_until("the source to be stale", || second.metric("mcs_source_stale_seconds") > 0.0);
    first.kill();
    let first = cluster.replica(&sites[0], "");
    assert_eq!((first.admin("/readyz").status, pointer.at(first.port).motd().as_deref()), (200, Some("first")));
    revoked.at(first.port).fetch().refused(403, "revoked");

    second.stop();
    std::fs::remove_dir_all(sites[1].path("state/store")).unwrap();
    let second = cluster.replica(&sites[1], "");
    assert_eq!(
        [second.admin("/readyz"), pointer.at(second.port).get("/healthz"), pointer.at(second.port).fetch()]
            .map(|response| response.status),
        [503; 3]
    );
    cluster.start_api_server();
    cluster.apply(&[motd("worker", "caught up")]);
    for replica in [&first, &second] {
        pointer.at(replica.port).await_motd("caught up");
        wait_until("the source to be fresh", || replica.metric("mcs_source_stale_seconds") == 0.0);
    }
}

#[test]
fn a_partial_list_is_never_rendered() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (cluster, site) = (Kubernetes::with_deployment(), Site::empty());
    // More than two pages of the list.
    let configs =
        (0..210).map(|index| config(&format!("c{index:03}"), "worker", &[file(&format!("/etc/{index}"), "x")]));
    cluster.site.write(
        "many.json",
        json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(configs.chain([pool("worker")]))})
            .to_string(),
    );
    cluster.kubectl("create --validate=false -f many.json").ok();
    let rights = cluster.get("clusterrole machine-config-server-standalone");
    cluster
        .kubectl(
            r#"patch clusterrole machine-config-server-standalone --type json -p [{"op":"remove","path":"/rules/0"}]"#,
        )
        .ok();
    let replica = cluster.replica(&site, "--advertise 127.0.0.1");
    replica.wait_for_log("cannot watch MachineConfig objects");
    replica.wait_for_log("leading");
    assert_eq!((replica.admin("/readyz").status, cluster.get("mcp worker")["status"].is_null()), (503, true));
    let restore = json!([{"op": "replace", "path": "/rules", "value": rights["rules"]}]);
    cluster.kubectl(&format!("patch clusterrole machine-config-server-standalone --type json -p {restore}")).ok();
    await_ready(&replica);
    let pointer = site.mint(&format!("worker {}", cluster.admin()));
    let first = wait_for("the first render", || Some(pointer.fetch()).filter(|response| response.status == 200));
    assert_eq!(first.json()["storage"]["files"].as_array().unwrap().len(), 210);
    assert_eq!(site.run(&format!("history worker -o json {}", cluster.admin())).json().as_array().unwrap().len(), 1);
}

#[test]
fn a_deleted_secret_is_put_back_and_its_keys_rotate_on_every_replica() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let cluster = Kubernetes::with_deployment();
    let waiting_site = Site::empty();
    let waiting = cluster.replica(&waiting_site, "--no-new-pki");
    waiting.wait_for_log("waiting for the Secret");
    assert_eq!((waiting.admin("/readyz").status, cluster.get(SECRET).is_null()), (503, true));
    let (sites, replicas, old) = two_replicas(&cluster);
    let on_all = |what: &str, holds: &dyn Fn(u16) -> bool| {
        wait_until(what, || replicas.iter().chain([&waiting]).all(|replica| holds(replica.port)));
    };
    on_all("the keys", &|port| old.at(port).motd().is_some());
    let keys = cluster.get(SECRET)["data"].clone();
    cluster.kubectl(&format!("delete --wait=false {SECRET}")).ok();
    assert_eq!(
        wait_for("the Secret", || Some(cluster.get(SECRET)["data"].clone()).filter(|data| !data.is_null())),
        keys
    );

    let on_cluster = |words: &str| sites[0].run(&format!("{words} {}", cluster.admin())).ok();
    sites[0].run("token rotate-key").fails(1, &["--kubeconfig"]);
    on_cluster("token rotate-key --overlap 0s");
    on_all("the new token key", &|port| old.at(port).fetch().status == 511);
    on_cluster("ca rotate trust");
    let new = Pointer::parse(&on_cluster("pointer worker"));
    on_cluster("ca rotate switch");
    on_cluster("ca rotate retire");
    on_all("the new CA", &|port| old.at(port).try_send("GET /healthz", &[]).is_err() && new.at(port).motd().is_some());
}

#[test]
fn a_failed_render_is_a_condition_and_an_event_and_a_pin_rolls_back() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (cluster, site) = (Kubernetes::with_deployment(), Site::empty());
    cluster.apply(&[motd("worker", "first"), pool("worker")]);
    let replica = cluster.replica(&site, "--advertise 127.0.0.1");
    await_ready(&replica);
    let pointer = site.mint(&format!("worker {}", cluster.admin()));
    pointer.await_motd("first");
    let first = pointer.fetch().rendered();
    cluster.apply(&[motd("worker", "second")]);
    pointer.await_motd("second");
    // With no replica up, the webhook lets it pass.
    replica.stop();
    cluster.apply(&[config("50-bad", "worker", &[file("relative", "x")])]);
    std::fs::remove_dir_all(site.path("state")).unwrap();
    let replica = cluster.replica(&site, "");
    pointer.at(replica.port).await_motd("second");
    wait_until("the Event", || cluster.kubectl("get events").ok().contains("50-bad"));
    let condition = cluster.get("mcp worker")["status"]["conditions"][0].clone();
    assert_eq!([&condition["type"], &condition["status"]], ["RenderDegraded", "True"]);
    assert_has(&site.run(&format!("status {}", cluster.admin())).ok(), &["held at its last good config", "50-bad"]);

    cluster.kubectl(&format!("annotate mcp worker machine-config-server/pin={first}")).ok();
    pointer.at(replica.port).await_motd("first");
    assert_has(&site.run("status").ok(), &[&format!("{first}  pinned")]);
    let history = || site.run(&format!("history worker -o json {}", cluster.admin())).json();
    wait_until("the fetches to be noted", || {
        history().as_array().unwrap().iter().all(|render| render["last_fetched"].is_string())
    });
    let names = [0, 1].map(|index| history()[index]["name"].as_str().unwrap().to_owned()).join(" ");
    assert_has(&site.run(&format!("diff {names} {}", cluster.admin())).ok(), &["/etc/motd"]);
}

#[test]
fn it_refuses_to_start_beside_openshifts_operator() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (cluster, site) = (Kubernetes::with_deployment(), Site::empty());
    cluster.kubectl("create namespace openshift-machine-config-operator").ok();
    cluster
        .kubectl("-n openshift-machine-config-operator create deployment machine-config-controller --image none")
        .ok();
    cluster.spawn_replica(&site, "").finish().fails(1, &["machine-config-operator is here", "without --standalone"]);
    assert!(cluster.get(SECRET).is_null());
}

#[test]
fn pointers_name_the_replicas_machine_until_a_name_is_chosen() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (cluster, site) = (Kubernetes::with_deployment(), Site::empty());
    cluster.apply(&[motd("worker", "first"), pool("worker")]);
    let replica = cluster.replica(&site, "");
    await_ready(&replica);
    let mint = |flags: &str| site.mint(&format!("worker {flags} {}", cluster.admin()));
    let (default, chosen, later) = (mint(""), mint("--advertise api.example.test"), mint(""));
    assert_eq!((later.name.as_str(), later.port), ("api.example.test", replica.port));
    for pointer in &[chosen, later, default] {
        pointer.await_motd("first");
    }
}

#[test]
fn what_was_deleted_while_no_replica_ran_costs_no_key_no_revocation_and_no_hasty_render() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let cluster = Kubernetes::with_deployment();
    let (sites, replicas, pointer) = two_replicas(&cluster);
    cluster.apply(&[config("50-extra", "worker", &[file("/etc/motd", "extra")])]);
    for replica in &replicas {
        pointer.at(replica.port).await_motd("extra");
    }
    assert_has(&sites[0].run(&format!("explain worker {}", cluster.admin())).ok(), &["50-extra (overrides 00-worker)"]);
    sites[0].run(&format!("token revoke 0123456789abcdef --force {}", cluster.admin())).ok();
    wait_until("the revocation", || sites[0].status()["revoked_tokens"] == 1);
    for replica in replicas {
        drop(replica.stop());
    }
    let revocations = "-n machine-config-server configmap machine-config-server-revoked";
    for object in [SECRET, revocations, "mc 50-extra"] {
        cluster.kubectl(&format!("delete {object}")).ok();
    }
    let started = std::time::Instant::now();
    let cached = cluster.replica(&sites[0], "");
    cached.wait_for_log("leading");
    std::fs::remove_dir_all(sites[1].path("state")).unwrap();
    let fresh = cluster.replica(&sites[1], "");
    pointer.at(cached.port).await_motd("first");
    assert!(started.elapsed().as_secs() >= 5);
    wait_until("the revocation to be put back", || cluster.get(revocations)["data"]["0123456789abcdef"].is_string());
    fresh.wait_for_log("is gone; restore it");
    assert_eq!((fresh.admin("/readyz").status, cluster.get(SECRET).is_null()), (503, true));
}

#[test]
fn a_pointer_asked_for_before_any_replica_runs_says_what_to_wait_for() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (cluster, site) = (Kubernetes::with_deployment(), Site::empty());
    site.run(&format!("pointer worker {}", cluster.admin()))
        .fails(1, &["no server pod is ready yet", "rollout status"]);
    site.run(&format!("pointer worker {} --namespace other", cluster.admin())).fails(1, &["check --namespace"]);
}

#[test]
fn a_replica_names_the_api_server_that_it_cannot_reach() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (mut cluster, site) = (Kubernetes::with_deployment(), Site::empty());
    let replica = cluster.replica(&site, "");
    cluster.stop_api_server();
    replica.wait_for_log(&format!("objects: at https://127.0.0.1:{}", cluster.port));
}
