//! Flux: its own build and dry run, through its command line, and its writes, through kubectl.

use serde_json::Value;

use super::kubernetes::Kubernetes;
use crate::support::process::{Outcome, run};
use crate::support::site::Site;
use crate::support::wait_until;

/// Gives the site access to the cluster, and the cluster the Kustomization that the manual shows.
pub fn install(cluster: &Kubernetes, site: &Site) {
    cluster.give_access(site);
    let exported = run(&mut site.program("flux", "install --export --components kustomize-controller")).ok();
    let mut objects = mcs_config::parse_documents("flux.yaml", exported.as_bytes()).unwrap();
    objects.retain(|object| object["kind"] == "CustomResourceDefinition");
    cluster.apply(&objects);
    wait_until("Flux's kind", || cluster.kubectl("get kustomizations").code == Some(0));
    let (_, example) = include_str!("../../docs/gitops.md").split_once("```yaml\n").unwrap();
    site.write("flux.yaml", example.split_once("```").unwrap().0);
    site.shell("kubectl create namespace flux-system; kubectl create -f flux.yaml");
}

fn flux(site: &Site, verb: &str, dir: &str, flags: &str) -> Outcome {
    let words = format!("{verb} kustomization fleet --kubeconfig .kube/config --cache-dir cache --path {dir} {flags}");
    run(&mut site.program("flux", &words))
}

/// The objects with Flux's labels, in the order of its writes: by group, kind and name, after what others depend on.
pub fn build(site: &Site, dir: &str) -> Vec<Value> {
    let built = flux(site, "build", dir, "").ok();
    let mut objects = mcs_config::parse_documents("built.yaml", built.as_bytes()).unwrap();
    objects.sort_by_key(|object| {
        let is_definition = object["kind"] == "CustomResourceDefinition" || object["kind"] == "Namespace";
        let name = [&object["apiVersion"], &object["kind"], &object["metadata"]["name"]];
        (!is_definition, name.map(|part| part.as_str().unwrap().to_owned()))
    });
    objects
}

pub fn try_dry_run(site: &Site, dir: &str) -> Outcome {
    flux(site, "diff", dir, "--progress-bar=false")
}

/// Returns the differences. Flux exits with 1 if there are some, and with more if an object is refused.
#[track_caller]
pub fn dry_run(site: &Site, dir: &str) -> String {
    let outcome = try_dry_run(site, dir);
    assert!(matches!(outcome.code, Some(0 | 1)), "{}{}", outcome.stdout, outcome.stderr);
    outcome.stdout
}

#[track_caller]
pub fn apply(cluster: &Kubernetes, object: &Value) {
    cluster.site.write("object.json", object.to_string());
    cluster.kubectl("apply -f object.json --server-side --force-conflicts --field-manager kustomize-controller").ok();
}

#[track_caller]
pub fn reconcile(cluster: &Kubernetes, site: &Site, dir: &str) {
    dry_run(site, dir);
    for object in build(site, dir) {
        apply(cluster, &object);
    }
}
