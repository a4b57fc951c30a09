//! Creates what a cluster lacks of a folder of manifests, so that a later `kubectl apply` can change all of it.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Context, Result, bail};
use kube::api::{Api, ApiResource, DynamicObject};
use kube::core::GroupVersion;
use kube::discovery::{self, Scope};
use kube::{Resource, ResourceExt};
use mcs_config::Snapshot;
use serde_json::{Value, json};

use super::Cluster;
use super::api::{Objects, is_forbidden, is_not_found, with_timeout};
use super::ownership::{KUBECTL_MANAGER, given_to_kubectl, mark_as_applied};

/// The kinds that have been looked up, by API version and kind.
type Discovered = HashMap<(String, String), (ApiResource, Scope)>;

/// The objects that could not be created for one cause.
struct FailedObjects<'a> {
    first_file: &'a str,
    first_error: anyhow::Error,
    count: usize,
}

impl FailedObjects<'_> {
    fn describe(self) -> String {
        let Self { first_file, first_error, count } = self;
        match count {
            1 => format!("{first_file}: {first_error:#}"),
            _ => format!("{first_file} and {} more: {first_error:#}", count - 1),
        }
    }
}

/// Orders objects so that what others depend on is created first.
fn creation_rank(object: &Value) -> u8 {
    match object["kind"].as_str() {
        Some("CustomResourceDefinition") => 0,
        Some("Namespace") => 1,
        _ => 2,
    }
}

impl Cluster {
    /// Returns what failed. A kind whose CRD is not established yet fails, and succeeds on a later call.
    pub async fn create_missing(&self, dir: &Path, manifests: &Snapshot) -> Vec<String> {
        if manifests.is_incomplete() {
            return manifests.findings().iter().filter(|finding| finding.is_error()).map(ToString::to_string).collect();
        }
        let hosts = Vec::from_iter(manifests.hosts().map(|host| (&*host.file, host.to_manifest())));
        // A Host is served as soon as it is there, so it comes after its overlay.
        let before_hosts = manifests.objects().map(|object| (&*object.file, &object.value));
        let mut objects = Vec::from_iter(before_hosts.chain(hosts.iter().map(|(file, host)| (*file, host))));
        if objects.is_empty() {
            return vec![format!("{} holds no manifests", dir.display())];
        }
        objects.sort_by_key(|(_, object)| creation_rank(object));
        let mut failures = BTreeMap::new();
        let mut discovered = Discovered::new();
        for (file, object) in objects {
            if let Err(error) = self.create_if_missing(object, &mut discovered).await {
                // A new cluster refuses every object until its roles are bound, and lacks a kind for all of that kind.
                let cause = if is_forbidden(&error) { None } else { Some(format!("{error:#}")) };
                let failed =
                    failures.entry(cause).or_insert(FailedObjects { first_file: file, first_error: error, count: 0 });
                failed.count += 1;
            }
        }
        failures.into_values().map(FailedObjects::describe).collect()
    }

    async fn create_if_missing(&self, object: &Value, discovered: &mut Discovered) -> Result<()> {
        let Some((resource, scope)) = self.discover(object, discovered).await? else { return Ok(()) };
        let mut object: DynamicObject =
            serde_json::from_value(object.clone()).ok().context("its metadata is malformed")?;
        let api = match scope {
            Scope::Namespaced => {
                let namespace = object.metadata.namespace.as_deref().unwrap_or("default");
                Api::namespaced_with(self.client.clone(), namespace, &resource)
            }
            Scope::Cluster => Api::all_with(self.client.clone(), &resource),
        };
        let objects = self.as_kubectl(api, &resource);
        // We ask first, because admission and quotas check a create before its name is.
        if objects.get_metadata(&object.name_any()).await?.is_none() {
            mark_as_applied(&mut object);
            objects.create(&object).await?;
        }
        Ok(())
    }

    /// Looks up the object's kind. Returns `None` for a kind that the cluster lacks and need not have.
    async fn discover(&self, object: &Value, discovered: &mut Discovered) -> Result<Option<(ApiResource, Scope)>> {
        let version = object["apiVersion"].as_str().unwrap_or_default();
        let kind = object["kind"].as_str().unwrap_or_default();
        let key = (version.to_owned(), kind.to_owned());
        if let Some(known) = discovered.get(&key) {
            return Ok(Some(known.clone()));
        }
        let wanted = version.parse::<GroupVersion>()?.with_kind(kind);
        let found = with_timeout(discovery::pinned_kind(&self.client, &wanted)).await;
        // `assets` reads an Infrastructure for the topology, on clusters that have no such kind too.
        if kind == "Infrastructure" && found.as_ref().is_err_and(is_not_found) {
            return Ok(None);
        }
        let (resource, abilities) = found.with_context(|| format!("the cluster does not serve {version} {kind}"))?;
        Ok(Some(discovered.entry(key).or_insert((resource, abilities.scope)).clone()))
    }

    /// Hands kubectl an object that was created in another way. Returns false if there was nothing to do.
    pub async fn give_to_kubectl<K: Resource<DynamicType = ()>>(&self, name: &str) -> Result<bool> {
        const ATTEMPTS: usize = 5;
        let resource = ApiResource::erase::<K>(&());
        let objects = self.as_kubectl(Api::all_with(self.client.clone(), &resource), &resource);
        for _ in 0..ATTEMPTS {
            let Some(mut object) = objects.get(name).await? else { return Ok(false) };
            if !object.labels().contains_key(mcs_config::SET_LABEL) {
                let mut labelled = json!(object);
                mcs_config::mark_for_pruning(&mut labelled);
                object = serde_json::from_value(labelled)?;
            }
            let Some(metadata) = given_to_kubectl(&object) else { return Ok(false) };
            if objects.patch(&DynamicObject { types: None, metadata, data: json!({}) }).await?.is_some() {
                return Ok(true);
            }
        }
        bail!("the {} {name} keeps changing", resource.kind)
    }

    fn as_kubectl(&self, api: Api<DynamicObject>, resource: &ApiResource) -> Objects<DynamicObject> {
        Objects { field_manager: KUBECTL_MANAGER, ..self.objects_at(api, &resource.kind) }
    }
}
