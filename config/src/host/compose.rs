//! Adds the server's files and units to a render, and checks that Ignition will take the result.

use std::borrow::Cow;
use std::collections::HashSet;

use serde_json::{Value, json};

use super::daemon::{self, Embedded};
use super::{AddedFile, AddedUnit, Additions, HostConfig};
use crate::finding::Finding;
use crate::ignition::{self, Container, escape, state_compression};
use crate::manifest::{Rendered, kernel_arguments};
use crate::rule::Rule;
use crate::schema::{Problems, items_mut, text_of};
use crate::secret;

const KUBELET_CA_PATH: &str = "/etc/kubernetes/kubelet-ca.crt";
const CLOUD_CA_PATH: &str = "/etc/kubernetes/static-pod-resources/configmaps/cloud-config/ca-bundle.pem";
const KUBECONFIG_PATH: &str = "/etc/kubernetes/kubeconfig";
const PUBLIC_MODE: u32 = 0o644;
const SECRET_MODE: u32 = 0o600;

/// Composes what a pool's hosts get. An addition replaces a rendered entry at its path. An addition beneath a file or
/// a link is an error.
pub fn compose(rendered: &Rendered, additions: &Additions) -> Result<HostConfig, Vec<Finding>> {
    let mut config = if additions.daemon { Cow::Borrowed(rendered.config()) } else { for_plain_host(rendered)? };
    if additions.daemon && secret::references(&config).next().is_some() {
        return Err(vec![Finding::error(rendered.name(), secret::NOT_FOR_THE_DAEMON).with_id(Rule::Secret)]);
    }
    let layered_image = additions.layered_image.as_deref().filter(|image| !image.is_empty());

    let mut files = Vec::new();
    for (path, pem) in [(KUBELET_CA_PATH, &additions.kubelet_ca), (CLOUD_CA_PATH, &additions.cloud_ca)] {
        let Some(pem) = pem.as_ref().filter(|pem| !pem.is_empty()) else { continue };
        match items_mut(config.to_mut(), "/storage/files").iter_mut().find(|file| file["path"] == path) {
            Some(file) => file["contents"] = contents(pem.as_bytes()),
            None => files.push(file(path, pem.as_bytes(), PUBLIC_MODE)),
        }
    }
    if let Some(kubeconfig) = &additions.kubeconfig {
        files.push(file(KUBECONFIG_PATH, kubeconfig.as_bytes(), SECRET_MODE));
    }
    for (registry, pem) in &additions.registry_certs {
        files.push(file(&format!("/etc/docker/certs.d/{registry}/ca.crt"), pem.as_bytes(), PUBLIC_MODE));
    }
    files.extend(additions.files.iter().map(added_file));
    if additions.daemon {
        let annotations = daemon::node_annotations(rendered, layered_image);
        files.push(file(daemon::NODE_ANNOTATIONS_PATH, annotations.as_bytes(), PUBLIC_MODE));
        // These two come last and empty: `HostConfig` fills them in for each spec.
        files.push(file(daemon::CONTENT_PATH, b"", SECRET_MODE));
        files.push(file(daemon::ENCAPSULATED_PATH, b"", PUBLIC_MODE));
    }
    add_all(&mut config, files, &additions.units);

    refuse_collisions(&config, rendered)?;
    fill_secrets(&mut config, rendered, additions)?;
    let embedded = if additions.daemon { Some(Embedded::new(rendered, layered_image)) } else { None };
    Ok(HostConfig::new(config, rendered, embedded))
}

/// Composes what one host merges over its pool's config. No file can inherit the pool's `compression`.
pub fn compose_overlay(rendered: &Rendered, additions: &Additions) -> Result<HostConfig, Vec<Finding>> {
    let mut config = for_plain_host(rendered)?;
    add_all(&mut config, additions.files.iter().map(added_file).collect(), &additions.units);
    state_compression(config.to_mut());
    fill_secrets(&mut config, rendered, additions)?;
    Ok(HostConfig::new(config, rendered, None))
}

/// This must run after every check whose message could show a secret's value.
fn fill_secrets(config: &mut Cow<Value>, rendered: &Rendered, additions: &Additions) -> Result<(), Vec<Finding>> {
    if secret::references(config).next().is_none() {
        return Ok(());
    }
    secret::fill(config.to_mut(), &additions.secrets)
        .map_err(|name| vec![Finding::error(rendered.name(), format!("{name} is missing")).with_id(Rule::Secret)])
}

fn for_plain_host(rendered: &Rendered) -> Result<Cow<'_, Value>, Vec<Finding>> {
    let arguments = kernel_arguments(rendered.config(), rendered.settings())
        .map_err(|conflict| vec![Finding::error(rendered.name(), conflict.cause)])?;
    let mut config = Cow::Borrowed(rendered.config());
    if !arguments.is_empty() {
        config.to_mut()["kernelArguments"]["shouldExist"] = arguments.into();
    }
    Ok(config)
}

fn contents(bytes: &[u8]) -> Value {
    json!({"source": format!("data:,{}", escape(bytes))})
}

fn file(path: &str, bytes: &[u8], mode: u32) -> Value {
    json!({"path": path, "contents": contents(bytes), "mode": mode, "overwrite": true})
}

fn added_file(added: &AddedFile) -> Value {
    let mut file = file(&added.path, &added.contents, added.mode);
    if let Some(id) = added.owner {
        file["user"] = json!({"id": id});
        file["group"] = json!({"id": id});
    }
    file
}

fn add_all(config: &mut Cow<Value>, files: Vec<Value>, units: &[AddedUnit]) {
    add(config, "storage", &["files", "directories", "links"], "path", files);
    let units = units.iter().map(|unit| json!({"name": unit.name, "contents": unit.contents, "enabled": true}));
    add(config, "systemd", &["units"], "name", units.collect());
}

/// Appends to the first of the lists, and takes the entries with the same keys out of them all.
fn add(config: &mut Cow<Value>, section: &str, lists: &[&str], key: &str, added: Vec<Value>) {
    if added.is_empty() {
        return;
    }
    let config = config.to_mut();
    let taken: HashSet<_> = added.iter().map(|entry| text_of(&entry[key])).collect();
    for list in lists {
        if let Some(Value::Array(entries)) = config[section].get_mut(list) {
            entries.retain(|entry| !taken.contains(text_of(&entry[key])));
        }
    }
    match &mut config[section][lists[0]] {
        Value::Array(entries) => entries.extend(added),
        absent => *absent = added.into(),
    }
}

fn refuse_collisions(config: &Value, rendered: &Rendered) -> Result<(), Vec<Finding>> {
    let mut problems = Problems::default();
    ignition::validate(config, rendered.native_spec(), Container::Render, &mut problems);
    ignition::check_nothing_beneath_files(config, &mut problems);
    let origins = rendered.shared_origins();
    let mut errors = Vec::new();
    for problem in problems.only_errors().0 {
        let mut involved_ids = [problem.other.clone(), problem.place.entry_id()].into_iter().flatten();
        let mut cause = format!("with the files that the server adds, {problem}");
        if let Some(setter) = involved_ids.find_map(|id| origins.last_setter(&id)) {
            cause += &format!("; see {setter}");
        }
        errors.push(Finding::error(rendered.name(), cause));
    }
    if errors.is_empty() { Ok(()) } else { Err(errors) }
}
