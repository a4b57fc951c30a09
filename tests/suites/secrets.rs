//! `secret://NAME/KEY`, from a directory and from a cluster.

use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::symlink;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::peers::ignition::Host;
use crate::peers::kubernetes::{Kubernetes, NAMESPACE, await_ready};
use crate::peers::needs;
use crate::support::client::exchange;
use crate::support::manifests::{butane_motd, fcos, pool};
use crate::support::server::Server;
use crate::support::site::Site;
use crate::support::{assert_has, free_port, wait_until};

const MARKER: &str = "s3cret marker/+?&4d1f9a77 value";

/// The pool worker's `/etc/motd` is the secret `join/token`, and so is each Host's `/etc/own`.
fn fleet() -> Site {
    let site = Site::empty();
    site.write("manifests/pools/worker/motd.bu", butane_motd("source: 'secret://join/token'"));
    site.write("manifests/pools/open/motd.bu", butane_motd("inline: open"));
    let own = "storage: {files: [{path: /etc/own, contents: {source: 'secret://join/{{ key }}'}}]}";
    site.write("manifests/common/own.host.bu", fcos(own));
    site.write("manifests/hosts.csv", "name,pool,key\na,open,token\n");
    site
}

/// Plain, in a URL, and in base64 at each of its three alignments.
#[track_caller]
fn assert_hidden(what: &str, text: &str) {
    let in_base64 = (0..3).map(|skipped| BASE64_STANDARD.encode(&MARKER[skipped..skipped + 15]));
    let forms = ["s3cret", "4d1f9a77"].map(String::from).into_iter().chain(in_base64);
    assert!(!text.is_empty(), "{what} shows nothing");
    forms.into_iter().for_each(|form| assert!(!text.contains(&form), "{what} shows the secret:\n{text}"));
}

fn assert_commands_hide_it(site: &Site, server: &Server, commands: &[&str], flags: &str) {
    for words in commands {
        let outcome = site.run(&format!("{words} {flags}"));
        assert_eq!(outcome.code, Some(0), "{words}: {}", outcome.stderr);
        assert_hidden(words, &(outcome.stdout + &outcome.stderr));
    }
    assert_hidden("the metrics", &server.admin("/metrics").text());
    assert_hidden("the log", &server.log());
}

const LISTINGS: [&str; 7] = [
    "status",
    "status -o json",
    "history worker -o json",
    "explain worker -o json",
    "explain worker /etc/motd --contents",
    "explain a /etc/own --contents",
    "diff worker a --contents",
];

#[test]
fn a_host_gets_the_value_and_nothing_else_shows_it() {
    needs!("ignition");
    let (site, plain_port) = (fleet(), free_port());
    site.run("check --strict manifests").ok();
    assert_has(
        &site.run("check manifests --secrets-dir secrets").stdout,
        &["motd.bu:6: error", "secrets/join/token is missing"],
    );
    site.write("secrets/join/token", MARKER);
    let server = site.serve(&format!("--secrets-dir secrets --allow-anonymous --insecure-port {plain_port} -v 9"));
    let (worker, a) = (site.pool_pointer("worker"), site.mint("--host a"));
    for (pointer, path) in [(&worker, "/etc/motd"), (&a, "/etc/own")] {
        let host = Host::boot(&pointer.text);
        assert_eq!((host.read(path), host.mode_and_owner(path)), (MARKER.to_owned(), (0o600, 0)));
    }

    worker.with_token(None).fetch().refused(511, "the config holds a secret");
    a.get("/config/worker").refused(403, "another pool");
    assert_eq!(worker.with_token(None).get("/config/open").status, 200);
    for (pointer, path) in [(&worker, "/config/worker"), (&a, "/hosts/a")] {
        let mut plain = TcpStream::connect(("127.0.0.1", plain_port)).unwrap();
        exchange(&mut plain, &pointer.head(&format!("GET {path}"), &[])).unwrap().refused(503, "only over HTTPS");
    }

    // A value that does not fit is reported too.
    site.write("manifests/pools/open/motd.bu", butane_motd("source: 'secret://join/token', compression: gzip"));
    server.wait_for_log("does not fit the compression");
    assert_commands_hide_it(&site, &server, &LISTINGS, "");
    site.write("manifests/pools/open/motd.bu", butane_motd("inline: open"));
    let others = [
        "hosts -o json",
        "probe state/pointers/worker.ign",
        "check manifests --secrets-dir secrets -o json",
        "translate manifests",
        "render --manifest-dir manifests --dest-dir rendered",
    ];
    assert_commands_hide_it(&site, &server, &others, "");
    for file in fs::read_dir(site.path("rendered/machine-configs")).unwrap() {
        assert_hidden("a rendered object", &fs::read_to_string(file.unwrap().path()).unwrap());
    }
}

#[test]
fn new_pinned_and_held_configs_get_todays_value_and_a_missing_one_holds() {
    let site = fleet();
    fs::remove_dir_all(site.path("manifests/pools/open")).unwrap();
    site.write("manifests/hosts.csv", "name,pool,key\na,worker,token\n");
    let server = site.serve("--secrets-dir secrets");
    let (worker, a) = (site.mint("worker"), site.mint("--host a"));
    worker.fetch().refused(503, "a secret that the config needs is missing");

    // As the kubelet lays out a mounted Secret, and replaces it.
    let mount = |value: &str| {
        site.write(&format!("secrets/join/..{value}/token"), value);
        symlink(format!("..{value}"), site.path("secrets/join/..new")).unwrap();
        fs::rename(site.path("secrets/join/..new"), site.path("secrets/join/..data")).unwrap();
        let _ = symlink("..data/token", site.path("secrets/join/token"));
        worker.await_motd(value);
        a.await_in_overlay("/etc/own", value);
        worker.fetch().rendered()
    };
    let first = mount("first");
    let mut pinned = pool("worker");
    pinned["metadata"]["annotations"] = json!({"machine-config-server/pin": first});
    site.put("pool", &pinned);
    site.write("manifests/pools/worker/motd.bu", butane_motd("inline: later"));
    wait_until("the pin", || site.status()["pools"][0]["pinned"] == true);
    assert_eq!(mount("pinned"), first);
    site.write("manifests/broken.yaml", "apiVersion: machineconfiguration.openshift.io/v1\n[");
    server.wait_for_log("broken.yaml");
    assert_eq!(mount("held"), first);
    fs::remove_file(site.path("manifests/broken.yaml")).unwrap();

    site.write("secrets/join/..held/token", "");
    server.wait_for_log("token: it is empty");
    assert_eq!(worker.motd().unwrap(), "held");
}

#[test]
fn no_name_or_link_reaches_a_file_outside_or_the_servers_keys() {
    let site = fleet();
    site.write("outside/token", MARKER);
    fs::create_dir(site.path("state")).unwrap();
    symlink(site.path("outside"), site.path("state/join")).unwrap();
    site.write("manifests/pools/keys/motd.bu", butane_motd("source: 'secret://pki/ca.key'"));
    let server = site.serve("--secrets-dir state");
    assert_has(&server.log(), &["leads out of --secrets-dir", "ca.key is among the server's own keys"]);
    for pool in ["worker", "keys"] {
        site.mint(pool).fetch().refused(503, "a secret");
    }
}

pub fn labelled_secret(name: &str, value: &str) -> Value {
    let metadata = json!({"name": name, "namespace": NAMESPACE, "labels": {"machine-config-server/serve": "true"}});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"token": value}})
}

#[test]
fn a_cluster_serves_labelled_secrets_and_a_replica_restarts_without_the_api_server() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (mut cluster, site) = (Kubernetes::with_deployment(), fleet());
    site.write("manifests/pools/keys/motd.bu", butane_motd("source: 'secret://machine-config-server-pki/ca.key'"));
    let mut unlabelled = labelled_secret("join", "first");
    unlabelled["metadata"]["labels"] = json!({});
    cluster.apply(&[unlabelled]);
    cluster.site.write("set.yaml", site.run("translate manifests").ok());
    cluster.kubectl("apply -f set.yaml").ok();
    let replica = cluster.replica(&site, "--advertise 127.0.0.1 -v 9");
    await_ready(&replica);
    let (admin, port) = (cluster.admin(), replica.port);
    let [worker, keys, a] = ["worker", "keys", "--host a"].map(|words| site.mint(&format!("{words} {admin}")));
    cluster
        .kubectl(&format!("-n {NAMESPACE} label secret machine-config-server-pki machine-config-server/serve=true"))
        .ok();
    wait_until("the condition", || cluster.kubectl("get mcp worker -o yaml").ok().contains("secret://join/token"));
    wait_until("the replica to hold it", || worker.fetch().text().contains("a secret"));
    worker.fetch().refused(503, "a secret");

    for value in ["first", MARKER] {
        cluster.apply(&[labelled_secret("join", value)]);
        worker.await_motd(value);
        a.await_in_overlay("/etc/own", value);
    }
    keys.fetch().refused(503, "a secret");
    assert_commands_hide_it(&site, &replica, &LISTINGS, &admin);
    assert_hidden("the cluster", &cluster.kubectl("get mc,mcp,hosts,events,configmaps,leases -A -o yaml").ok());

    cluster.stop_api_server();
    replica.stop();
    let _replica = cluster.replica(&site, &format!("--secure-port {port}"));
    assert_eq!([worker.motd(), a.overlay().file("/etc/own")], [Some(MARKER.to_owned()), Some(MARKER.to_owned())]);
}
