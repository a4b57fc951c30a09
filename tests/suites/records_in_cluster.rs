//! A host's record in a cluster: deletions, restores of etcd, outages, and who owns it during a hand-off.

use serde_json::json;

use super::netboot::{A, M, TABLE, fleet};
use super::records::{B, install};
use crate::peers::kubernetes::{Kubernetes, NAMESPACE, await_ready};
use crate::peers::needs;
use crate::support::mirror::Mirror;
use crate::support::netboot::{BootPort, await_image, small_image};
use crate::support::server::Server;
use crate::support::site::Site;
use crate::support::{assert_has, free_port, wait_until};

/// A server that boots machines, and can be started again at the same config port.
pub struct Node {
    pub site: Site,
    pub server: Server,
    pub boot_port: BootPort,
    words: String,
}

impl Node {
    fn start(site: Site, words: String) -> Self {
        let server = site.start(&words);
        await_image(&site, "1");
        Self { boot_port: BootPort::of(&site, &server), site, server, words }
    }

    pub fn bootstrap(site: Site, flags: &str) -> Self {
        let ports = format!("--boot-port 0 --secure-port {}", free_port());
        Self::start(site, format!("bootstrap --manifest-dir manifests --advertise 127.0.0.1 {ports} {flags}"))
    }

    pub fn replica(cluster: &Kubernetes, port: u16, flags: &str) -> Self {
        let site = Site::empty();
        let flags = format!("--advertise 127.0.0.1 --boot-port 0 --secure-port {port} {flags}");
        let command = cluster.replica_command(&site, &flags);
        let words = Vec::from_iter(command.get_args().map(|word| word.to_str().unwrap())).join(" ");
        let node = Self::start(site, words);
        node.await_pool();
        node
    }

    pub fn await_pool(&self) {
        await_ready(&self.server);
        wait_until("the pool", || self.site.status()["pools"].to_string().contains("rendered-worker-"));
    }

    /// For one that has been killed.
    pub fn restart(&mut self) {
        self.server = self.site.start(&self.words);
        await_image(&self.site, "1");
        self.boot_port = BootPort::of(&self.site, &self.server);
    }
}

/// A fleet whose image a cluster can fetch.
pub fn fleet_with_mirror() -> (Site, Mirror) {
    let site = fleet("fedora-coreos");
    let mirror = Mirror::start(site.path("manifests"));
    site.put("image", &small_image(&site, "fedora-coreos", "1", &format!("{}/", mirror.url)));
    (site, mirror)
}

/// Makes the cluster's objects those of the site's directory.
pub fn apply(cluster: &Kubernetes, site: &Site) {
    cluster.site.write("set.yaml", site.run("translate manifests").ok());
    let wanted = site.read("manifests/hosts.csv");
    for host in cluster.get("hosts")["items"].as_array().unwrap() {
        let name = host["metadata"]["name"].as_str().unwrap();
        if !wanted.contains(&format!("\n{name},")) {
            cluster.kubectl(&format!("delete host {name}")).ok();
        }
    }
    // The webhook may not have seen a deletion yet, and so finds a renamed Host's MAC taken.
    wait_until("the objects to be admitted", || cluster.kubectl("apply -f set.yaml").code == Some(0));
}

/// Starts a bootstrap server that hands off to replicas at those ports, once its site has `admin.conf`.
pub fn bootstrap_for(site: Site, ports: &[u16]) -> Node {
    let successors = Vec::from_iter(ports.iter().map(|port| format!("https://127.0.0.1:{port}"))).join(",");
    Node::bootstrap(site, &format!("--handoff-kubeconfig admin.conf --handoff-to {successors} --drain 0s"))
}

/// Brings the hand-off as far as its drain, where it waits for `handoff accept`.
pub fn begin_hand_off(cluster: &Kubernetes, bootstrap: &Node, ports: &[u16]) -> Vec<Node> {
    apply(cluster, &bootstrap.site);
    bootstrap.site.write("admin.conf", cluster.site.read("admin.conf"));
    cluster.site.copy_in(bootstrap.site.path("state/pki"), "keys");
    let keys = format!("--pki-dir {}", cluster.site.path("keys").display());
    let replicas = Vec::from_iter(ports.iter().map(|port| Node::replica(cluster, *port, &keys)));
    wait_until("the drain", || bootstrap.site.status()["handoff"]["phase"] == "draining");
    replicas
}

#[test]
fn a_deleted_or_renamed_host_has_still_been_up() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let cluster = Kubernetes::with_deployment();
    let (site, _mirror) = fleet_with_mirror();
    let admin = cluster.admin();
    apply(&cluster, &site);
    let mut replica = Node::replica(&cluster, free_port(), "");
    site.run(&format!("fleet arm a b {admin}")).ok();
    install(replica.boot_port, A);
    install(replica.boot_port, B);

    cluster.kubectl("delete host a").ok();
    apply(&cluster, &site);
    site.run(&format!("fleet arm a {admin}")).fails(1, &["a has been up"]);
    site.write("manifests/hosts.csv", TABLE.replace("\na,", "\nrenamed,"));
    apply(&cluster, &site);
    site.run(&format!("fleet arm renamed {admin}")).fails(1, &["renamed has been up"]);
    wait_until("the status", || cluster.get("host renamed")["status"]["state"] == "up");

    // With no replica to see the deletion, the command cannot know. The replica that returns does.
    replica.server.terminate();
    replica.server.finish().ok();
    cluster.kubectl("delete host b").ok();
    apply(&cluster, &site);
    site.run(&format!("fleet arm b {admin}")).ok();
    site.run(&format!("fleet arm renamed --yes {admin}")).ok();
    for disk in ["/dev/other", "/dev/nonesuch"] {
        cluster.kubectl(&format!("patch host renamed --type merge -p {}", json!({"spec": {"disk": disk}}))).ok();
    }
    replica.restart();
    replica.boot_port.ask(B).goes_to_disk("its hardware has been up");
    replica.boot_port.ask(A).goes_to_disk("was edited");
}

#[test]
fn a_restore_of_etcd_revives_no_arming_and_no_token_and_a_host_that_returns_can_boot() {
    needs!("etcd", "etcdctl", "kube-apiserver", "kubectl");
    let mut cluster = Kubernetes::with_deployment();
    let (site, _mirror) = fleet_with_mirror();
    let admin = cluster.admin();
    apply(&cluster, &site);
    let replica = Node::replica(&cluster, free_port(), "");
    let port = replica.boot_port;
    site.run(&format!("fleet arm a b m {admin}")).ok();
    let of_deleted = site.mint(&format!("--host m {admin}"));
    cluster.save_etcd();
    let installed = install(port, A);
    site.run(&format!("fleet disarm b {admin}")).ok();
    cluster.kubectl("delete host m").ok();
    wait_until("the deletion", || of_deleted.fetch().status == 403);

    cluster.restore_etcd();
    for machine in [A, B, M] {
        assert!(!port.ask(machine).boots(), "{machine}");
    }
    wait_until("the records", || site.states(&admin) == "a:up b:declared m:declared");
    wait_until("the Host", || replica.site.states("").contains("m:declared"));
    port.ask(M).goes_to_disk("not armed");
    installed.fetch().refused(403, "revoked");
    of_deleted.fetch().refused(403, "deleted");
    wait_until("the revocations", || site.run(&format!("status -o json {admin}")).json()["revoked_tokens"] == 3);
    site.mint(&format!("--host m {admin}")).await_motd("private-text");
}

#[test]
fn a_token_that_one_replica_ends_is_ended_at_the_other_and_in_the_cluster() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let cluster = Kubernetes::with_deployment();
    let (site, _mirror) = fleet_with_mirror();
    apply(&cluster, &site);
    let [mut leader, follower] = [(); 2].map(|()| Node::replica(&cluster, free_port(), ""));
    let [first, second] = ["a", "b"].map(|name| site.mint(&format!("--host {name} --once {}", cluster.admin())));
    first.at(follower.server.port).boot("");
    wait_until("the leader to refuse it", || first.at(leader.server.port).fetch().status == 403);

    // The record forgets it under a run of later tokens, and the leader is away meanwhile.
    leader.server.kill();
    second.at(follower.server.port).boot("");
    for _ in 0..12 {
        site.mint(&format!("--host b --once {}", cluster.admin())).at(follower.server.port).boot("");
    }
    let listed = || cluster.get(&format!("-n {NAMESPACE} configmap machine-config-server-revoked"))["data"].take();
    wait_until("the list", || listed().as_object().is_some_and(|ids| ids.len() == 14));
    leader.restart();
    wait_until("the leader to refuse it", || second.at(leader.server.port).send("HEAD /hosts/b", &[]).status == 403);
}

#[test]
fn with_the_api_server_hung_no_unarmed_machine_waits_for_another() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let cluster = Kubernetes::with_deployment();
    let (site, _mirror) = fleet_with_mirror();
    apply(&cluster, &site);
    let replica = Node::replica(&cluster, free_port(), "");
    site.run(&format!("fleet arm b {}", cluster.admin())).ok();
    let pointer = site.mint(&format!("--host m --once {}", cluster.admin()));
    cluster.hang_api_server();
    // Were they to wait eight at a time for the API server's timeout, these would take ten minutes.
    std::thread::scope(|scope| {
        let asking = Vec::from_iter((0..320).map(|_| scope.spawn(|| replica.boot_port.ask(A))));
        wait_until("every answer", || asking.iter().all(|thread| thread.is_finished()));
        for thread in asking {
            thread.join().unwrap().goes_to_disk("cannot be read or stored");
        }
    });
    replica.boot_port.ask(B).goes_to_disk("cannot be read or stored");
    assert_eq!(pointer.fetch().status, 200);
}

#[test]
fn only_one_side_of_a_hand_off_decides_and_take_ends_a_dead_servers_claim() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let cluster = Kubernetes::with_deployment();
    let (site, _mirror) = fleet_with_mirror();
    let admin = cluster.admin();
    let ports = [free_port()];
    let mut bootstrap = bootstrap_for(site, &ports);
    bootstrap.site.run("fleet arm a b").ok();
    let replica = begin_hand_off(&cluster, &bootstrap, &ports).remove(0);
    for command in ["arm m", "disarm a"] {
        bootstrap.site.run(&format!("fleet {command} {admin}")).fails(1, &["a bootstrap server has", "handoff take"]);
    }
    assert_has(&bootstrap.site.run(&format!("status {admin}")).ok(), &["Records:", "a bootstrap server has"]);
    assert_has(&bootstrap.site.run(&format!("fleet show a {admin}")).ok(), &["a bootstrap server has"]);
    let pointer = bootstrap.site.mint("--host m");

    bootstrap.server.kill();
    assert_has(&bootstrap.site.run("fleet disarm a").ok(), &["disarmed 1 host"]);
    bootstrap.site.run("token revoke --host m").ok();
    wait_until("the revocation", || pointer.at(replica.server.port).fetch().status == 403);
    for machine in [A, B] {
        replica.boot_port.ask(machine).goes_to_disk("a bootstrap server has");
    }
    bootstrap.restart();
    bootstrap.boot_port.ask(A).goes_to_disk("");
    assert!(bootstrap.boot_port.ask(B).boots());

    // A server that was only paused must yield too.
    bootstrap.server.pause();
    assert_has(&replica.site.run(&format!("handoff take {admin}")).ok(), &["No host is armed"]);
    replica.boot_port.ask(B).goes_to_disk("not armed");
    replica.site.run(&format!("fleet arm a {admin}")).fails(1, &["may have been"]);
    replica.site.run(&format!("fleet arm a --yes {admin}")).ok();
    bootstrap.server.resume();
    bootstrap.boot_port.ask(B).goes_to_disk("has handed off");
    bootstrap.server.kill();
    bootstrap.site.run("fleet disarm a").fails(1, &["--kubeconfig"]);

    bootstrap.restart();
    bootstrap.boot_port.ask(B).goes_to_disk("has handed off");
    bootstrap.site.run("handoff accept").ok();
    wait_until("the end", || bootstrap.site.status()["handoff"]["phase"] == "done");
    assert_eq!(replica.site.states(&format!("--state armed,installing {admin}")), "a:armed");
    install(replica.boot_port, A);
    assert_has(&replica.site.run(&format!("handoff take {admin}")).ok(), &["already"]);
}

#[test]
fn a_cluster_with_no_boot_port_shows_no_host_as_armed() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let cluster = Kubernetes::with_deployment();
    let (site, _mirror) = fleet_with_mirror();
    apply(&cluster, &site);
    site.run(&format!("fleet arm a {}", cluster.admin())).ok();
    let portless_site = Site::empty();
    let _portless = cluster.replica(&portless_site, "--advertise 127.0.0.1");
    wait_until("the reason", || site.run(&format!("fleet {}", cluster.admin())).ok().contains("no --boot-port"));
    wait_until("the status", || cluster.get("host a")["status"]["state"] == "declared");
    let _replica = Node::replica(&cluster, free_port(), "");
    wait_until("the status", || cluster.get("host a")["status"]["state"] == "armed");
}
