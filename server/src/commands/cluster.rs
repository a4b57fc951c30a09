//! Answers the commands' questions from a cluster, as a server's store answers them for a state directory.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use mcs_config::{Finding, HOST_LABEL, Purpose, ROLLBACK_ANNOTATION, Renders, Target};

use crate::app::status::{HistoryEntry, Status};
use crate::fleet::ClusterCustody;
use crate::kubernetes::names::APP;
use crate::kubernetes::resources::{MachineConfig, MachineConfigPool};
use crate::kubernetes::{Cluster, Freshness, Inputs, LastFetch, Manifest, published_at, unless_forbidden};
use crate::operator;
use crate::platform::clock;
use crate::view::{ClusterView, PoolSummary, summary_of_pool};

async fn pool(cluster: &Cluster, name: &str) -> Result<Option<PoolSummary>> {
    let Some(pool) = cluster.objects().get(name).await? else { return Ok(None) };
    Ok(Some(summary_of_pool(&Manifest::new(pool))))
}

/// Lists what the leader of standalone replicas has left undone. A cluster with OpenShift's operator has no such Lease.
async fn troubles_of_leader(cluster: &Cluster, inputs: &Inputs) -> Vec<String> {
    const CLOCK_MARGIN_SECS: i64 = 60;
    let mut troubles = Vec::new();
    let Ok(Some(Lease { spec: Some(lease), .. })) = cluster.own::<Lease>().get(APP).await else { return troubles };
    let is_renewed = lease.renew_time.is_some_and(|time| time.0.as_second() + CLOCK_MARGIN_SECS >= clock::now());
    if lease.holder_identity.is_none() || !is_renewed {
        troubles.push("no replica leads, so changes are not rendered".to_owned());
    }
    if operator::has_orphans(inputs) {
        troubles.push(operator::NOT_ADOPTED.to_owned());
    }
    for pool in inputs.pools.values().filter_map(|manifest| manifest.pool()) {
        if let Some(trouble) = operator::trouble_with_user_data(cluster, pool).await {
            troubles.push(trouble);
        }
    }
    troubles
}

pub async fn status(cluster: &Cluster) -> Result<Status> {
    let inputs = cluster.list_inputs(Freshness::Cached).await?;
    Ok(Status {
        hosts: inputs.hosts.len(),
        findings: if inputs.hosts.is_empty() { Vec::new() } else { findings_of_hosts(&inputs) },
        records_elsewhere: unless_forbidden(ClusterCustody::read(cluster).await)?.why_not_owner().map(str::to_owned),
        mode: "cluster".to_owned(),
        source: cluster.url().to_owned(),
        pools: inputs.pools.values().map(|pool| summary_of_pool(pool)).collect(),
        overlays: BTreeSet::from_iter(inputs.configs.values().filter_map(|config| config.overlay_host())).len(),
        errors: troubles_of_leader(cluster, &inputs).await,
        revoked_tokens: cluster.revoked().await?.len(),
        ..Status::of_keys(&cluster.keys().await?.unwrap_or_default(), None)?
    })
}

/// A pool has its errors in its status. Those of Hosts and their images are found as a replica finds them.
fn findings_of_hosts(inputs: &Inputs) -> Vec<Finding> {
    let snapshot = inputs.snapshot(|_| true);
    let renders = mcs_config::render(&snapshot, Purpose::Serve);
    let overlay_errors = renders.overlays.values().filter_map(|overlay| overlay.as_ref().err()).flatten();
    let image_errors = snapshot.boot_images().by_name.values().filter_map(|image| image.as_ref().err());
    mcs_config::distinct(overlay_errors.chain(image_errors))
}

/// Sets or clears the pool's rollback, and returns the render that it was rolled back to before.
pub async fn set_rollback(cluster: &Cluster, name: &str, render: Option<&str>) -> Result<Option<String>> {
    ensure!(
        cluster.own::<Lease>().get(APP).await?.is_some(),
        "no standalone replica has run in {}; beside OpenShift's operator, revert the MachineConfig instead",
        cluster.namespace
    );
    let pools = cluster.objects::<MachineConfigPool>();
    let mut pool = pools.get(name).await?.with_context(|| format!("the cluster has no pool {name}"))?;
    pools.annotate(name, ROLLBACK_ANNOTATION, render).await?;
    Ok(pool.annotations_mut().remove(ROLLBACK_ANNOTATION))
}

pub async fn history(cluster: &Cluster, name: &str) -> Result<Vec<HistoryEntry>> {
    let pool = pool(cluster, name).await?.with_context(|| format!("the cluster has no pool {name}"))?;
    let entry = |config: MachineConfig| {
        let served = pool.rendered == config.metadata.name;
        HistoryEntry {
            name: config.name_any(),
            published: published_at(&config).map(|time| clock::show(time.as_second())).unwrap_or_default(),
            last_fetched: LastFetch::of(&config.metadata).time().map(clock::show),
            served,
            pinned: served && pool.pinned,
        }
    };
    let mut renders = cluster.objects::<MachineConfig>().list(&format!("!{HOST_LABEL}")).await?;
    renders.retain(|config| mcs_config::pool_of_render(&config.name_any()) == Some(name));
    renders.sort_by_cached_key(|config| std::cmp::Reverse(published_at(config)));
    Ok(renders.into_iter().map(entry).collect())
}

/// Renders every pool, and the overlay of the host of that name.
pub async fn view_for(cluster: &Cluster, name: &str) -> Result<ClusterView> {
    let names = [name.to_owned()];
    let inputs = cluster.list_inputs_for(&names, Freshness::Cached).await?;
    let is_wanted = |config: &Manifest<MachineConfig>| config.overlay_host().is_none_or(|host| host == name);
    let objects = inputs.snapshot(is_wanted).for_hosts(&names);
    let renders = mcs_config::render(&objects, Purpose::Offline);
    Ok(ClusterView { inputs, objects, renders })
}

/// Reads only the target's own objects and renders nothing, as a script may make thousands of pointers in a row.
pub async fn view_of_only(cluster: &Cluster, target: &Target) -> Result<ClusterView> {
    let inputs = cluster.inputs_of_only(target).await?;
    let objects = inputs.snapshot(|_| true);
    Ok(ClusterView { inputs, objects, renders: Renders::default() })
}
