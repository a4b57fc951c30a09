//! Keeps the Secret with the CA and the token key: adopts it, creates it, or puts it back.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use tracing::{info, warn};

use crate::kubernetes::names::{CA_CONFIG_MAP, PKI_SECRET};
use crate::kubernetes::{Cluster, IdSource, Watch, is_forbidden, keys_in, named, secret_of};
use crate::pki::key_files::CA_CERT;
use crate::pki::{Address, KeyManager, Keys, TokenKeys};
use crate::platform::clock;
use crate::platform::health::Check;

pub struct KeySecret {
    pub cluster: Cluster,
    pub keys: Arc<KeyManager>,
    pub may_create: bool,
    /// The names from `--advertise`, with the port that we listen on where they give none.
    pub advertise: Vec<Address>,
}

/// What this replica has seen and done in one cluster.
#[derive(Default)]
struct SecretHistory {
    cluster_id: Option<String>,
    /// The Secret as last seen, which is the only copy of the CA's key if it is deleted.
    last: Option<Keys>,
    has_announced: bool,
    /// The CA certificate that the ConfigMap is known to hold.
    published_ca: Option<String>,
}

impl KeySecret {
    pub async fn run(self, mut watch: Watch<Secret>, check: Check) -> Result<()> {
        let mut history = SecretHistory::default();
        loop {
            let cluster_id = self.cluster.id();
            let secret = watch.current_one();
            if history.cluster_id != cluster_id {
                history = SecretHistory { cluster_id, ..SecretHistory::default() };
            }
            let outcome = match secret {
                Some(Some(secret)) => self.adopt(&secret, &mut history).await,
                Some(None) => self.provide(&history).await,
                None => watch.check(),
            };
            check.report(outcome);
            let _ = tokio::time::timeout(super::RETRY, watch.changed()).await;
        }
    }

    async fn adopt(&self, secret: &Secret, history: &mut SecretHistory) -> Result<()> {
        let keys = keys_in(secret)?;
        if history.last.as_ref() != Some(&keys) || self.keys.current().keys.tokens.is_none() {
            keys.token_keys()
                .and_then(|_| keys.ca.newest())
                .with_context(|| format!("the Secret {PKI_SECRET} is unusable"))?;
            let manager = self.keys.clone();
            let adopted = keys.clone();
            tokio::task::spawn_blocking(move || manager.adopt(adopted)).await?;
            history.last = Some(keys.clone());
        }
        // A replica announces itself once, so that replicas with different flags do not take turns for ever.
        if !history.has_announced {
            self.cluster
                .update_keys(|shared| {
                    self.announce(shared);
                    Ok(())
                })
                .await?;
            history.has_announced = true;
        }
        if history.published_ca != keys.ca.certificates {
            let data = keys.ca.certificates.clone().map(|pem| [(CA_CERT.to_owned(), pem)].into());
            let config_map = ConfigMap { metadata: named(CA_CONFIG_MAP), data, ..ConfigMap::default() };
            self.cluster.own().create_or_patch(&config_map).await?;
            history.published_ca = keys.ca.certificates;
        }
        Ok(())
    }

    /// Adds what `pointer --kubeconfig` must know of how this replica serves.
    fn announce(&self, shared: &mut Keys) {
        let replica = &self.keys.current().keys;
        shared.advertise_first(&self.advertise);
        shared.given_ca.clone_from(&replica.given_ca);
        // Until a name is chosen, pointers go to the machine of the first replica.
        if !shared.advertised.is_empty() {
            shared.address = None;
        } else if shared.address.is_none() {
            shared.address.clone_from(&replica.address);
        }
    }

    /// Creates the missing Secret. The watch then brings the Secret that won, whichever replica made it.
    async fn provide(&self, history: &SecretHistory) -> Result<()> {
        let keys = match &history.last {
            Some(last) => last.clone(),
            None => self.new_keys().await?,
        };
        // The Secret may be missing because this is a new cluster, which must not get the old one's keys.
        if let Err(error) = self.cluster.check_id(IdSource::KubeSystem).await
            && !is_forbidden(&error)
        {
            return Err(error);
        }
        let is_same_cluster = self.cluster.id() == history.cluster_id;
        if is_same_cluster && self.cluster.own().create(&secret_of(&keys, &self.cluster.namespace)).await? {
            if history.last.is_some() {
                warn!("the Secret {PKI_SECRET} was deleted, and has been put back");
            } else {
                info!("made a CA and a token key in the Secret {PKI_SECRET}");
            }
        }
        Ok(())
    }

    async fn new_keys(&self) -> Result<Keys> {
        ensure!(
            self.may_create,
            "waiting for the Secret {}/{PKI_SECRET}, as --no-new-pki asks",
            self.cluster.namespace
        );
        ensure!(
            self.cluster.own::<ConfigMap>().get_metadata(CA_CONFIG_MAP).await?.is_none(),
            "the Secret {PKI_SECRET} is gone; restore it, or delete the ConfigMap {CA_CONFIG_MAP} for a new CA that \
             no pointer trusts"
        );
        let mut keys = Keys { tokens: Some(TokenKeys::generate()?), ..Keys::default() };
        keys.ca.ensure_exists(clock::now())?;
        self.announce(&mut keys);
        Ok(keys)
    }
}
