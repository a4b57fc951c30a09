//! What commands read from a cluster.

use anyhow::{Context, Result};
use mcs_config::{HOST_LABEL, PIN_ANNOTATION, Purpose, Rendered};
use serde_json::Value;

use super::Cluster;
use super::kind::Kind;
use super::objects::{items, name_of};
use super::rendered::{is_render_of, last_fetch};
use crate::clock;
use crate::control::{PoolStatus, Revision, Status};

/// A new host gets the pool's next config only once some host has proved it.
pub(super) fn served_name(pool: &Value) -> Option<&str> {
    let proved = pool["status"]["updatedMachineCount"].as_i64().is_some_and(|count| count > 0);
    pool[if proved { "spec" } else { "status" }]["configuration"]["name"].as_str().filter(|name| !name.is_empty())
}

pub(super) fn pin_of(pool: &Value) -> Option<&str> {
    pool["metadata"]["annotations"][PIN_ANNOTATION].as_str().map(str::trim).filter(|name| !name.is_empty())
}

fn pool_status(pool: &Value) -> PoolStatus {
    let degraded = |condition: &&Value| condition["type"] == "RenderDegraded" && condition["status"] == "True";
    let messages = items(&pool["status"]["conditions"])
        .iter()
        .filter(degraded)
        .filter_map(|condition| condition["message"].as_str());
    PoolStatus {
        name: name_of(pool).to_owned(),
        rendered: served_name(pool).map(str::to_owned),
        pinned: pin_of(pool).is_some_and(|pin| served_name(pool) == Some(pin)),
        errors: messages.flat_map(str::lines).map(str::to_owned).collect(),
    }
}

impl Cluster {
    pub async fn status(&self) -> Result<Status> {
        let overlays = self.objects(Kind::MachineConfig).list(HOST_LABEL).await?;
        let hosts: std::collections::BTreeSet<_> =
            overlays.iter().map(|config| config["metadata"]["labels"][HOST_LABEL].as_str()).collect();
        Ok(Status {
            mode: "cluster".to_owned(),
            source: self.url.clone(),
            pools: self.objects(Kind::MachineConfigPool).list("").await?.iter().map(pool_status).collect(),
            overlays: hosts.len(),
            revoked_tokens: self.revoked().await?.len(),
            ..Status::of_keys(&self.keys_if_any().await?.unwrap_or_default(), None)?
        })
    }

    pub async fn pool(&self, name: &str) -> Result<Option<PoolStatus>> {
        Ok(self.objects(Kind::MachineConfigPool).get(name).await?.as_ref().map(pool_status))
    }

    /// Newest first.
    pub async fn history(&self, pool: &str) -> Result<Vec<Revision>> {
        let status = self.pool(pool).await?.with_context(|| format!("the cluster has no pool {pool}"))?;
        let configs = self.objects(Kind::MachineConfig).list("").await?;
        let revision = |config: &Value| {
            let served = status.rendered.as_deref() == Some(name_of(config));
            Revision {
                name: name_of(config).to_owned(),
                published: config["metadata"]["creationTimestamp"].as_str().unwrap_or_default().to_owned(),
                last_fetched: last_fetch(&config["metadata"]).flatten().map(clock::show),
                served,
                pinned: served && status.pinned,
            }
        };
        let mut history: Vec<_> =
            configs.iter().filter(|config| is_render_of(name_of(config), pool)).map(revision).collect();
        history.sort_by(|a, b| (&b.published, b.served).cmp(&(&a.published, a.served)));
        Ok(history)
    }

    /// Rendered anew where the inputs still give it, because only a fresh render knows which MachineConfig set what.
    pub async fn served(&self, pool: &str) -> Result<Option<Rendered>> {
        let Some(name) = self.pool(pool).await?.and_then(|pool| pool.rendered) else { return Ok(None) };
        let snapshot = self.list_inputs().await?.snapshot(|item| item.overlay_host().is_none());
        match mcs_config::render(&snapshot, Purpose::Offline).pools.remove(pool) {
            Some(Ok(fresh)) if fresh.name() == name => Ok(Some(fresh)),
            _ => self.rendered(&name).await,
        }
    }

    pub async fn has_overlay(&self, host: &str) -> Result<bool> {
        Ok(!self.objects(Kind::MachineConfig).list(&format!("{HOST_LABEL}={host}")).await?.is_empty())
    }
}
