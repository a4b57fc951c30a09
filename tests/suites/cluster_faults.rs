//! Replicas whose cluster is broken, replaced or behind a proxy, or whose disk hangs.

use serde_json::json;

use crate::peers::kubernetes::{Kubernetes, await_ready};
use crate::peers::needs;
use crate::peers::proxy::{PROXIED_HOST, Proxy};
use crate::support::client::Pointer;
use crate::support::manifests::{config, controller_config, file, motd, pool};
use crate::support::process::run;
use crate::support::server::Server;
use crate::support::site::Site;
use crate::support::{assert_has, wait_until};

/// A replica that serves the pool `worker`, and a pointer to it.
fn serving(cluster: &Kubernetes, site: &Site) -> (Server, Pointer) {
    cluster.apply(&[motd("worker", "first"), pool("worker")]);
    let replica = cluster.replica(site, "--advertise 127.0.0.1");
    await_ready(&replica);
    let host = site.mint(&format!("worker {}", cluster.admin()));
    host.await_motd("first");
    (replica, host)
}

#[test]
fn a_revocation_takes_effect_while_another_watch_is_broken() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (cluster, site) = (Kubernetes::with_deployment(), Site::empty());
    let (replica, host) = serving(&cluster, &site);
    replica.stop();
    let without_configs = json!([{"op": "remove", "path": "/rules/0"}]);
    cluster
        .kubectl(&format!("patch clusterrole machine-config-server-standalone --type json -p {without_configs}"))
        .ok();
    let replica = cluster.replica(&site, "");
    replica.wait_for_log("cannot watch MachineConfig objects");

    let minted = site.run(&format!("pointer worker {}", cluster.admin()));
    let id = minted.stderr.split_whitespace().nth(1).unwrap();
    site.run(&format!("token revoke {} {}", super::keys::mistyped(id), cluster.admin())).fails(1, &["no token has"]);
    site.run(&format!("token revoke {id} {}", cluster.admin())).ok();
    wait_until("the revocation", || Pointer::parse(&minted.stdout).at(replica.port).fetch().status == 403);
    assert_eq!(host.at(replica.port).motd().unwrap(), "first");
}

#[test]
fn an_invalid_controller_config_or_a_missing_expected_config_holds_the_last_good_config() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (cluster, site) = (Kubernetes::with_deployment(), Site::empty());
    cluster.apply(&[controller_config()]);
    let (replica, host) = serving(&cluster, &site);
    let (good, mut broken) = (host.fetch(), controller_config());
    broken["spec"]["kubeAPIServerServingCAData"] = "not base64".into();
    cluster.apply(&[broken]);
    replica.wait_for_log("it must be the base64 of PEM text");
    assert!(good.file("/etc/kubernetes/kubelet-ca.crt").is_some() && host.fetch().body == good.body);

    cluster.kubectl("annotate mcp worker machine-config-server/expects=00-worker,50-late").ok();
    cluster.apply(&[controller_config(), motd("worker", "half of a change")]);
    wait_until("the pool to wait", || cluster.get("mcp worker")["status"].to_string().contains("50-late"));
    assert_eq!(host.motd().unwrap(), "first");
    cluster.apply(&[config("50-late", "worker", &[file("/etc/motd", "all of it")])]);
    host.await_motd("all of it");
}

#[test]
fn a_cluster_rebuilt_at_the_same_url_gets_nothing_of_the_old_one() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (mut cluster, sites) = (Kubernetes::with_deployment(), [Site::empty(), Site::empty()]);
    let (stopped, old) = serving(&cluster, &sites[0]);
    // An administrator's credentials hold in the new cluster too.
    for site in &sites {
        drop(site.write("pod.conf", cluster.site.read("admin.conf")));
    }
    let running = cluster.replica(&sites[1], "--no-new-pki");
    old.at(running.port).await_motd("first");
    stopped.stop();

    cluster.rebuild();
    let restarted = cluster.replica(&sites[0], "--no-new-pki");
    assert_eq!(old.at(restarted.port).motd(), None);
    wait_until("the running replica to notice", || old.at(running.port).motd().is_none());
    cluster.deploy();
    for (replica, site) in [&restarted, &running].into_iter().zip(&sites) {
        replica.wait_for_log("waiting for the Secret");
        assert_eq!((replica.admin("/readyz").status, &site.status()["pools"]), (503, &json!([])));
    }
}

#[test]
fn the_leader_keeps_its_lease_while_its_store_hangs() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (cluster, site) = (Kubernetes::with_deployment(), Site::empty());
    let (_replica, _) = serving(&cluster, &site);
    // This stores what the fetch has left to be stored, so that the next commit is the publish.
    site.run("history worker").ok();
    // That opens this for writing, which waits for a reader.
    run(&mut site.program("mkfifo", "state/store/.commits")).ok();
    let rendered = || cluster.get("mcp worker")["status"]["configuration"]["name"].clone();
    let first = rendered();
    cluster.apply(&[motd("worker", "second")]);
    wait_until("the render", || rendered() != first);
    let mut renewals = std::collections::HashSet::new();
    wait_until("five renewals", || {
        renewals.insert(cluster.get("-n machine-config-server lease machine-config-server")["spec"].to_string());
        renewals.len() > 5
    });
}

#[test]
fn an_old_render_is_deleted_only_as_the_version_that_was_judged() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (cluster, site) = (Kubernetes::with_deployment(), Site::empty());
    let rule =
        json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["DELETE"], "resources": ["machineconfigs"]});
    let check = "has(request.options.preconditions) && has(request.options.preconditions.resourceVersion)";
    let admission = |kind: &str, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "careful"}, "spec": spec});
    cluster.apply(&[
        admission(
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": check}]}),
        ),
        admission("ValidatingAdmissionPolicyBinding", json!({"policyName": "careful", "validationActions": ["Deny"]})),
    ]);
    let old = |index: usize| {
        let mut render = motd("worker", "old");
        let annotations = json!({"machine-config-server/fetched": "never"});
        render["metadata"] = json!({"name": format!("rendered-worker-{index:032}"), "annotations": annotations});
        render
    };
    cluster.apply(&Vec::from_iter((0..12).map(old)));
    wait_until("the policy", || cluster.kubectl("delete mc --all --dry-run=server").code == Some(1));
    let _replica = serving(&cluster, &site);
    wait_until("the pruning", || cluster.kubectl("get mc -o name").ok().matches("rendered-worker").count() == 10);
}

#[test]
fn a_kubeconfig_is_used_through_a_proxy_by_kubectls_rules() {
    needs!("etcd", "kube-apiserver", "kubectl", "tinyproxy");
    let (cluster, site) = (Kubernetes::with_deployment(), Site::empty());
    let proxy = Proxy::start(&site);
    let mut kubeconfig: serde_json::Value = serde_json::from_str(&cluster.site.read("admin.conf")).unwrap();
    site.write("loopback.conf", kubeconfig.to_string());
    kubeconfig["clusters"][0]["cluster"]["server"] = format!("https://{PROXIED_HOST}:{}", cluster.port).into();
    kubeconfig["clusters"][0]["cluster"]["tls-server-name"] = "127.0.0.1".into();
    site.write("remote.conf", kubeconfig.to_string());
    let status = |file: &str, proxy: &str, exempt: &str| {
        let mut command = site.command(&format!("status --kubeconfig {file}"));
        run(command.env("HTTPS_PROXY", proxy).env("NO_PROXY", exempt))
    };

    let dead = "127.0.0.1:1";
    assert_has(&status("loopback.conf", dead, "").ok(), &["cluster"]);
    status("remote.conf", dead, &format!(",*.example.test, {PROXIED_HOST}/8,")).ok();
    status("remote.conf", dead, "").fails(1, &["does not answer", "through the proxy"]);
    assert_eq!(proxy.requests(cluster.port), 0);
    status("remote.conf", &proxy.url, ".example.test").ok();
    assert!(proxy.requests(cluster.port) > 0);
}
