//! The hand-off from the bootstrap server to the cluster's.

use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Value, json};

use super::assets::ASSETS;
use super::netboot::A;
use super::secrets::labelled_secret;
use crate::peers::ignition::Host;
use crate::peers::kubernetes::{Kubernetes, await_ready};
use crate::peers::{haproxy, needs};
use crate::support::client::Pointer;
use crate::support::manifests::{fcos, host, motd, overlay};
use crate::support::mirror::Mirror;
use crate::support::netboot::{BootPort, await_image, installed_by, small_image};
use crate::support::server::Server;
use crate::support::site::Site;
use crate::support::{assert_has, free_port, wait_until};

const MOST_BOOTS: usize = 400;

/// An install whose bootstrap server and one replica have fixed ports.
struct Install {
    cluster: Kubernetes,
    site: Site,
    advertised: u16,
    bootstrap_port: u16,
    replica_port: u16,
}

impl Install {
    fn new() -> Self {
        let site = Site::new();
        site.put("master-0", &overlay("master-0", "master"));
        Self::of(site, "")
    }

    fn of(site: Site, flags: &str) -> Self {
        let [advertised, bootstrap_port, replica_port] = [(); 3].map(|()| free_port());
        site.run(&format!("{ASSETS} --advertise 127.0.0.1:{advertised} {flags}")).ok();
        Self { cluster: Kubernetes::start(), site, advertised, bootstrap_port, replica_port }
    }

    fn bootstrap_words(&self, flags: &str) -> String {
        format!(
            "bootstrap --manifest-dir out/bootstrap/manifests --secure-port {} --handoff-kubeconfig admin.conf \
             --handoff-manifests out/manifests {flags}",
            self.bootstrap_port
        )
    }

    fn bootstrap(&self, flags: &str) -> Server {
        self.site.start(&self.bootstrap_words(&format!("--handoff-to https://127.0.0.1:{} {flags}", self.replica_port)))
    }

    fn cluster_comes_up(&self) {
        self.site.write("admin.conf", self.cluster.site.read("admin.conf"));
        wait_until("the manifests", || !self.cluster.get("mcp worker").is_null());
    }

    fn replica(&self, site: &Site) -> Server {
        self.cluster.replica(site, &format!("--no-new-pki --secure-port {}", self.replica_port))
    }

    /// No kubelet runs here, so the test reports a replica's pod as one would.
    fn report_pod(&self, name: &str, ports: Value, ready: &str) {
        let container = json!({"name": "server", "image": "none", "ports": ports});
        let metadata = json!({
            "name": name,
            "namespace": "machine-config-server",
            "labels": {"app.kubernetes.io/name": "machine-config-server"},
        });
        let spec = json!({"serviceAccountName": "machine-config-server", "containers": [container]});
        self.cluster.apply(&[json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})]);
        let status = json!({
            "podIP": "127.0.0.1",
            "podIPs": [{"ip": "127.0.0.1"}],
            "conditions": [{"type": "Ready", "status": ready}],
        });
        self.cluster.set_status(&format!("-n machine-config-server pod {name}"), &status);
    }

    fn pointer(&self, name: &str) -> Pointer {
        Pointer::parse(&self.site.read(&format!("out/{name}.ign")))
    }

    #[track_caller]
    fn await_phase(&self, phase: &str) {
        wait_until(phase, || self.site.status()["handoff"]["phase"] == phase);
    }

    #[track_caller]
    fn await_problem(&self, parts: &[&str]) {
        wait_until(parts[0], || {
            self.site.run("status").ok().lines().any(|line| parts.iter().all(|part| line.contains(part)))
        });
    }

    fn bootstrap_health(&self) -> u16 {
        self.pointer("master").at(self.bootstrap_port).get("/healthz").status
    }

    fn listens(&self) -> bool {
        TcpStream::connect(("127.0.0.1", self.bootstrap_port)).is_ok()
    }
}

/// Stops the booting when the test ends, however it does.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn hosts_boot_throughout_a_whole_install_behind_haproxy() {
    needs!("etcd", "kube-apiserver", "kubectl", "ignition", "haproxy");
    let (install, second_port, over) = (Install::new(), free_port(), AtomicBool::new(false));
    let (cluster, sites) = (&install.cluster, [Site::empty(), Site::empty()]);
    let mut bootstrap = install.site.start(&install.bootstrap_words("--drain 3s"));
    let _balancer = haproxy::start(
        &install.site,
        install.advertised,
        &[install.bootstrap_port, install.replica_port, second_port],
        "",
    );
    let (own, revoked) = (install.pointer("master-0"), install.pointer("master-1"));
    install.site.run("token revoke out/master-1.ign").ok();
    let boot = || {
        let host = Host::boot(&own.text);
        assert_eq!([host.read("/etc/motd"), host.read("/etc/hostname")], ["master", "master-0"]);
        host.0.read("cache")
    };
    let first = boot();
    std::thread::scope(|scope| {
        let booting =
            scope.spawn(|| (0..MOST_BOOTS).take_while(|_| !over.load(Relaxed)).map(|_| boot()).collect::<Vec<_>>());
        let stop = StopOnDrop(&over);
        install.await_problem(&["admin.conf", "does not exist"]);
        install.cluster_comes_up();
        install.await_problem(&["no server pod"]);
        let replicas = [
            install.replica(&sites[0]),
            cluster.replica(&sites[1], &format!("--no-new-pki --secure-port {second_port}")),
        ];
        for (name, replica) in ["a", "b"].iter().zip(&replicas) {
            await_ready(replica);
            install.report_pod(name, json!([{"name": "https", "containerPort": replica.port}]), "True");
        }
        install.await_phase("done");
        assert!(!install.listens() && bootstrap.is_running());
        assert_eq!(boot(), first);
        revoked.fetch().refused(403, "revoked");
        drop(stop);
        let configs = booting.join().unwrap();
        assert!((2..MOST_BOOTS).contains(&configs.len()) && configs.iter().all(|config| *config == first));
    });
}

#[test]
fn a_difference_holds_it_until_accepted_and_fetched_configs_are_carried_over() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (install, site) = (Install::new(), Site::empty());
    install.site.write("out/manifests/50-machineconfig-00-master.yaml", motd("master", "the cluster's").to_string());
    std::fs::remove_file(install.site.path("out/manifests/50-machineconfig-host-master-0.yaml")).unwrap();
    let bootstrap = install.bootstrap("--drain 1s");
    let fetched = install.pointer("master").at(bootstrap.port).fetch().rendered();
    install.cluster_comes_up();
    let _replica = install.replica(&site);
    install.await_problem(&["pool master differs", &fetched, "/etc/motd"]);
    install.await_problem(&["overlay master-0 differs", "has no overlay"]);
    wait_until("only the two differences", || bootstrap.metric("mcs_handoff_problems") == 2.0);
    assert_eq!((install.bootstrap_health(), bootstrap.metric(r#"mcs_handoff_problems{kind="differs"}"#)), (200, 2.0));
    assert!(!install.cluster.get(&format!("mc {fetched}")).is_null());
    assert_has(&install.site.run("handoff accept").ok(), &["accepted:", "pool master differs"]);
    install.await_phase("done");
    assert!(!install.listens());
}

#[test]
fn a_foreign_ca_or_the_server_itself_is_no_successor_even_when_accepted() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (install, foreign) = (Install::new(), Site::new());
    let _successor = foreign.serve(&format!("--secure-port {}", install.replica_port));
    let bootstrap = install.bootstrap(&format!("--drain 0s --handoff-to https://127.0.0.1:{}", install.bootstrap_port));
    install.site.run("handoff accept").ok();
    install.cluster_comes_up();
    install.await_problem(&["hosts would not trust its certificate"]);
    install.await_problem(&["that is this server"]);
    assert_eq!(
        (install.bootstrap_health(), bootstrap.metric(r#"mcs_handoff_problems{kind="certificate"}"#)),
        (200, 1.0)
    );
    install.site.run("handoff accept --force").ok();
    install.await_phase("done");
}

#[test]
fn it_survives_kill_9_in_each_state_and_a_failing_successor() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (install, site) = (Install::new(), Site::empty());
    let host = install.pointer("master").at(install.bootstrap_port);
    let mut bootstrap = install.bootstrap("--drain 0s");
    let mut survives = |phase: &str| {
        install.await_phase(phase);
        bootstrap.kill();
        bootstrap = install.bootstrap("--drain 0s");
        assert_eq!(host.motd().unwrap(), "master");
        install.await_phase(phase);
    };
    survives("waiting");
    install.cluster_comes_up();
    survives("verifying");
    let mut replica = install.replica(&site);
    survives("draining");
    install.await_problem(&["no other server answers"]);
    let response = host.fetch();
    assert_eq!((install.bootstrap_health(), response.status, response.header("connection")), (503, 200, "close"));
    replica.kill();
    install.await_phase("verifying");
    assert_eq!(install.bootstrap_health(), 200);
    let _replica = install.replica(&site);
    install.await_phase("draining");
    install.site.run("handoff accept").ok();
    install.await_phase("done");

    bootstrap.kill();
    let restart = || {
        let process = install.site.spawn(&mut install.site.command(&install.bootstrap_words("")));
        process.wait_for_log("starting");
        process
    };
    let mut restarted = restart();
    assert_eq!(install.site.status()["mode"], "bootstrap");
    assert!(restarted.is_running() && !install.listens());
    install.site.copy_in(install.site.path("state/store"), "done-store");
    install.site.run("token revoke out/master.ign").fails(1, &["has handed off", "--kubeconfig"]);
    let squatter = std::net::TcpListener::bind(("127.0.0.1", install.bootstrap_port)).unwrap();
    install.site.run("handoff reset").ok();
    restarted.wait_for_log("cannot listen");
    drop(squatter);
    host.await_motd("master");

    // "Done" is for one CA: the same store under new keys is a new install.
    restarted.kill();
    std::fs::remove_dir_all(install.site.path("state")).unwrap();
    std::fs::create_dir(install.site.path("state")).unwrap();
    std::fs::rename(install.site.path("done-store"), install.site.path("state/store")).unwrap();
    restart().wait_for_log("listening port");
}

#[test]
fn a_drain_that_finds_no_other_server_at_the_address_lets_hosts_boot_again() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (install, site) = (Install::new(), Site::empty());
    let _bootstrap = install.bootstrap("--drain 0s");
    install.cluster_comes_up();
    let _replica = install.replica(&site);
    install.await_phase("draining");
    wait_until("/healthz to recover", || install.bootstrap_health() == 200);
    install.await_problem(&["no other server answers"]);
    install.site.run("handoff accept").ok();
    install.await_phase("done");
}

#[test]
fn a_fetched_render_with_odd_metadata_is_carried_over() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (cluster, site) = (Kubernetes::with_deployment(), Site::new());
    site.put("controller", &crate::support::manifests::controller_config());
    let name = site.run("render --manifest-dir manifests --dest-dir base -o json").json()["master"].take();
    let mut odd = motd("master", "odd");
    odd["metadata"] = json!({"name": name, "annotations": [], "labels": "none"});
    site.write(&format!("base/machine-configs/{}.yaml", name.as_str().unwrap()), odd.to_string());
    let flags = format!("--pki-dir keys/pki --bootstrap-{0} --handoff-{0}", &cluster.admin()[2..]);
    let host = site.mint("master --advertise 127.0.0.1 --state-dir keys");
    let server = site.start(&format!("bootstrap --server-basedir base {flags}"));
    assert_eq!(host.at(server.port).motd().unwrap(), "odd");
    wait_until("the render", || !cluster.get(&format!("mc {}", name.as_str().unwrap())).is_null());
}

#[test]
fn an_external_control_planes_servers_are_verified_at_their_load_balancer() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (install, site) = (Install::new(), Site::empty());
    let assets = format!("{ASSETS} --advertise 127.0.0.1:{} --topology External", install.replica_port);
    install.site.run(&format!("{assets} --handoff-to https://lb.example.test:443")).ok();
    let pod = install.site.read("out/bootstrap/machine-config-server-bootstrap-pod.yaml");
    assert_has(&pod, &["--handoff-to=https://lb.example.test:443"]);

    let _bootstrap = install.site.start(&install.bootstrap_words("--drain 0s"));
    install.cluster_comes_up();
    let _replica = install.replica(&site);
    install.await_problem(&["load balancer", "no address yet"]);
    let status = json!({"loadBalancer": {"ingress": [{"ip": "127.0.0.1"}]}});
    install.cluster.set_status("-n machine-config-server service machine-config-server", &status);
    install.await_phase("done");
}

#[test]
fn a_replica_on_the_same_host_waits_for_the_port_and_is_verified_before_it_gets_it() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (install, site, standby) = (Install::new(), Site::empty(), free_port());
    let (port, host) = (install.bootstrap_port, install.pointer("master-0").at(install.bootstrap_port));
    let bootstrap = install.site.start(&install.bootstrap_words("--drain 1h"));
    install.cluster_comes_up();
    install.cluster.apply(&[motd("master", "other")]);
    let ports = json!([{"name": "https", "containerPort": port}, {"name": "standby", "containerPort": standby}]);
    install.report_pod("a", ports, "False");
    install.await_problem(&["server pods is ready", "a is in the state Pending"]);

    let metrics = free_port();
    let flags =
        format!("--no-new-pki --secure-port {port} --standby-port {standby} --metrics-listen 127.0.0.1:{metrics}");
    let replica = Server::at(install.cluster.spawn_replica(&site, &flags), port, metrics);
    install.await_problem(&["pool master differs", "/etc/motd"]);
    assert_eq!(host.motd().unwrap(), "master");
    replica.admin("/readyz").refused(503, "waiting for the config port");

    install.cluster.apply(&[motd("master", "master")]);
    install.await_phase("done");
    await_ready(&replica);
    assert_eq!(host.motd().unwrap(), "master");
    wait_until("the standby port to close", || TcpStream::connect(("127.0.0.1", standby)).is_err());
    assert!(
        !bootstrap.log().contains("WARN") && !replica.log().contains("ERROR"),
        "{}{}",
        bootstrap.log(),
        replica.log()
    );
}

#[test]
fn a_bootstrap_server_that_restarts_and_finds_its_port_taken_by_the_replica_still_finishes() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (mut install, site) = (Install::new(), Site::empty());
    (install.bootstrap_port, install.replica_port) = (install.advertised, install.advertised);
    let bootstrap = install.bootstrap("");
    install.cluster_comes_up();
    install.await_problem(&["that is this server"]);
    drop(bootstrap);
    let _replica = install.replica(&site);
    let words = install.bootstrap_words(&format!("--drain 0s --handoff-to https://127.0.0.1:{}", install.advertised));
    install.site.spawn(&mut install.site.command(&words)).wait_for_log("hand-off: done");
}

#[test]
fn a_cluster_that_does_not_admit_us_yet_is_one_problem_and_no_warning() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let install = Install::new();
    install.cluster.kubectl("create serviceaccount early").ok();
    install.site.write("admin.conf", install.cluster.kubeconfig("unknown"));
    let bootstrap = install.bootstrap("");
    install.await_problem(&["does not admit the kubeconfig's user"]);
    install
        .site
        .write("admin.conf", install.cluster.kubeconfig(install.cluster.kubectl("create token early").ok().trim()));
    install.await_problem(&["more: ", "forbidden"]);
    assert!(bootstrap.log().lines().count() < 20 && !bootstrap.log().contains("WARN"), "{}", bootstrap.log());
}

#[test]
fn hosts_their_states_and_secrets_reach_the_cluster_and_a_successor_that_lacks_one_blocks() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (site, replica_site) = (Site::new(), Site::empty());
    site.put("a", &host("a", "worker", ""));
    site.write(
        "manifests/common/a.host.bu",
        fcos("storage: {files: [{path: /etc/a, contents: {source: 'secret://join/token'}}]}"),
    );
    site.write("secrets/join/token", "value");
    site.write("secrets/join/unused", "other");
    site.run(&format!("{ASSETS} --advertise a.test")).fails(1, &["secret://join/token is in use", "--secrets-dir"]);
    let install = Install::of(site, "--secrets-dir secrets");
    let for_bootstrap = install.site.read("out/bootstrap.ign");
    assert_has(&for_bootstrap, &["/etc/machine-config-server/secrets/join/token"]);
    assert!(!for_bootstrap.contains("unused"));

    let _bootstrap = install.bootstrap("--secrets-dir secrets --drain 0s");
    let (a, cluster) = (install.pointer("a"), &install.cluster);
    a.at(install.bootstrap_port).await_in_overlay("/etc/a", "value");
    let check_in = a.at(install.bootstrap_port).for_check_in();
    install.pointer("worker").at(install.bootstrap_port).await_motd("worker");
    install.cluster_comes_up();
    wait_until("the Host", || !cluster.get("host a").is_null());
    let secret = "-n machine-config-server secret join";
    assert_eq!(cluster.get(secret)["data"], json!({"token": "dmFsdWU="}));
    install.await_problem(&["successor"]);
    cluster.kubectl(&format!("delete {secret}")).ok();
    let _replica = install.replica(&replica_site);
    install.await_problem(&["lacks a secret for overlay a", "secret://join/token"]);
    cluster.apply(&[labelled_secret("join", "stale")]);
    install.await_problem(&["another value of secret://join/token"]);
    cluster.apply(&[labelled_secret("join", "value"), host("a", "master", "")]);
    install.await_problem(&["in the pool master"]);
    cluster.apply(&[host("a", "worker", "")]);
    install.await_phase("draining");

    check_in.at(install.replica_port).report("").refused(503, "record");
    install.site.run("handoff accept").ok();
    install.await_phase("done");
    let carried = "127.0.0.1:fetched a:fetched";
    wait_until("the fleet's state", || {
        [install.site.states(&cluster.admin()), replica_site.states("")] == [carried; 2]
    });
    assert_eq!(check_in.at(install.replica_port).report("").status, 200);
    install.site.run(&format!("fleet wait a {}", cluster.admin())).ok();

    let a = a.at(install.replica_port);
    assert_eq!((a.motd().unwrap(), a.overlay().file("/etc/a").unwrap()), ("worker".into(), "value".into()));
    cluster.kubectl("delete host a").ok();
    cluster.apply(&[host("a", "worker", "")]);
    wait_until("the token to be revoked", || a.fetch().status == 403);
}

#[test]
fn an_install_that_spans_the_hand_off_happens_once() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (site, replica_site) = (super::netboot::fleet("fedora-coreos"), Site::empty());
    let mirror = Mirror::start(site.path("manifests"));
    site.put("image", &small_image(&site, "fedora-coreos", "1", &format!("{}/", mirror.url)));
    let install = Install::of(site, "--control-plane-hosts 0 --boot-port 8080");
    assert_has(&install.site.read("out/manifests/30-workload.yaml"), &["--boot-port=8080", "containerPort: 8080"]);
    let bootstrap = install.bootstrap("--boot-port 0 --drain 0s");
    await_image(&install.site, "1");
    let first = BootPort::of(&install.site, &bootstrap);
    install.site.run("fleet arm a b").ok();
    let script = first.ask(A);

    install.cluster_comes_up();
    let flags = format!("--no-new-pki --secure-port {} --boot-port 0", install.replica_port);
    let replica = install.cluster.replica(&replica_site, &flags);
    install.await_phase("draining");
    await_image(&replica_site, "1");
    let second = BootPort::of(&replica_site, &replica);
    let ticket = second.pointer(&script, "config.ign").at(install.replica_port);
    ticket.fetch().refused(503, "record");
    second.ask(A).goes_to_disk("a bootstrap server has");
    let (_, report) = installed_by(&ticket.at(install.bootstrap_port));

    install.site.run("handoff accept").ok();
    install.await_phase("done");
    let admin = install.cluster.admin();
    assert_eq!(install.site.states(&admin), "a:installing b:armed m:declared");
    assert_eq!(report.at(install.replica_port).report("").status, 200);
    second.ask(A).goes_to_disk("not armed");
    install.site.run("fleet disarm b").fails(1, &["has handed off"]);
    assert_eq!(install.site.states("--state armed"), "");
    assert_has(&install.site.run(&format!("fleet disarm b {admin}")).ok(), &["disarmed 1 host"]);
    assert_eq!(install.site.states(&admin), "a:installed b:declared m:declared");
}
