//! A control plane on loopback: etcd, kube-apiserver, and kube-controller-manager where a test needs it.

use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::issuer::Issuer;
use crate::support::client::Pointer;
use crate::support::manifests::{config, file};
use crate::support::process::{Outcome, Process, run};
use crate::support::server::Server;
use crate::support::site::Site;
use crate::support::{free_port, wait_for, wait_until};

pub const NAMESPACE: &str = "machine-config-server";
pub const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");
const ADMIN_TOKEN: &str = "admin-token";

pub struct Kubernetes {
    api_server: Option<Process>,
    etcd: Option<Process>,
    pub site: Site,
    pub port: u16,
    etcd_port: u16,
    peer_port: u16,
    /// Where in etcd this cluster lives.
    etcd_prefix: String,
    issuer: Issuer,
}

impl Kubernetes {
    pub fn start() -> Self {
        let (site, [port, etcd_port, peer_port]) = (Site::empty(), [(); 3].map(|()| free_port()));
        let issuer = Issuer::new();
        issuer.issue(&site, 2100);
        site.write("tokens.csv", format!("{ADMIN_TOKEN},admin,1,system:masters\n"));
        let mut cluster = Self {
            api_server: None,
            etcd: None,
            site,
            port,
            etcd_port,
            peer_port,
            etcd_prefix: "/first".into(),
            issuer,
        };
        cluster.site.write("admin.conf", cluster.kubeconfig(ADMIN_TOKEN));
        cluster.start_etcd();
        cluster.start_api_server();
        cluster
    }

    fn member_flags(&self) -> String {
        let peer = format!("http://127.0.0.1:{}", self.peer_port);
        format!("--data-dir etcd --initial-advertise-peer-urls {peer} --initial-cluster default={peer}")
    }

    fn start_etcd(&mut self) {
        let client = format!("http://127.0.0.1:{}", self.etcd_port);
        let flags = format!(
            "{} --unsafe-no-fsync --log-level error --listen-client-urls {client} --advertise-client-urls {client} \
             --listen-peer-urls http://127.0.0.1:{}",
            self.member_flags(),
            self.peer_port
        );
        self.etcd = Some(self.site.spawn(&mut self.site.program("etcd", &flags)));
    }

    pub fn save_etcd(&self) {
        let words = format!("--endpoints 127.0.0.1:{} snapshot save saved.db", self.etcd_port);
        run(&mut self.site.program("etcdctl", &words)).ok();
    }

    /// Goes back to the last [`Self::save_etcd`].
    pub fn restore_etcd(&mut self) {
        self.stop_api_server();
        self.etcd = None;
        std::fs::remove_dir_all(self.site.path("etcd")).unwrap();
        // From etcd 3.6 on, only etcdutl restores.
        let program = if super::find("etcdutl").is_some() { "etcdutl" } else { "etcdctl" };
        run(&mut self.site.program(program, &format!("snapshot restore saved.db {}", self.member_flags()))).ok();
        self.start_etcd();
        self.start_api_server();
    }

    /// It keeps its port, and answers nothing.
    pub fn hang_api_server(&self) {
        self.api_server.as_ref().unwrap().pause();
    }

    pub fn with_deployment() -> Self {
        let cluster = Self::start();
        cluster.deploy();
        cluster
    }

    /// Installs as `docs/kubernetes.md` says.
    pub fn deploy(&self) {
        self.kubectl(&format!("apply --server-side -f {DEPLOY}/crds")).ok();
        self.kubectl(&format!("apply -f {DEPLOY}/kubernetes")).ok();
        self.await_crds();
    }

    /// Puts an empty cluster in its place, with the same URL and certificates.
    pub fn rebuild(&mut self) {
        self.stop_api_server();
        self.etcd_prefix += "-rebuilt";
        self.start_api_server();
    }

    pub fn start_api_server(&mut self) {
        let flags = format!(
            "--etcd-servers http://127.0.0.1:{} --etcd-prefix {} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {} \
             --endpoint-reconciler-type none --tls-cert-file tls.crt --tls-private-key-file tls.key --token-auth-file tokens.csv --client-ca-file ca.crt \
             --service-account-key-file tls.crt --service-account-signing-key-file tls.key --service-account-issuer https://127.0.0.1 \
             --service-cluster-ip-range 127.96.0.0/24 --authorization-mode Node,RBAC \
             --enable-admission-plugins NodeRestriction,OwnerReferencesPermissionEnforcement",
            self.etcd_port, self.etcd_prefix, self.port
        );
        let client = self.client();
        let process = self.api_server.insert(self.site.spawn(&mut self.site.program("kube-apiserver", &flags)));
        let answers = |path| {
            client.try_send(&format!("GET {path}"), &["Connection: close"]).is_ok_and(|response| response.status == 200)
        };
        wait_until("the API server", || {
            assert!(process.is_running(), "the API server ended");
            answers("/readyz") && answers("/api/v1/namespaces/default")
        });
    }

    pub fn client(&self) -> Pointer {
        Pointer::bare(&self.site.read("ca.crt"), self.port, "").with_token(Some(ADMIN_TOKEN))
    }

    pub fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    pub fn start_controllers(&self, controllers: &str) -> Process {
        let flags = format!(
            "--kubeconfig admin.conf --secure-port 0 --leader-elect=false --controllers {controllers} \
             --service-account-private-key-file tls.key --root-ca-file ca.crt"
        );
        self.site.spawn(&mut self.site.program("kube-controller-manager", &flags))
    }

    pub fn kubeconfig(&self, token: &str) -> String {
        let cluster = json!({
            "server": format!("https://127.0.0.1:{}", self.port),
            "certificate-authority": self.site.path("ca.crt"),
        });
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        });
        config.to_string()
    }

    /// As kubeadm leaves it: the CA embedded, and one file for the client's certificate and key.
    pub fn kubelet_kubeconfig(&self, node: &str) -> String {
        let pair = self.site.write("kubelet.pem", self.issuer.client(&format!("system:node:{node}"), "system:nodes"));
        let (ca, port, pair) = (BASE64_STANDARD.encode(self.issuer.pem()), self.port, pair.display());
        format!(
            "clusters:\n- cluster:\n    certificate-authority-data: {ca}\n    server: https://127.0.0.1:{port}\n\
             users:\n- user:\n    client-certificate: {pair}\n    client-key: {pair}\n"
        )
    }

    /// The flag that makes a command act on this cluster.
    pub fn admin(&self) -> String {
        format!("--kubeconfig {}", self.site.path("admin.conf").display())
    }

    pub fn kubectl(&self, words: &str) -> Outcome {
        run(&mut self.site.program("kubectl", &format!("--kubeconfig admin.conf --cache-dir cache {words}")))
    }

    /// Makes it the cluster of `~/.kube/config` for that site's shell.
    pub fn give_access(&self, site: &Site) {
        site.write(".kube/config", self.site.read("admin.conf"));
    }

    pub fn await_webhook(&self) {
        self.site.write("wrong.json", config("50-wrong", "worker", &[file("relative", "x")]).to_string());
        wait_until("the webhook to be called", || {
            self.kubectl("create --dry-run=server -f wrong.json").stderr.contains("denied the request")
        });
    }

    pub fn await_crds(&self) {
        self.kubectl("wait --for condition=Established crd --all").ok();
        wait_until("the CRDs to be served", || self.kubectl("get mc,mcp,controllerconfigs").code == Some(0));
    }

    pub fn try_apply(&self, objects: &[Value]) -> Outcome {
        self.site.write("objects.json", json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
        self.kubectl("apply -f objects.json")
    }

    #[track_caller]
    pub fn apply(&self, objects: &[Value]) {
        self.try_apply(objects).ok();
    }

    pub fn apply_dir(&self, dir: &Path) {
        // The first pass makes the CRDs, and may come too early for their objects.
        self.kubectl(&format!("apply -f {}", dir.display()));
        self.await_crds();
        self.kubectl(&format!("apply -f {}", dir.display())).ok();
    }

    /// `Null` if it is not there.
    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {what} -o json")).stdout).unwrap_or_default()
    }

    #[track_caller]
    pub fn set_status(&self, what: &str, status: &Value) {
        self.site.write("patch.json", json!({"status": status}).to_string());
        self.kubectl(&format!("patch {what} --subresource status --type merge --patch-file patch.json")).ok();
    }

    /// Writes `pod.conf`, with no more rights than the ServiceAccount's.
    pub fn lend_account(&self, site: &Site, namespace: &str) {
        let token = wait_for("the ServiceAccount", || {
            Some(self.kubectl(&format!("-n {namespace} create token machine-config-server")))
                .filter(|made| made.code == Some(0))
        });
        site.write("pod.conf", self.kubeconfig(token.stdout.trim()));
    }

    /// A standalone replica, as the generated workload would run it.
    #[track_caller]
    pub fn replica(&self, site: &Site, flags: &str) -> Server {
        Server::await_listening(self.spawn_replica(site, flags))
    }

    pub fn spawn_replica(&self, site: &Site, flags: &str) -> Process {
        site.spawn(&mut self.replica_command(site, flags))
    }

    pub fn replica_command(&self, site: &Site, flags: &str) -> Command {
        if !site.path("pod.conf").exists() {
            self.lend_account(site, NAMESPACE);
        }
        let port = free_port();
        let webhook = format!("--webhook-port {port} --webhook-url https://127.0.0.1:{port}/validate");
        site.command(&format!("start --standalone --kubeconfig pod.conf {webhook} {flags}"))
    }
}

pub fn await_ready(server: &Server) {
    wait_until("the replica to be ready", || server.admin("/readyz").status == 200);
}
