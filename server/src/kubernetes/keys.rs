//! The Secret that holds a standalone cluster's keys, and the ConfigMap of revoked tokens.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use k8s_openapi::ByteString;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::ObjectMeta;

use super::api::{is_forbidden, is_not_found};
use super::names::{APP, NAMESPACE, OPENSHIFT_NAMESPACE, PKI_SECRET, REVOKED_CONFIG_MAP};
use super::{Cluster, Objects, named};
use crate::pki::{KeyFiles, Keys};
use crate::platform::clock;

const ATTEMPTS: usize = 5;

pub fn secret_of(keys: &Keys, namespace: &str) -> Secret {
    let metadata = ObjectMeta { namespace: Some(namespace.to_owned()), ..named(PKI_SECRET) };
    Secret { metadata, type_: Some("Opaque".to_owned()), data: Some(data_of(keys)), ..Secret::default() }
}

fn data_of(keys: &Keys) -> BTreeMap<String, ByteString> {
    keys.to_files().iter().map(|(name, bytes)| (name.to_owned(), ByteString(bytes.to_vec()))).collect()
}

pub fn keys_in(secret: &Secret) -> Result<Keys> {
    let files = KeyFiles::from_iter(secret.data.iter().flatten().map(|(name, bytes)| (name, bytes.0.clone())));
    files.parse().with_context(|| format!("the Secret {PKI_SECRET} is unusable"))
}

pub fn revoked_in(list: Option<&ConfigMap>) -> BTreeSet<String> {
    match list {
        Some(ConfigMap { data: Some(data), .. }) => data.keys().cloned().collect(),
        _ => BTreeSet::new(),
    }
}

impl Cluster {
    pub async fn keys(&self) -> Result<Option<Keys>> {
        let Some(secret) = self.own::<Secret>().get(PKI_SECRET).await? else { return Ok(None) };
        Ok(Some(keys_in(&secret)?))
    }

    /// Saves what `change` does to the Secret, unless it fails. It may run again if another writer was quicker.
    pub async fn update_keys<T>(&self, change: impl Fn(&mut Keys) -> Result<T>) -> Result<T> {
        let secrets = self.own::<Secret>();
        for _ in 0..ATTEMPTS {
            let Some(mut secret) = secrets.get(PKI_SECRET).await? else { bail!("{}", self.why_no_secret().await) };
            let old = keys_in(&secret)?;
            let mut new = old.clone();
            let result = change(&mut new)?;
            let old_files = old.to_files();
            let data = secret.data.get_or_insert_default();
            data.retain(|name, _| !old_files.has(name));
            data.extend(data_of(&new));
            if new == old || secrets.replace(&secret).await? {
                return Ok(result);
            }
        }
        bail!("the Secret {PKI_SECRET} keeps changing; try again")
    }

    async fn why_no_secret(&self) -> String {
        let namespace = &self.namespace;
        let workload = self.own::<DaemonSet>().get(APP).await.ok().flatten();
        let is_starting =
            workload.is_some_and(|workload| workload.status.is_none_or(|status| status.number_ready == 0));
        let remedy = if is_starting {
            format!("no server pod is ready yet; wait with `kubectl -n {namespace} rollout status daemonset/{APP}`")
        } else {
            "check --namespace; keys that come from --pki-dir or as host files are not in the cluster".to_owned()
        };
        format!("there is no Secret {namespace}/{PKI_SECRET}: {remedy}")
    }

    pub async fn revoked(&self) -> Result<BTreeSet<String>> {
        Ok(revoked_in(self.own().get(REVOKED_CONFIG_MAP).await?.as_ref()))
    }

    /// Adds the ids to the list. Unless another namespace was named, it writes to the default one of each mode, so that
    /// no replica misses them.
    pub async fn revoke(&self, ids: &BTreeSet<String>) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let ours = add_revoked(self.own(), ids).await;
        if self.namespace != NAMESPACE {
            return ours;
        }
        let openshifts = add_revoked(self.objects_in(OPENSHIFT_NAMESPACE), ids).await;
        match (ours, openshifts) {
            (Err(error), Ok(())) if is_not_found(&error) => Ok(()),
            (ours, Err(error)) if is_not_found(&error) || is_forbidden(&error) => ours,
            (ours, openshifts) => ours.and(openshifts),
        }
    }
}

async fn add_revoked(maps: Objects<ConfigMap>, ids: &BTreeSet<String>) -> Result<()> {
    let listed = revoked_in(maps.get(REVOKED_CONFIG_MAP).await?.as_ref());
    let now = clock::show(clock::now());
    if ids.is_subset(&listed) {
        return Ok(());
    }
    let data = Some(ids.difference(&listed).map(|id| (id.clone(), now.clone())).collect());
    maps.create_or_patch(&ConfigMap { metadata: named(REVOKED_CONFIG_MAP), data, ..ConfigMap::default() }).await
}
