//! Everything that talks to Kubernetes: a replica's source, the standalone operator's part, and what commands and the
//! hand-off do in a cluster.

mod create;
mod keys;
mod kind;
mod objects;
mod rendered;
mod replica;
mod report;
mod servers;
mod standalone;

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

pub use keys::secret_object;
pub use objects::as_manifest;
pub use replica::{HostCredential, Replica};
pub use standalone::{Standalone, Webhook};

#[derive(Clone)]
pub struct Cluster {
    client: Client,
    url: String,
    namespace: String,
}

impl Cluster {
    /// Sends nothing yet. Without a kubeconfig it uses the pod's service account.
    pub async fn connect(kubeconfig: Option<&Path>, namespace: &str) -> Result<Self> {
        let config = match kubeconfig {
            Some(path) => {
                let place = path.display();
                ensure!(
                    path.try_exists().with_context(|| format!("cannot read {place}"))?,
                    "the kubeconfig {place} does not exist"
                );
                // The parser's own error quotes the file, which holds credentials.
                let kubeconfig =
                    Kubeconfig::read_from(path).map_err(|_| anyhow!("{place} cannot be read as a kubeconfig"))?;
                let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
                config.with_context(|| format!("cannot use the kubeconfig {place}"))?
            }
            None => Config::incluster().context("this is not a pod with a service account: give --kubeconfig")?,
        };
        let url = config.cluster_url.to_string();
        let client = Client::try_from(config).context("cannot use the cluster's credentials")?;
        Ok(Self { client, url, namespace: namespace.to_owned() })
    }

    /// Connects, and waits for the API server to answer once.
    pub async fn reach(kubeconfig: &Path, namespace: &str) -> Result<Self> {
        let cluster = Self::connect(Some(kubeconfig), namespace).await?;
        let answered = objects::bounded(cluster.client.apiserver_version()).await;
        answered.with_context(|| format!("the API server at {} does not answer", cluster.url))?;
        Ok(cluster)
    }

    pub fn url(&self) -> &str {
        &self.url
    }
}
