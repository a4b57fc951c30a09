//! Where armings are kept. Unlike a timeline, each is read fresh and stored before anything is done on it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use tokio::sync::Semaphore;
use tokio::task::block_in_place;

use super::cluster::with_arming;
use super::{Arming, Fleet};
use crate::kubernetes::resources::Host;
use crate::kubernetes::{Cluster, ClusterHost, Watched};

/// Anyone on the boot network can make us ask the API server.
const CALLS_AT_ONCE: usize = 8;

pub struct Armings {
    fleet: Arc<Fleet>,
    /// A replica's are in each Host's status, and any other server's in its store.
    cluster: Option<Cluster>,
    calls: Semaphore,
}

impl Armings {
    pub fn new(fleet: Arc<Fleet>, cluster: Option<Cluster>) -> Self {
        Self { fleet, cluster, calls: Semaphore::new(CALLS_AT_ONCE) }
    }

    /// `change` may be called again, on a newer arming.
    pub async fn change<T>(&self, host: &str, change: impl Fn(&mut Option<Arming>) -> T) -> Result<T> {
        let _turn = self.calls.acquire().await?;
        let Some(cluster) = &self.cluster else {
            let mut result = None;
            block_in_place(|| self.fleet.change_armings(&[host], |_, arming| result = Some(change(arming))))?;
            return result.context("the store gave no answer");
        };
        let (result, arming) = change_in_cluster(cluster, host, |arming| (change(arming), arming.clone())).await?;
        self.fleet.lock().set_arming(host, arming);
        Ok(result)
    }
}

pub(super) fn arming_of(host: &ClusterHost) -> Option<Arming> {
    host.arming.parse()
}

pub async fn change_in_cluster<T>(
    cluster: &Cluster,
    name: &str,
    change: impl Fn(&mut Option<Arming>) -> T,
) -> Result<T> {
    const ATTEMPTS: usize = 10;
    let hosts = cluster.objects::<Host>();
    for _ in 0..ATTEMPTS {
        let host = hosts.get(name).await?.with_context(|| format!("the cluster has no Host {name}"))?;
        let host = ClusterHost::new(host);
        let mut arming = arming_of(&host);
        let result = change(&mut arming);
        if arming == arming_of(&host)
            || hosts.patch_subresource("status", &with_arming(&host, arming.as_ref())?).await?
        {
            return Ok(result);
        }
    }
    bail!("the Host {name} keeps changing")
}

/// While a bootstrap server and its successors both answer, each must learn what the other has allowed and ended.
pub(super) async fn exchange_with(cluster: &Cluster, hosts: &Watched<ClusterHost>, fleet: &Fleet) -> Result<()> {
    let theirs = BTreeMap::from_iter(hosts.iter().filter_map(|(name, host)| Some((name.clone(), arming_of(host)?))));
    let names = Vec::from_iter(theirs.keys().map(String::as_str));
    block_in_place(|| {
        fleet.change_armings(&names, |name, own| theirs.get(name).into_iter().for_each(|it| Arming::merge(own, it)))
    })?;
    for name in hosts.keys() {
        let own = fleet.lock().notes.armings.get(name).filter(|own| theirs.get(name) != Some(own)).cloned();
        if let Some(own) = own {
            change_in_cluster(cluster, name, |theirs| Arming::merge(theirs, &own)).await?;
        }
    }
    Ok(())
}
