//! The API server calls the webhook.

use serde_json::json;

use crate::peers::kubernetes::{Kubernetes, await_ready};
use crate::peers::needs;
use crate::support::client::{Pointer, exchange};
use crate::support::manifests::{ROLE, config, file, motd, pool};
use crate::support::site::Site;
use crate::support::{assert_has, wait_until};

const CONFIGURATION: &str = "validatingwebhookconfiguration machine-config-server";

#[test]
fn it_refuses_what_check_refuses_and_never_blocks_a_repair() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (cluster, site) = (Kubernetes::with_deployment(), Site::empty());
    let broken = |name| config(name, "infra", &[file("relative", "x")]);
    cluster.apply(&[
        motd("worker", "x"),
        pool("worker"),
        motd("infra", "x"),
        broken("50-one"),
        broken("50-two"),
        broken("50-three"),
        pool("infra"),
    ]);
    let replica = cluster.replica(&site, "");
    await_ready(&replica);
    let bad = config("50-bad", "worker", &[file("relative", "x")]);
    cluster.site.write("bad.json", bad.to_string());
    cluster.await_webhook();

    let url = cluster.get(CONFIGURATION)["webhooks"][0]["clientConfig"]["url"].as_str().unwrap().to_owned();
    let outsider = Pointer::bare(&site.read("state/pki/ca.crt"), url::Url::parse(&url).unwrap().port().unwrap(), "");
    let review = json!({"request": {"uid": "1", "object": config("50-guess", "worker", &[file("/etc/motd/x", "")])}})
        .to_string();
    for path in ["/validate", "/validate/", &format!("/validate/{}", "0".repeat(32))] {
        let request = outsider.head(&format!("POST {path}"), &[&format!("Content-Length: {}", review.len())]) + &review;
        let answer = exchange(&mut outsider.connect().unwrap(), &request).unwrap();
        assert!(answer.status == 403 && !answer.text().contains("00-worker"), "{}", answer.text());
    }

    let finding = cluster.site.run("check bad.json").stdout;
    let words = finding.lines().find_map(|line| line.split_once("error: ")).unwrap().1;
    cluster.try_apply(&[bad]).fails(1, &[words]);
    cluster.try_apply(&[config("50-beneath", "worker", &[file("/etc/motd/inner", "x")])]).fails(1, &["/etc/motd"]);
    cluster.try_apply(&[pool("empty")]).fails(1, &["pool", "empty"]);
    cluster
        .kubectl("annotate mcp worker machine-config-server/pin=rendered-worker-0")
        .fails(1, &["not one of its renders"]);
    let mut misspelt = config("50-misspelt", "worker", &[]);
    misspelt["spec"]["config"]["systemdd"] = json!({});
    let accepted = cluster.try_apply(&[misspelt]);
    assert_has(&accepted.stderr, &["Warning:", "systemdd"]);
    accepted.ok();

    // Its MachineConfig arrives in the same breath, or is still to come.
    cluster.apply(&[motd("edge", "x"), pool("edge")]);
    let mut expecting = pool("later");
    expecting["metadata"]["annotations"] = json!({"machine-config-server/expects": "00-later"});
    cluster.apply(&[expecting]);

    cluster.apply(&[config(&format!("rendered-infra-{:032}", 0), "", &[file("relative", "x")])]);
    cluster.set_status("mcp infra", &json!({"machineCount": 1}));
    cluster.apply(&[config("50-one", "infra", &[file("/fixed", "x")])]);
    cluster.kubectl("delete mc 50-two").ok();
    cluster.kubectl(&format!("label mc 50-three --overwrite {ROLE}=parked")).ok();
    wait_until("the fixed pool", || cluster.get("mcp infra")["status"]["configuration"]["name"].is_string());

    let registered = cluster.get(CONFIGURATION)["webhooks"].clone();
    let drift = json!([{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]);
    for change in
        [format!("patch {CONFIGURATION} --type json -p {drift}"), format!("delete --wait=false {CONFIGURATION}")]
    {
        cluster.kubectl(&change).ok();
        wait_until("the repair", || cluster.get(CONFIGURATION)["webhooks"] == registered);
        cluster.await_webhook();
    }
    assert_eq!(replica.log().matches("repaired the webhook").count(), 1);
}
