//! The two sets of manifests: what the bootstrap server renders, and what goes into the cluster.

use mcs_config::{EXPECTS_ANNOTATION, Object, ROLE_LABEL, to_yaml};
use serde_json::Value;

use super::Install;
use super::folder::{File, Files};
use super::kubernetes::{self, Shape};
use crate::cluster::{as_manifest, secret_object};
use crate::names::{NAMESPACE, NEEDS_CONTROLLER_ANNOTATION};
use crate::pki::keyring::SHARED;
use crate::pki::{Keyring, Placement};

pub const BOOTSTRAP_ROLE: &str = "bootstrap";
const LONGEST_FILE_STEM: usize = 200;

pub fn is_for_bootstrap_host(object: &Object) -> bool {
    object.kind == "MachineConfig" && object.value["metadata"]["labels"][ROLE_LABEL] == BOOTSTRAP_ROLE
}

pub fn for_bootstrap(install: &Install) -> Files {
    let mut files = Files::new();
    let selected = selected_bootstrap_configs(install);
    for object in install.snapshot.objects() {
        let (order, manifest) = match object.kind.as_str() {
            "ControllerConfig" => (40, as_manifest(&object.value)),
            "MachineConfig" if mcs_config::is_rendered(&object.value) => continue,
            "MachineConfig" if is_for_bootstrap_host(object) && !selected.contains(&object.name) => continue,
            "MachineConfig" => (50, as_manifest(&object.value)),
            "MachineConfigPool" => (60, pool(install, object)),
            _ => continue,
        };
        add(&mut files, order, object, &manifest);
    }
    files
}

/// Those of role `bootstrap` stay out of the cluster, unless a pool's selector takes them too.
fn selected_bootstrap_configs(install: &Install) -> std::collections::HashSet<String> {
    install
        .renders
        .pools
        .values()
        .flatten()
        .flat_map(|rendered| rendered.sources().iter().map(ToString::to_string))
        .collect()
}

/// The annotations make its first render wait for all that it is made of.
fn pool(install: &Install, object: &Object) -> Value {
    let mut pool = as_manifest(&object.value);
    pool.get_mut("spec").and_then(Value::as_object_mut).and_then(|spec| spec.remove("configuration"));
    if let Some(Ok(rendered)) = install.renders.pools.get(&object.name) {
        pool["metadata"]["annotations"][EXPECTS_ANNOTATION] = rendered.sources().join(",").into();
    }
    if install.snapshot.controller_config().is_some() {
        pool["metadata"]["annotations"][NEEDS_CONTROLLER_ANNOTATION] = "true".into();
    }
    pool
}

/// The file names give the order of creation.
pub fn for_cluster(install: &Install, keyring: &Keyring) -> Files {
    let flags = install.flags;
    let shape = Shape {
        image: &flags.image,
        external_port: install
            .is_external()
            .then(|| flags.advertise.first().and_then(|name| name.port).unwrap_or(crate::flags::SECURE_PORT)),
        keys: Some(flags.pki),
        apiserver_url: flags.apiserver_url.as_deref(),
    };
    let mut files = kubernetes::server(&shape);
    // OpenShift approves a new node's request by its own checks, which this would bypass.
    files.extend(kubernetes::node_access(&shape, install.snapshot.controller_config().is_none()));
    if flags.pki == Placement::Secret {
        files.insert(
            "20-pki-secret.yaml".to_owned(),
            File::secret(to_yaml(&secret_object(NAMESPACE, &keyring.only(&SHARED)))),
        );
    }
    files.extend(for_bootstrap(install));
    let ours = ["ControllerConfig", "MachineConfig", "MachineConfigPool"];
    for object in
        install.snapshot.objects().filter(|object| !ours.contains(&object.kind.as_str()) && !object.name.is_empty())
    {
        let order = if matches!(object.kind.as_str(), "Namespace" | "CustomResourceDefinition") { 5 } else { 70 };
        add(&mut files, order, object, &object.value);
    }
    files
}

fn add(files: &mut Files, order: u8, object: &Object, manifest: &Value) {
    let parts = [Some(object.kind.as_str()), manifest["metadata"]["namespace"].as_str(), Some(&object.name)];
    let safe =
        |letter: char| if letter.is_ascii_alphanumeric() || letter == '.' { letter.to_ascii_lowercase() } else { '-' };
    let stem: String =
        Vec::from_iter(parts.into_iter().flatten()).join("-").chars().map(safe).take(LONGEST_FILE_STEM).collect();
    let (mut name, mut copy) = (format!("{order:02}-{stem}.yaml"), 1);
    while files.contains_key(&name) {
        copy += 1;
        name = format!("{order:02}-{stem}_{copy}.yaml");
    }
    files.insert(name, File::secret(to_yaml(manifest)));
}
