//! Keeps a standalone server from running beside OpenShift's operator, as both would write the pools.

use std::time::Duration;

use anyhow::{Result, bail};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;

use crate::kubernetes::Cluster;
use crate::kubernetes::names::{OPENSHIFT_DEPLOYMENTS, OPENSHIFT_LEASES, OPENSHIFT_NAMESPACE};
use crate::platform::health::Check;

const LOOK_EVERY: Duration = Duration::from_secs(15);

/// Returns once the cluster has said that the operator is not there, and fails if it is.
pub async fn rule_out_operator(cluster: &Cluster, check: &Check) -> Result<()> {
    loop {
        match check.report(find_sign(cluster).await) {
            None => tokio::time::sleep(super::RETRY).await,
            Some(None) => return Ok(()),
            Some(Some(sign)) => bail!(
                "OpenShift's machine-config-operator is here ({sign}), and both would write the pools; run `start` \
                 without --standalone"
            ),
        }
    }
}

pub async fn watch_for_operator(cluster: &Cluster, check: &Check) -> Result<()> {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        rule_out_operator(cluster, check).await?;
    }
}

/// Names an object that shows the operator to be there, if there is one.
async fn find_sign(cluster: &Cluster) -> Result<Option<String>> {
    for name in OPENSHIFT_DEPLOYMENTS {
        if cluster.objects_in::<Deployment>(OPENSHIFT_NAMESPACE).get_metadata(name).await?.is_some() {
            return Ok(Some(format!("Deployment {OPENSHIFT_NAMESPACE}/{name}")));
        }
    }
    for name in OPENSHIFT_LEASES {
        if cluster.objects_in::<Lease>(OPENSHIFT_NAMESPACE).get_metadata(name).await?.is_some() {
            return Ok(Some(format!("Lease {OPENSHIFT_NAMESPACE}/{name}")));
        }
    }
    Ok(None)
}
