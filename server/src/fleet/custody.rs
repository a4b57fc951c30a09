//! Says who owns the records: a bootstrap server's store until its hand-off moves them, and otherwise the cluster.

use std::path::PathBuf;

use anyhow::{Result, bail};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use mcs_store::Store;
use serde::{Deserialize, Serialize};

use super::config_map;
use crate::identity::new_token_id;
use crate::kubernetes::Cluster;
use crate::kubernetes::names::CUSTODY_CONFIG_MAP;
use crate::platform::files;
use crate::platform::state_dir::StateDir;

pub(super) const NO_BOOT_PORT: &str = "the server has no --boot-port, so no machine can boot from it";
const CLAIMED: &str = "a bootstrap server has the hosts' records until its hand-off is done; act on that server or, if it \
                       is gone for good, run `handoff take`";
const LEFT: &str = "this server has handed off, and the cluster has the hosts' records; give --kubeconfig";
const UNCONFIRMED: &str = "this server is handing off, and cannot reach the cluster to see that it still has the hosts' \
                           records; if that cluster is gone for good, run `handoff reset`";
const ENDED_CLAIMS_KEPT: usize = 100;

#[derive(Clone, Serialize, Deserialize)]
pub struct StoreCustody {
    /// A cluster knows this store's claim by this id.
    pub(super) id: String,
    pub(super) tenure: Tenure,
    pub lost_at: Option<Timestamp>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Tenure {
    Own,
    Claimed(Successor),
    /// The records change no more, and are being written to the cluster.
    Leaving(Successor),
    Left,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Successor {
    pub(super) kubeconfig: PathBuf,
    pub(super) namespace: String,
}

/// From now on, a store without an owner in this state directory is known to replace one that had records.
pub fn mark_as_used(state: &StateDir) -> Result<()> {
    let mark = state.records_mark();
    if mark.exists() { Ok(()) } else { files::write(&mark, b"", files::SECRET) }
}

pub(super) fn later_than(earlier: Option<Timestamp>) -> Option<Timestamp> {
    let just_after = earlier.and_then(|time| time.checked_add(SignedDuration::from_millis(1)).ok());
    just_after.max(Some(Timestamp::now()))
}

impl StoreCustody {
    pub fn load(state: &StateDir, store: &Store) -> Result<Self> {
        if let Some(custody) = store.custody()? {
            return Ok(custody);
        }
        let lost_at = state.records_mark().exists().then(Timestamp::now);
        Ok(Self { id: new_token_id()?, tenure: Tenure::Own, lost_at })
    }

    pub fn why_not_owner(&self, is_claim_confirmed: bool) -> Option<&'static str> {
        match self.tenure {
            Tenure::Own => None,
            Tenure::Claimed(_) => (!is_claim_confirmed).then_some(UNCONFIRMED),
            Tenure::Leaving(_) | Tenure::Left => Some(LEFT),
        }
    }

    /// This is the cluster that the store has claimed. Its replicas serve the store's tokens too.
    pub fn successor(&self) -> Result<Option<Cluster>> {
        let Tenure::Claimed(successor) = &self.tenure else { return Ok(None) };
        Cluster::new(Some(&successor.kubeconfig), None, &successor.namespace).map(Some)
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterCustody {
    /// If the cluster does not own the records, this is the id of the store that does.
    pub(super) claim: Option<String>,
    /// These claims were given up or taken, and are never honoured again.
    pub(super) ended_claims: Vec<String>,
    pub(super) lost_at: Option<Timestamp>,
    pub(super) lacks_boot_port: bool,
    #[serde(skip)]
    version: Option<String>,
}

impl ClusterCustody {
    pub(super) fn of(map: Option<&ConfigMap>) -> Self {
        let Some(map) = map else { return Self::default() };
        Self { version: map.resource_version(), ..config_map::contents_of(map) }
    }

    pub async fn read(cluster: &Cluster) -> Result<Self> {
        Ok(Self::of(cluster.own().find(CUSTODY_CONFIG_MAP).await?.as_ref()))
    }

    /// Returns false if the ConfigMap has changed since it was read.
    pub(super) async fn write(&self, cluster: &Cluster) -> Result<bool> {
        config_map::write_map(cluster, CUSTODY_CONFIG_MAP, self, self.version.clone()).await
    }

    pub fn why_not_owner(&self) -> Option<&'static str> {
        self.claim.as_ref().map(|_| CLAIMED)
    }

    /// Returns why no replica would boot a machine.
    pub fn obstacle(&self) -> Option<&'static str> {
        self.why_not_owner().or(self.lacks_boot_port.then_some(NO_BOOT_PORT))
    }

    pub(super) fn end_claim(&mut self) {
        self.ended_claims.splice(0..0, self.claim.take());
        self.ended_claims.truncate(ENDED_CLAIMS_KEPT);
    }

    /// Ends a bootstrap server's claim, for `handoff take`. Returns whether there was one.
    pub async fn take(cluster: &Cluster) -> Result<bool> {
        let mut custody = Self::read(cluster).await?;
        if custody.claim.is_none() {
            return Ok(false);
        }
        custody.end_claim();
        custody.lost_at = later_than(custody.lost_at);
        if !custody.write(cluster).await? {
            bail!("nothing was taken, as the claim has just changed; see `status`, and try again");
        }
        Ok(true)
    }
}
