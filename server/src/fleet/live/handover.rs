//! Moves the records from a bootstrap server's store to the cluster.
//!
//! The server claims the cluster's records as soon as it reaches the cluster, so that the two never both decide.

use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Result, bail};
use tokio::task::block_in_place;

use super::in_store::StoreOwner;
use super::{Fleet, Owner};
use crate::fleet::custody::{Successor, Tenure, later_than};
use crate::fleet::shares::Shares;
use crate::fleet::{ClusterCustody, ClusterRecords};
use crate::identity::new_token_id;
use crate::kubernetes::Cluster;
use crate::kubernetes::names::CUSTODY_CONFIG_MAP;
use crate::platform::lock;

impl Fleet {
    fn store_owner(&self) -> Result<&StoreOwner> {
        match &self.owner {
            Owner::Store(owner) => Ok(owner),
            Owner::Cluster(_) => bail!("a replica has no records of its own"),
        }
    }

    /// Claims the records, in each round of the hand-off. Returns the cluster's custody if the claim is ours.
    pub async fn claim(&self, cluster: &Cluster, kubeconfig: &Path) -> Result<Option<ClusterCustody>> {
        let owner = self.store_owner()?;
        let mut in_cluster = ClusterCustody::read(cluster).await?;
        let own = lock(&owner.custody).clone();
        if owner.heed(&in_cluster) || own.tenure == Tenure::Left {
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
