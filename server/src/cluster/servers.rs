//! Finding the cluster's own servers, or why there are none.

use std::net::SocketAddr;

use anyhow::{Result, bail};
use serde_json::Value;

use super::Cluster;
use super::kind::Kind;
use super::objects::{has_condition, items};
use crate::flags::SECURE_PORT;
use crate::names::{APP, APP_LABEL, OPENSHIFT_NAMESPACE};
use crate::publish::host_files::NODE_LABEL;

impl Cluster {
    /// Ours, and OpenShift's. It fails rather than find none.
    pub async fn ready_servers(&self) -> Result<Vec<SocketAddr>> {
        let mut pods = self.objects(Kind::Pod).list(&format!("{APP_LABEL}={APP}")).await?;
        pods.extend(self.objects_in(Kind::Pod, OPENSHIFT_NAMESPACE).list(&format!("k8s-app={APP}")).await?);
        let ready: Vec<_> = pods.iter().filter_map(address_if_ready).collect();
        if ready.is_empty() && !pods.is_empty() {
            bail!("none of the cluster's {} server pods is ready", pods.len());
        }
        if ready.is_empty() {
            let workload = self.objects(Kind::DaemonSet).get(APP).await?.unwrap_or_default();
            let needs_label = workload["spec"]["template"]["spec"]["nodeSelector"].get(NODE_LABEL).is_some();
            if needs_label && self.objects(Kind::Node).list(&format!("{NODE_LABEL}=true")).await?.is_empty() {
                bail!(
                    "no node has the label {NODE_LABEL}, so no server pod can run; a host that boots with its own \
                     control-plane pointer sets it"
                );
            }
            bail!("there is no server pod in the namespaces {} and {OPENSHIFT_NAMESPACE}", self.namespace);
        }
        Ok(ready)
    }
}

fn address_if_ready(pod: &Value) -> Option<SocketAddr> {
    if !has_condition(pod, "Ready") || !pod["metadata"]["deletionTimestamp"].is_null() {
        return None;
    }
    let mut ports = items(&pod["spec"]["containers"]).iter().flat_map(|container| items(&container["ports"]));
    let port =
        ports.find(|port| port["name"] == "https").and_then(|port| port["containerPort"].as_u64()?.try_into().ok());
    Some(SocketAddr::new(pod["status"]["podIP"].as_str()?.parse().ok()?, port.unwrap_or(SECURE_PORT)))
}
