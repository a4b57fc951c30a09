//! Finds the cluster's own servers, or says why there are none.

use std::net::Ipv4Addr;

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Node, Pod, Service};
use tokio::net::TcpStream;

use super::Cluster;
use super::names::{APP, APP_LABEL, HOST_FILES_NODE_LABEL, HTTPS_PORT_NAME, OPENSHIFT_NAMESPACE, STANDBY_PORT_NAME};
use crate::pki::Address;
use crate::protocol::SECURE_PORT;

pub struct Servers {
    /// The ready servers, as they are reached from outside the cluster.
    pub ready: Vec<Address>,
    /// A server on this host, which waits for our config port.
    pub standby: Option<Address>,
}

impl Cluster {
    /// Finds our servers and OpenShift's. It fails if there are none.
    pub async fn servers(&self, own_port: u16) -> Result<Servers> {
        let service = self.own::<Service>().get(APP).await?;
        // Without a DaemonSet the pods are not on the host network, so their addresses work only inside the cluster.
        if let Some(service) = service
            && is_load_balancer(&service)
            && self.own::<DaemonSet>().get_metadata(APP).await?.is_none()
        {
            return Ok(Servers { ready: balancer_addresses(service)?, standby: None });
        }
        self.pods(own_port).await
    }

    async fn pods(&self, own_port: u16) -> Result<Servers> {
        let mut pods = self.own::<Pod>().list(&format!("{APP_LABEL}={APP}")).await?;
        pods.extend(self.objects_in::<Pod>(OPENSHIFT_NAMESPACE).list(&format!("k8s-app={APP}")).await?);
        if pods.is_empty() {
            let workload = self.own::<DaemonSet>().get(APP).await?;
            let selector =
                workload.and_then(|workload| workload.spec?.template.spec?.node_selector).unwrap_or_default();
            let labelled = format!("{HOST_FILES_NODE_LABEL}=true");
            if selector.contains_key(HOST_FILES_NODE_LABEL) && self.objects::<Node>().list(&labelled).await?.is_empty()
            {
                bail!(
                    "no node has the label {HOST_FILES_NODE_LABEL}, so no server pod can run; a host that boots with its \
                     own control-plane pointer sets it"
                );
            }
            bail!("there is no server pod in the namespaces {} and {OPENSHIFT_NAMESPACE}", self.namespace);
        }
        pods.retain(|pod| pod.metadata.deletion_timestamp.is_none());
        let ready: Vec<Address> = pods.iter().filter_map(address_if_ready).collect();
        let standby = standby(&pods, own_port).await;
        if ready.is_empty() && standby.is_none() {
            let cause = match pods.iter().find_map(why_not_ready) {
                Some(why) => format!("; {why}"),
                None => String::new(),
            };
            bail!("none of the cluster's {} server pods is ready{cause}", pods.len());
        }
        Ok(Servers { ready, standby })
    }
}

fn is_load_balancer(service: &Service) -> bool {
    service.spec.as_ref().and_then(|spec| spec.type_.as_deref()) == Some("LoadBalancer")
}

/// A standby listens on loopback, and only while it waits, so one that accepts a connection is on this host.
async fn standby(pods: &[Pod], own_port: u16) -> Option<Address> {
    let mut waiting =
        pods.iter().filter(|pod| address_if_ready(pod).is_none() && port_named(pod, HTTPS_PORT_NAME) == Some(own_port));
    let port = waiting.find_map(|pod| port_named(pod, STANDBY_PORT_NAME))?;
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.ok()?;
    Some(Address { host: Ipv4Addr::LOCALHOST.to_string(), port: Some(port) })
}

fn why_not_ready(pod: &Pod) -> Option<String> {
    let name = pod.metadata.name.as_ref()?;
    let status = pod.status.as_ref()?;
    let mut containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let waiting = containers.find_map(|container| container.state.as_ref()?.waiting.as_ref()?.reason.as_ref());
    Some(match waiting.or(status.phase.as_ref())?.as_str() {
        "Running" => format!("{name} runs, and `status` in it says why"),
        state => format!("{name} is in the state {state}"),
    })
}

fn port_named(pod: &Pod, name: &str) -> Option<u16> {
    let mut ports =
        pod.spec.iter().flat_map(|spec| &spec.containers).flat_map(|container| container.ports.iter().flatten());
    ports.find(|port| port.name.as_deref() == Some(name))?.container_port.try_into().ok()
}

fn balancer_addresses(service: Service) -> Result<Vec<Address>> {
    let port = service.spec.and_then(|spec| u16::try_from(spec.ports?.first()?.port).ok());
    let ingress = service.status.and_then(|status| status.load_balancer?.ingress).unwrap_or_default();
    let addresses = Vec::from_iter(
        ingress.into_iter().filter_map(|entry| Some(Address { host: entry.ip.or(entry.hostname)?, port })),
    );
    ensure!(!addresses.is_empty(), "the load balancer of the Service {APP} has no address yet; --handoff-to names one");
    Ok(addresses)
}

fn address_if_ready(pod: &Pod) -> Option<Address> {
    let status = pod.status.as_ref()?;
    let is_ready =
        status.conditions.iter().flatten().any(|condition| condition.type_ == "Ready" && condition.status == "True");
    if !is_ready {
        return None;
    }
    let port = port_named(pod, HTTPS_PORT_NAME).unwrap_or(SECURE_PORT);
    Some(Address { host: status.pod_ip.clone()?, port: Some(port) })
}
