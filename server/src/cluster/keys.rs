//! The Secret that holds a standalone instance's keys, and the ConfigMap of revoked tokens.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::Cluster;
use super::kind::Kind;
use super::objects::{Objects, has_code};
use crate::clock;
use crate::names::{NAMESPACE, OPENSHIFT_NAMESPACE, PKI_SECRET, REVOKED_CONFIG_MAP};
use crate::pki::Keyring;

const ATTEMPTS: usize = 5;

pub fn secret_object(namespace: &str, keyring: &Keyring) -> Value {
    let data: Map<_, _> =
        keyring.files().map(|(name, bytes)| (name.to_owned(), BASE64_STANDARD.encode(bytes).into())).collect();
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": PKI_SECRET, "namespace": namespace},
        "type": "Opaque",
        "data": data,
    })
}

pub(super) fn decode(value: &Value) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(value.as_str()?).ok()
}

pub(super) fn keyring_of(secret: &Value) -> Keyring {
    let files = secret["data"].as_object().into_iter().flatten();
    Keyring::from_files(files.filter_map(|(name, value)| Some((name, decode(value)?))))
}

pub(super) fn revoked_in(config_map: &Value) -> BTreeSet<String> {
    config_map["data"].as_object().into_iter().flat_map(Map::keys).cloned().collect()
}

impl Cluster {
    pub async fn keys_if_any(&self) -> Result<Option<Keyring>> {
        Ok(self.objects(Kind::Secret).get(PKI_SECRET).await?.as_ref().map(keyring_of))
    }

    /// Saves what `change` does to the Secret, unless it fails. It may run again if another writer was quicker.
    pub async fn update_keys<T>(&self, change: impl Fn(&mut Keyring) -> Result<T>) -> Result<T> {
        let secrets = self.objects(Kind::Secret);
        for _ in 0..ATTEMPTS {
            let mut secret = secrets.get(PKI_SECRET).await?.with_context(|| {
                format!(
                    "there is no Secret {}/{PKI_SECRET}: check --namespace; keys that come from --pki-dir or as host \
                     files are not in the cluster",
                    self.namespace
                )
            })?;
            let old = keyring_of(&secret);
            let mut new = old.clone();
            let result = change(&mut new)?;
            if new == old {
                return Ok(result);
            }
            let mut data = secret["data"].as_object().cloned().unwrap_or_default();
            data.retain(|name, _| !old.has(name));
            data.extend(new.files().map(|(name, bytes)| (name.to_owned(), BASE64_STANDARD.encode(bytes).into())));
            secret["data"] = data.into();
            if secrets.replace(&secret).await? {
                return Ok(result);
            }
        }
        bail!("the Secret {PKI_SECRET} keeps changing; try again")
    }

    pub(super) async fn revoked(&self) -> Result<BTreeSet<String>> {
        read_revoked(&self.objects(Kind::ConfigMap)).await
    }

    /// Unless another namespace was named, it writes to the default one of each mode, so that no replica misses it.
    pub async fn revoke(&self, ids: &BTreeSet<String>) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let ours = add_revoked(&self.objects(Kind::ConfigMap), ids).await;
        if self.namespace != NAMESPACE {
            return ours;
        }
        match (ours, add_revoked(&self.objects_in(Kind::ConfigMap, OPENSHIFT_NAMESPACE), ids).await) {
            (Err(error), Ok(())) if has_code(&error, 404) => Ok(()),
            (ours, Err(error)) if has_code(&error, 404) || has_code(&error, 403) => ours,
            (ours, openshifts) => ours.and(openshifts),
        }
    }
}

async fn read_revoked(maps: &Objects) -> Result<BTreeSet<String>> {
    Ok(maps.get(REVOKED_CONFIG_MAP).await?.as_ref().map(revoked_in).unwrap_or_default())
}

async fn add_revoked(maps: &Objects, ids: &BTreeSet<String>) -> Result<()> {
    let now = Value::from(clock::show(clock::now()));
    let data: Map<_, _> = ids.difference(&read_revoked(maps).await?).map(|id| (id.clone(), now.clone())).collect();
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": REVOKED_CONFIG_MAP}, "data": data});
    if !data.is_empty() && !maps.create(&map).await? {
        maps.patch(REVOKED_CONFIG_MAP, &map).await?.context("the list of revoked tokens keeps changing; try again")?;
    }
    Ok(())
}
