//! The real controller manager puts the servers' pods on the right nodes.

use serde_json::{Value, json};

use super::assets::ASSETS;
use crate::peers::ignition::Host;
use crate::peers::kubernetes::{Kubernetes, await_ready};
use crate::peers::needs;
use crate::support::client::Pointer;
use crate::support::process::run;
use crate::support::site::Site;
use crate::support::{assert_has, wait_for, wait_until};

const CONTROLLERS: &str = "daemonset,deployment,replicaset,serviceaccount,serviceaccount-token";

fn add_nodes(cluster: &Kubernetes) {
    let node = |(name, role): (&str, &str)| {
        let role = format!("node-role.kubernetes.io/{role}");
        let taints = if role.ends_with("worker") { json!([]) } else { json!([{"key": role, "effect": "NoSchedule"}]) };
        json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {role: ""}},
            "spec": {"taints": taints},
        })
    };
    cluster.apply(
        &[("node-a", "control-plane"), ("node-b", "control-plane"), ("node-c", "worker"), ("node-d", "arbiter")]
            .map(node),
    );
}

fn pods(cluster: &Kubernetes) -> Vec<Value> {
    cluster.get("-n machine-config-server pods")["items"].as_array().cloned().unwrap_or_default()
}

/// The nodes of the DaemonSet's pods, once its controller has judged every node.
fn await_placement(cluster: &Kubernetes, count: usize) -> Vec<String> {
    wait_until("the DaemonSet's pods", || {
        let status = cluster.get("-n machine-config-server daemonset machine-config-server")["status"].clone();
        status["observedGeneration"] == 1 && status["desiredNumberScheduled"] == count && pods(cluster).len() == count
    });
    let node = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchFields/0/values/0";
    let mut nodes: Vec<_> =
        pods(cluster).iter().map(|pod| pod.pointer(node).unwrap().as_str().unwrap().to_owned()).collect();
    nodes.sort();
    nodes
}

#[test]
fn each_topology_gets_its_pods_and_pointers() {
    needs!("etcd", "kube-apiserver", "kubectl", "kube-controller-manager");
    let (cluster, site) = (Kubernetes::start(), Site::new());
    add_nodes(&cluster);
    let _controllers = cluster.start_controllers(CONTROLLERS);
    let masters = || {
        serde_json::from_str::<Value>(&site.read("out/terraform.tfvars.json")).unwrap()["ignition_masters"]
            .as_array()
            .unwrap()
            .len()
    };
    let install = |flags: &str| {
        site.run(&format!("{ASSETS} --advertise 127.0.0.1:443 --apiserver-url https://127.0.0.1:6443 {flags}")).ok()
    };
    for (topology, hosts) in
        [("HighlyAvailable", 3), ("HighlyAvailableArbiter", 2), ("DualReplica", 2), ("SingleReplica", 1)]
    {
        install(&format!("--topology {topology}"));
        cluster.apply_dir(&site.path("out/manifests"));
        assert_eq!((await_placement(&cluster, 2), masters()), (vec!["node-a".into(), "node-b".into()], hosts));
    }
    assert_eq!(pods(&cluster)[0]["spec"]["hostNetwork"], true);
    cluster.kubectl(&format!("create --dry-run=server -f {}", site.path("out/bootstrap").display())).ok();

    cluster.kubectl("-n machine-config-server delete daemonset,pods --all --force").ok();
    let metadata = json!({"name": "cluster"});
    site.put(
        "infrastructure",
        &json!({
            "apiVersion": "config.openshift.io/v1",
            "kind": "Infrastructure",
            "metadata": metadata,
            "status": {"controlPlaneTopology": "External"},
        }),
    );
    install("");
    std::fs::remove_file(site.path("out/manifests/70-infrastructure-cluster.yaml")).unwrap();
    cluster.apply_dir(&site.path("out/manifests"));
    let replicas = wait_for("the Deployment's pods", || {
        Some(Vec::from_iter(
            pods(&cluster).into_iter().filter(|pod| pod["metadata"]["ownerReferences"][0]["kind"] == "ReplicaSet"),
        ))
        .filter(|pods| pods.len() == 2)
    });
    assert!(!replicas[0]["spec"].to_string().contains("node-role") && replicas[0]["spec"]["hostNetwork"].is_null());
    let service = cluster.get("-n machine-config-server service machine-config-server");
    assert_eq!([&service["spec"]["type"], &service["spec"]["ports"][0]["port"]], [&json!("LoadBalancer"), &json!(443)]);
    assert_eq!(service["spec"]["externalTrafficPolicy"], "Local");
    assert!(masters() == 0 && !site.path("out/master.ign").exists());
    assert_has(&site.read("out/bootstrap/machine-config-server-bootstrap-pod.yaml"), &["--pools=all"]);
}

#[test]
fn with_host_files_a_pod_lands_only_where_the_host_has_labelled_its_node() {
    needs!("etcd", "kube-apiserver", "kubectl", "kube-controller-manager", "ignition", "curl");
    let (cluster, site) = (Kubernetes::start(), Site::new());
    add_nodes(&cluster);
    let _controllers = cluster.start_controllers(CONTROLLERS);
    site.run(&format!("{ASSETS} --advertise 127.0.0.1 --pki host-files")).ok();
    let bootstrap = site.serve(&format!("--handoff-manifests out/manifests --handoff-{}", &cluster.admin()[2..]));
    bootstrap.wait_for_log("no node has the label machine-config-server/pki");
    assert_eq!(await_placement(&cluster, 0), [""; 0]);

    let own = Pointer::parse(&site.read("out/master-0.ign"));
    let host = Host::boot(&own.at(bootstrap.port).text);
    host.0.write("kubelet.conf", cluster.kubelet_kubeconfig("node-a"));
    run(host.0.program("bash", "root/etc/machine-config-server/label-node").env("KUBECONFIG", "kubelet.conf")).ok();
    assert_eq!(await_placement(&cluster, 1), ["node-a"]);

    let replica =
        cluster.replica(&host.0, "--no-new-pki --pki host-files --pki-dir root/etc/machine-config-server/pki");
    await_ready(&replica);
    own.at(replica.port).await_motd("master");
    assert_eq!(host.0.status()["address"], format!("https://127.0.0.1:{}", replica.port));
    assert!(own.at(replica.port).fetch().body == own.at(bootstrap.port).fetch().body);
    assert!(cluster.get("-n machine-config-server secret machine-config-server-pki").is_null());
}
