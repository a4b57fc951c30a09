//! The layered OS image that a pool's new hosts boot into, where OpenShift has built one.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::Value;

use super::view::{Feed, View};
use crate::cluster::Cluster;
use crate::cluster::kind::Kind;
use crate::cluster::objects::{has_condition, name_of};
use crate::cluster::report::served_name;

const REGISTRY_NAMESPACE: &str = "openshift-image-registry";

/// By pool. A host that has not joined cannot reach the cluster's own registry, so images there are left out.
pub async fn images(cluster: &Cluster, view: &View) -> Result<BTreeMap<String, String>> {
    let pools = view.all(Feed::Pools).map(|pool| &pool.value);
    let mut images: BTreeMap<_, _> =
        pools.filter_map(|pool| Some((name_of(pool).to_owned(), built_for(view, pool)?.to_owned()))).collect();
    if !images.is_empty() {
        let internal = internal_registries(cluster).await?;
        images.retain(|_, image| !internal.iter().any(|registry| image.starts_with(registry)));
    }
    Ok(images)
}

fn built_for<'a>(view: &'a View, pool: &Value) -> Option<&'a str> {
    pool["status"]["updatedMachineCount"].as_i64().filter(|count| *count > 0)?;
    let config = &view
        .all(Feed::OsConfigs)
        .find(|config| config.value["spec"]["machineConfigPool"]["name"] == name_of(pool))?
        .value;
    let is_its_build = |spec: &Value| {
        spec["machineOSConfig"]["name"] == name_of(config)
            && spec["machineConfig"]["name"].as_str() == served_name(pool)
    };
    view.all(Feed::OsBuilds)
        .find(|build| is_its_build(&build.value["spec"]) && has_condition(&build.value, "Succeeded"))?;
    config["status"]["currentImagePullSpec"].as_str().filter(|image| !image.is_empty())
}

async fn internal_registries(cluster: &Cluster) -> Result<Vec<String>> {
    let services = cluster.objects_in(Kind::Service, REGISTRY_NAMESPACE).list("").await?;
    let routes = cluster.objects_in(Kind::Route, REGISTRY_NAMESPACE).list("").await?;
    let inside = services.iter().map(|service| format!("{}.{REGISTRY_NAMESPACE}.svc", name_of(service)));
    let routed = routes.iter().filter_map(|route| route["spec"]["host"].as_str()).filter(|host| !host.is_empty());
    Ok(inside.chain(routed.map(str::to_owned)).collect())
}
