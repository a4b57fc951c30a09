//! A client for Kubernetes, the objects that we keep there, and watches on them.

mod api;
mod create;
mod host;
mod inputs;
mod keys;
mod kubeconfig;
mod large_list;
pub mod names;
mod ownership;
mod rendered;
pub mod resources;
mod servers;
mod watch;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::{Client, Config};
use tokio::sync::watch::{Receiver, Sender};

pub use api::{Objects, is_forbidden, is_not_found, is_refusal, named, unless_forbidden};
pub use host::ClusterHost;
pub use inputs::{InputKind, InputWatches, Inputs, Manifest};
pub use keys::{keys_in, revoked_in, secret_of};
pub use large_list::Freshness;
pub use ownership::{Creation, Creator, KUBECTL_MANAGER, is_applied_client_side};
pub use rendered::{LastFetch, published_at, to_machine_config};
pub use servers::Servers;
pub use watch::{Watch, Watched};

#[derive(Clone)]
pub struct Cluster {
    client: Client,
    url: String,
    /// Where the servers keep their objects.
    pub namespace: String,
    /// The DER of the CAs that the API server is trusted by.
    pub authorities: Arc<[Vec<u8>]>,
    id: Sender<Option<String>>,
}

/// The object whose UID tells a cluster from an earlier one at the same URL.
#[derive(Clone, Copy)]
pub enum IdSource {
    KubeSystem,
    /// A ConfigMap that the API server makes, for OpenShift's ServiceAccount, which cannot read a namespace.
    AuthenticationConfigMap,
}

impl Cluster {
    /// Makes a client, and sends nothing yet. Without a kubeconfig it uses the pod's service account, at `pod_url`
    /// or else the Service.
    pub fn new(kubeconfig: Option<&Path>, pod_url: Option<&str>, namespace: &str) -> Result<Self> {
        let config = match kubeconfig {
            Some(path) => kubeconfig::read(path)?,
            None => kubeconfig::of_pod(pod_url)?,
        };
        Self::with_config(config, namespace)
    }

    /// Waits for the API server to answer once.
    pub async fn connect(kubeconfig: &Path, namespace: &str) -> Result<Self> {
        let config = kubeconfig::read(kubeconfig)?;
        let proxy = config.proxy_url.as_ref().and_then(|proxy| proxy.host());
        let route = match proxy {
            Some(proxy) => format!(" through the proxy {proxy}"),
            None => String::new(),
        };
        let cluster = Self::with_config(config, namespace)?;
        let answered = api::with_timeout(cluster.client.apiserver_version()).await;
        let verdict = if answered.as_ref().is_err_and(api::is_denied) {
            "does not admit the kubeconfig's user"
        } else {
            "does not answer"
        };
        answered.with_context(|| format!("the API server at {} {verdict}{route}", cluster.url))?;
        Ok(cluster)
    }

    fn with_config(config: Config, namespace: &str) -> Result<Self> {
        Ok(Self {
            url: config.cluster_url.to_string(),
            namespace: namespace.to_owned(),
            authorities: config.root_cert.clone().unwrap_or_default().into(),
            client: Client::try_from(config).context("cannot use the cluster's credentials")?,
            id: Sender::default(),
        })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Returns the cluster's id, as [`Self::check_id`] last found it.
    pub fn id(&self) -> Option<String> {
        self.id.borrow().clone()
    }

    pub fn id_changes(&self) -> Receiver<Option<String>> {
        self.id.subscribe()
    }

    /// Reads the cluster's id. If another cluster answers now, every watch starts again.
    pub async fn check_id(&self, source: IdSource) -> Result<()> {
        const KUBE_SYSTEM: &str = "kube-system";
        let metadata = match source {
            IdSource::KubeSystem => self.objects::<Namespace>().get_metadata(KUBE_SYSTEM).await?,
            IdSource::AuthenticationConfigMap => {
                self.objects_in::<ConfigMap>(KUBE_SYSTEM).get_metadata("extension-apiserver-authentication").await?
            }
        };
        let id = Some(metadata.and_then(|metadata| metadata.uid).context("the API server is still starting")?);
        self.id.send_if_modified(|known| {
            let has_changed = *known != id;
            *known = id;
            has_changed
        });
        Ok(())
    }
}
