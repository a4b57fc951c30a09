//! Who owns the records: a bootstrap server's store until its hand-off moves them, and otherwise the cluster.
//!
//! A bootstrap server claims the cluster's records as soon as it reaches the cluster, so that the two never both decide.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use mcs_store::{NoteChanges, Store};
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;
use tracing::warn;

use super::config_map;
use super::in_store::StoreOwner;
use super::live::Owner;
use super::shares::Shares;
use super::{ClusterRecords, Fleet};
use crate::identity::new_token_id;
use crate::kubernetes::Cluster;
use crate::kubernetes::names::CUSTODY_CONFIG_MAP;
use crate::platform::state_dir::StateDir;
use crate::platform::{files, lock};

pub(super) const NO_BOOT_PORT: &str = "the server has no --boot-port, so no machine can boot from it";
const CLAIMED: &str = "a bootstrap server has the hosts' records until its hand-off is done; act on that server or, if it \
                       is gone for good, run `handoff take`";
const LEFT: &str = "this server has handed off, and the cluster has the hosts' records; give --kubeconfig";
const UNCONFIRMED: &str = "this server is handing off, and cannot reach the cluster to see that it still has the hosts' \
                           records; if that cluster is gone for good, run `handoff reset`";
const CONFIRM_WITHIN: Duration = Duration::from_secs(2);
const ENDED_CLAIMS_KEPT: usize = 100;

#[derive(Clone, Serialize, Deserialize)]
pub struct StoreCustody {
    /// A cluster knows this store's claim by this id.
    id: String,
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
    kubeconfig: PathBuf,
    namespace: String,
}

/// From now on, a store without an owner in this state directory is known to replace one that had records.
pub fn mark_as_used(state: &StateDir) -> Result<()> {
    let mark = state.records_mark();
    if mark.exists() { Ok(()) } else { files::write(&mark, b"", files::SECRET) }
}

fn later_than(earlier: Option<Timestamp>) -> Option<Timestamp> {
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
    claim: Option<String>,
    /// These claims were given up or taken, and are never honoured again.
    ended_claims: Vec<String>,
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

    fn end_claim(&mut self) {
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

impl Fleet {
    fn store_owner(&self) -> Result<&StoreOwner> {
        match &self.owner {
            Owner::Store(owner) => Ok(owner),
            Owner::Cluster(_) => bail!("a replica has no records of its own"),
        }
    }

    /// Changes the custody between two writes of records. Blocks.
    fn set_custody(&self, owner: &StoreOwner, change: impl FnOnce(&mut StoreCustody)) -> Result<()> {
        let _writing = lock(&self.writing);
        let mut custody = lock(&owner.custody).clone();
        change(&mut custody);
        let mut changes = NoteChanges::default();
        changes.set_custody(&custody)?;
        self.store.commit_notes(changes).context("cannot store who has the hosts' records")?;
        self.ledger().lost_at = custody.lost_at;
        *lock(&owner.custody) = custody;
        Ok(())
    }

    /// A server that was only paused must not go on deciding after `handoff take`. An outage of the cluster does not stop it.
    pub(super) async fn confirm_claim(&self, owner: &StoreOwner) {
        let successor = lock(&owner.custody).successor();
        let Ok(Some(cluster)) = successor else { return };
        if let Ok(Ok(in_cluster)) = tokio::time::timeout(CONFIRM_WITHIN, ClusterCustody::read(&cluster)).await {
            self.heed(owner, &in_cluster);
        }
    }

    /// Returns whether our claim has ended.
    fn heed(&self, owner: &StoreOwner, in_cluster: &ClusterCustody) -> bool {
        let mut custody = lock(&owner.custody);
        let has_ended = in_cluster.ended_claims.contains(&custody.id);
        if has_ended && custody.tenure != Tenure::Left {
            if !matches!(custody.tenure, Tenure::Leaving(_)) {
                warn!("`handoff take` has given the hosts' records to the cluster, so this server boots no machine");
            }
            custody.tenure = Tenure::Left;
            owner.is_custody_saved.store(false, SeqCst);
        }
        owner.is_claim_confirmed.store(!has_ended, SeqCst);
        has_ended
    }

    /// Claims the records, in each round of the hand-off. Returns the cluster's custody if the claim is ours.
    pub async fn claim(&self, cluster: &Cluster, kubeconfig: &Path) -> Result<Option<ClusterCustody>> {
        let owner = self.store_owner()?;
        let mut in_cluster = ClusterCustody::read(cluster).await?;
        let own = lock(&owner.custody).clone();
        if self.heed(owner, &in_cluster) || own.tenure == Tenure::Left {
            return Ok(None);
        }
        let successor =
            Successor { kubeconfig: std::path::absolute(kubeconfig)?, namespace: cluster.namespace.clone() };
        match &in_cluster.claim {
            Some(id) if *id == own.id => {}
            Some(_) => {
                bail!("another bootstrap server has claimed the hosts' records; if it is gone, run `handoff take`")
            }
            None => {
                // The claim must not name an id that a crash would lose.
                if !owner.is_custody_saved.load(SeqCst) {
                    block_in_place(|| self.set_custody(owner, |_| {}))?;
                }
                in_cluster.claim = Some(own.id);
                if !in_cluster.write(cluster).await? {
                    bail!("the ConfigMap {CUSTODY_CONFIG_MAP} has just changed");
                }
            }
        }
        let claimed = Tenure::Claimed(successor);
        if own.tenure != claimed && !matches!(own.tenure, Tenure::Leaving(_)) {
            block_in_place(|| self.set_custody(owner, |custody| custody.tenure = claimed))?;
        }
        Ok(Some(in_cluster))
    }

    pub fn has_claim(&self) -> bool {
        self.store_owner()
            .is_ok_and(|owner| matches!(lock(&owner.custody).tenure, Tenure::Claimed(_) | Tenure::Leaving(_)))
    }

    /// Gives the cluster what servers share. Returns false if a replica was quicker to write some of that.
    pub async fn share_with(&self, cluster: &Cluster) -> Result<bool> {
        Shares::read(cluster).await?.write(cluster, &self.ledger, |_| false).await
    }

    /// Moves the records to the cluster, and gives up the claim. Returns false if it must be called again.
    pub async fn hand_over(&self, cluster: &Cluster, kubeconfig: &Path) -> Result<bool> {
        let owner = self.store_owner()?;
        let Some(in_cluster) = self.claim(cluster, kubeconfig).await? else {
            block_in_place(|| self.flush());
            return self.share_with(cluster).await;
        };
        let tenure = lock(&owner.custody).tenure.clone();
        if let Tenure::Claimed(successor) = tenure {
            block_in_place(|| {
                self.follow_catalog();
                self.review_all();
                self.flush();
                self.set_custody(owner, |custody| custody.tenure = Tenure::Leaving(successor))
            })?;
        }
        let records = ClusterRecords { cluster, ledger: &self.ledger, custody: &in_cluster };
        if records.take_over(&self.published.catalog()).await? && self.share_with(cluster).await? {
            let mut released = ClusterCustody::read(cluster).await?;
            if released.claim == in_cluster.claim {
                released.end_claim();
                released.write(cluster).await?;
            }
        }
        // The next call finds that the claim has ended.
        Ok(false)
    }

    /// Takes the records back, for `handoff reset` or a new install. Once the hand-off has claimed or closed, any host may
    /// have changed elsewhere. It blocks.
    pub fn reclaim(&self, has_closed: bool) -> Result<()> {
        let Owner::Store(owner) = &self.owner else { return Ok(()) };
        if lock(&owner.custody).tenure == Tenure::Own && !has_closed {
            return Ok(());
        }
        let new_id = new_token_id()?;
        self.set_custody(owner, |custody| {
            if custody.tenure == Tenure::Left {
                custody.id = new_id;
            }
            custody.tenure = Tenure::Own;
            custody.lost_at = later_than(custody.lost_at);
        })
    }
}
