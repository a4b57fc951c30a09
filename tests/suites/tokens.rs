//! `token list`, tokens of one host, and tokens that end or rotate by themselves.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::assets::ASSETS;
use super::hosts::fleet;
use crate::peers::kubernetes::{Kubernetes, NAMESPACE, await_ready};
use crate::peers::needs;
use crate::support::client::Pointer;
use crate::support::manifests::{motd, pool};
use crate::support::site::Site;
use crate::support::{assert_has, documented, wait_for, wait_until};

#[test]
fn the_list_follows_use_and_revocation_and_shows_no_token() {
    let site = fleet();
    let mut server = site.serve("");
    let [once, first, second] = ["a --once", "b", "b --ttl 1h"].map(|words| site.mint(&format!("--host {words}")));
    site.run("pointer worker --host stranger --once").fails(1, &["--once needs a declared Host"]);
    let check_in = once.for_check_in();
    assert_eq!([once.fetch().status, once.fetch().status, check_in.report("").status], [200; 3]);
    server.kill();
    let server = site.serve(&format!("--secure-port {}", once.port));
    assert_eq!(site.states("--state up"), "a:up");
    once.fetch().refused(403, "revoked");

    site.run("token revoke --host bb").fails(1, &["no host or token"]);
    site.run("token revoke --host b").ok();
    for pointer in &[first, second] {
        pointer.fetch().refused(403, "revoked");
    }
    let third = site.mint("--host b");
    server.stop();
    let server = site.serve("");
    assert_eq!([third.at(server.port).fetch().status, once.at(server.port).fetch().status], [200, 403]);

    let rows = site.run("token list -o json").json();
    let of = |host: &'static str| rows.as_array().unwrap().iter().filter(move |row| row["host"] == host);
    assert!(of("a").all(|row| row["once"] == true && row["revoked"] == true && row["last_used"].is_string()));
    let counts = [of("a").count(), of("b").count(), of("b").filter(|row| row["revoked"] == true).count()];
    assert_eq!((counts, of("b").filter(|row| row["expires"].is_string()).count()), ([1, 3, 2], 1));
    let text = site.run("token list").ok() + &rows.to_string();
    assert_has(&text, &["at check-in", "master"]);
    assert!(!text.contains(third.token.unwrap().rsplit('.').next().unwrap()));
}

#[test]
fn the_leader_renews_a_pools_user_data_and_leaves_anothers_secret_alone() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (cluster, site) = (Kubernetes::with_deployment(), Site::empty());
    let metadata = json!({"name": "master-user-data", "namespace": NAMESPACE});
    cluster.apply(&[json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"value": "eA=="}})]);
    for name in ["master", "worker"] {
        let mut pool = pool(name);
        pool["metadata"]["annotations"] = json!({"machine-config-server/user-data-ttl": "10s"});
        cluster.apply(&[motd(name, name), pool]);
    }
    let replica = cluster.replica(&site, "--advertise 127.0.0.1");
    await_ready(&replica);
    let secret = |pool: &str| cluster.get(&format!("-n {NAMESPACE} secret {pool}-user-data"));
    let current = || {
        let value = BASE64_STANDARD.decode(secret("worker")["data"]["value"].as_str()?).unwrap();
        Some(Pointer::parse(&String::from_utf8(value).unwrap()))
    };
    let first = wait_for("the Secret", current);
    assert_eq!(
        [&secret("worker")["type"], &secret("worker")["data"]["format"]],
        ["cluster.x-k8s.io/secret", "aWduaXRpb24="]
    );
    wait_until("its token to expire", || first.fetch().status == 403);
    wait_until("a renewed one", || current().unwrap().motd().as_deref() == Some("worker"));
    assert_has(&site.run("status").ok(), &["master-user-data is not ours"]);
    assert_eq!(secret("master")["data"], json!({"value": "eA=="}));
}

#[test]
fn user_data_is_kept_in_the_machines_namespace_once_a_role_allows_it() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let cluster = Kubernetes::with_deployment();
    let site = Site::new();
    cluster.give_access(&site);
    let mut master = pool("master");
    master["metadata"]["annotations"] = json!({
        "machine-config-server/user-data-ttl": "2h",
        "machine-config-server/user-data-namespace": "elsewhere",
    });
    site.put("pool-master", &master);
    site.shell("kubectl create namespace clusters; kubectl apply -f manifests");
    let replica = cluster.replica(&site, "--advertise 127.0.0.1");
    await_ready(&replica);
    wait_until("the missing Role", || site.run("status").ok().contains("pool master: the servers need a Role"));
    assert_has(&site.run(&format!("status {}", cluster.admin())).ok(), &["the Secret master-user-data is missing"]);

    site.shell(&documented("cluster-api.md", "# Booting")[0]);
    let secret = || cluster.get("-n clusters secret worker-user-data");
    let first = wait_for("the Secret", || secret()["data"]["value"].as_str().map(str::to_owned));
    let pointer = Pointer::parse(&String::from_utf8(BASE64_STANDARD.decode(&first).unwrap()).unwrap());
    assert_eq!(pointer.motd().unwrap(), "worker");
    assert_eq!(secret()["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"], "east");
    cluster.kubectl("annotate mcp worker --overwrite machine-config-server/user-data-cluster=west").ok();
    wait_until("the new label", || secret()["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"] == "west");
    assert_eq!(secret()["data"]["value"], first);

    let assets = format!("{ASSETS} --advertise 127.0.0.1 --state-dir other");
    site.run(&assets).ok();
    site.shell("kubectl apply -f out/manifests/12-user-data.yaml");
    wait_until("the other Secret", || !cluster.get("-n elsewhere secret master-user-data").is_null());
    master["metadata"]["annotations"]["machine-config-server/user-data-namespace"] = "Not.One".into();
    master["metadata"]["annotations"]["machine-config-server/user-data-clustre"] = "east".into();
    site.put("pool-master", &master);
    let expected = ["no user-data Secret is kept", "did you mean machine-config-server/user-data-cluster?"];
    site.run("check --strict manifests").fails(1, &expected);
}
