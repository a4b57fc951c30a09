//! Standing in for OpenShift's bootstrap server.

use serde_json::{Value, json};

use crate::peers::issuer::Issuer;
use crate::support::assert_has;
use crate::support::client::{Pointer, trusting};
use crate::support::manifests::{controller_config, motd, overlay};
use crate::support::server::Server;
use crate::support::site::Site;

const KUBECONFIG: &str = "clusters:\n- name: local\n  cluster: {server: 'https://api.example.test:6443'}\n";
const DROP_IN: &str =
    "bootstrap --server-basedir base --bootstrap-kubeconfig kubeconfig --cert tls.crt --key tls.key --allow-anonymous";

fn rendered_site() -> Site {
    let site = Site::new();
    site.put("controller", &controller_config());
    site.run("render --manifest-dir manifests --dest-dir base").ok();
    site.write("kubeconfig", KUBECONFIG);
    Issuer::new().issue(&site, 2100);
    site
}

fn master(site: &Site, server: &Server) -> Pointer {
    Pointer::bare(&site.read("ca.crt"), server.port, "/config/master")
}

#[test]
fn what_render_wrote_is_served_with_the_daemons_files_to_the_control_plane_only() {
    let site = rendered_site();
    site.write("base/registry.crt", "the registry's CA");
    let server = site.start(&format!(
        "{DROP_IN} --payload-version=4.20.0 --v=2 --bootstrap-certs registry.example.test:5000=registry.crt"
    ));
    let response = master(&site, &server).fetch();
    assert_eq!(response.file("/etc/kubernetes/kubeconfig").unwrap(), KUBECONFIG);
    assert_eq!(response.file("/etc/kubernetes/kubelet-ca.crt").unwrap(), "the kubelet's CA");
    assert_eq!(response.file("/etc/docker/certs.d/registry.example.test:5000/ca.crt").unwrap(), "the registry's CA");
    let annotations: Value =
        serde_json::from_str(&response.file("/etc/machine-config-daemon/node-annotations.json").unwrap()).unwrap();
    assert_eq!(annotations["machineconfiguration.openshift.io/currentConfig"], response.rendered());
    assert!(site.path(&format!("base/machine-configs/{}.yaml", response.rendered())).exists());
    for private in ["/etc/kubernetes/kubeconfig", "/etc/mcs-machine-config-content.json"] {
        assert_eq!(response.entry(private).unwrap()["mode"], 0o600);
    }
    master(&site, &server).get("/config/worker").refused(503, "withholds");

    site.put("master", &motd("master", "rendered again"));
    site.put("node-a", &overlay("node-a", "master"));
    site.run("render --manifest-dir manifests --dest-dir base").ok();
    master(&site, &server).await_motd("rendered again");
    assert_eq!(site.status()["overlays"], 1);
}

#[test]
fn a_base_directory_needs_a_controller_config() {
    let site = rendered_site();
    std::fs::remove_file(site.path("base/controller-config/machine-config-controller.yaml")).unwrap();
    site.run(DROP_IN).fails(1, &["ControllerConfig"]);
}

#[test]
fn the_tls_profile_and_upstreams_flags_decide_versions_and_suites() {
    let site = rendered_site();
    let speaks_12 = |server: &Server| {
        let old = Pointer { tls: trusting(&site.read("ca.crt"), &[&rustls::version::TLS12]), ..master(&site, server) };
        assert!(master(&site, server).motd().is_some());
        old.motd().is_some()
    };
    assert!(speaks_12(&site.start(&format!("{DROP_IN} --tls-cipher-suites= --tls-min-version="))));
    site.write(
        "base/api-server/api-server.yaml",
        json!({"kind": "APIServer", "spec": {"tlsSecurityProfile": {"type": "Modern"}}}).to_string(),
    );
    assert!(!speaks_12(&site.start(DROP_IN)));
    let suites = "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,TLS_RSA_WITH_AES_128_CBC_SHA,TLS_RSA_WITH_3DES_EDE_CBC_SHA";
    let server = site.start(&format!("{DROP_IN} --tls-min-version VersionTLS12 --tls-cipher-suites {suites}"));
    assert!(speaks_12(&server));
    assert_eq!(server.stop().lines().filter(|line| line.contains("CBC")).count(), 1);
    site.run(&format!("{DROP_IN} --tls-cipher-suites TLS_RSA_WITH_AES_128_CBC_SHA"))
        .fails(1, &["none of the cipher suites"]);
}

#[test]
fn with_a_certificate_an_unwritable_default_state_gives_way_loudly() {
    let site = rendered_site();
    // As any user but root, whose default lies outside the test's folder, and blind to this machine's own state.
    let as_nobody = |words: &str| {
        let mut command = site.program("unshare", "-rm sh -c");
        command.arg("mount -t tmpfs none /var/lib && exec unshare --user \"$0\" \"$@\"");
        command.arg(crate::support::process::BINARY).args(words.split_whitespace());
        command.env_remove("MCS_STATE_DIR").env("XDG_STATE_HOME", site.path("kubeconfig")).env("TMPDIR", site.root());
        site.spawn(&mut command)
    };
    if !crate::peers::has_namespaces() {
        return;
    }
    let server = Server::await_listening(as_nobody(DROP_IN));
    assert_eq!(master(&site, &server).motd().unwrap(), "master");
    assert_has(&server.stop(), &["WARN", "temporary state directory"]);
    as_nobody("bootstrap --manifest-dir manifests").finish().fails(1, &["--state-dir"]);
    site.run(&format!("{DROP_IN} --state-dir kubeconfig/state")).fails(1, &["--state-dir"]);
}

#[test]
fn the_arguments_of_upstreams_bootstrap_pod_find_its_default_paths() {
    if !crate::peers::has_namespaces() {
        return;
    }
    let site = rendered_site();
    let script = "mount -t tmpfs none /etc && mkdir -p /etc/mcs /etc/ssl/mcs /etc/kubernetes && cp -r base /etc/mcs/bootstrap && \
                  cp tls.* /etc/ssl/mcs && cp kubeconfig /etc/kubernetes && exec \"$0\" bootstrap --payload-version=4.20.0 --allow-anonymous";
    let server = Server::await_listening(
        site.spawn(site.program("unshare", "-rm sh -c").arg(script).arg(crate::support::process::BINARY)),
    );
    assert_eq!(master(&site, &server).fetch().file("/etc/kubernetes/kubeconfig").unwrap(), KUBECONFIG);
}

/// Bootstrap-in-place fetches from the plain port, and the assisted installer finds its hosts in the log.
#[test]
fn the_openshift_image_serves_port_22624_and_logs_hosts_as_upstream_does() {
    let site = rendered_site();
    let recipe = std::fs::read_to_string(format!("{}/Containerfile", crate::peers::kubernetes::DEPLOY)).unwrap();
    let stage = recipe.split("\nFROM ").find(|stage| stage.starts_with("${OPERATOR_IMAGE}")).unwrap();
    assert_has(stage, &["ARG INSECURE_PORT=22624", "MCS_INSECURE_PORT=${INSECURE_PORT}"]);

    let port = crate::support::free_port();
    let server = Server::await_listening(site.spawn(site.command(DROP_IN).env("MCS_INSECURE_PORT", port.to_string())));
    // More workers than the log has room for refusals.
    for (pool, status) in [("master", 200)].into_iter().chain([("worker", 503); 20]) {
        let mut stream = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
        let request = format!("GET /config/{pool} HTTP/1.1\r\nHost: a\r\nUser-Agent: Ignition/2.14.0\r\n\r\n");
        assert_eq!(crate::support::client::exchange(&mut stream, &request).unwrap().status, status);
        server.wait_for_log(&format!("{}\" User-Agent:\"Ignition", stream.local_addr().unwrap()));
    }
}

#[test]
fn no_default_port_is_one_of_openshifts_and_a_taken_metrics_port_stops_no_host() {
    crate::peers::needs!("ip");
    if !crate::peers::has_namespaces() {
        return;
    }
    let site = Site::new();
    let help = site.run("start --help").ok();
    assert!(help.contains("127.0.0.1:22628") && !help.contains("22625"), "{help}");
    // In a network of its own, where the config port takes the default metrics port.
    let script = "ip link set lo up && unset MCS_METRICS_LISTEN && exec \"$0\" bootstrap --manifest-dir manifests --secure-port 22628";
    let mut server = site.spawn(site.program("unshare", "-rn sh -c").arg(script).arg(crate::support::process::BINARY));
    server.wait_for_log("listening port=22628");
    assert_has(&site.run("status").ok(), &["cannot listen on 127.0.0.1:22628", "--metrics-listen"]);
    assert!(server.is_running());
}
