//! Keeps the Secret with the CA and the token key: adopts it, creates it, or puts it back.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::task::block_in_place;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::clock;
use crate::cluster::Replica;
use crate::cluster::keys::{keyring_of, secret_object};
use crate::cluster::kind::Kind;
use crate::cluster::replica::view::Feed;
use crate::names::{CA_CONFIG_MAP, PKI_SECRET};
use crate::pki::keyring::{ADDRESS, ADVERTISE, CA_CERT, GIVEN_CA};
use crate::pki::{Address, Keyring};

const RETRY: Duration = Duration::from_secs(1);

struct Custodian<'a> {
    replica: &'a Replica,
    may_create: bool,
    advertise: &'a [Address],
    /// The Secret as last seen, which is the only copy of the CA's key if it is deleted.
    last: Option<Keyring>,
    announced: bool,
    /// The CA certificate that the ConfigMap is known to hold.
    shown: Option<Vec<u8>>,
}

pub async fn keep(replica: &Replica, may_create: bool, advertise: &[Address]) {
    replica.watch(Feed::Secret);
    let mut changes = replica.view.subscribe();
    let mut custodian = Custodian { replica, may_create, advertise, last: None, announced: false, shown: None };
    loop {
        let seen = {
            let view = changes.borrow_and_update();
            view.is_live(Feed::Secret).then(|| view.get(Feed::Secret, PKI_SECRET).map(|item| keyring_of(&item.value)))
        };
        let kept = match seen {
            Some(Some(keyring)) => custodian.adopt(keyring).await,
            Some(None) => custodian.provide().await,
            None => Ok(()),
        };
        replica.instance.chores.report("the cluster's keys", kept);
        let _ = timeout(RETRY, changes.changed()).await;
    }
}

impl Custodian<'_> {
    async fn adopt(&mut self, keyring: Keyring) -> Result<()> {
        let (instance, cluster) = (&self.replica.instance, &self.replica.cluster);
        if self.last.as_ref() != Some(&keyring) {
            keyring
                .verifier()
                .and_then(|_| keyring.newest_ca())
                .with_context(|| format!("the Secret {PKI_SECRET} is unusable"))?;
            block_in_place(|| instance.keeper.adopt(keyring.clone()));
            self.last = Some(keyring.clone());
        }
        // Once, so that replicas with different flags do not take turns for ever.
        if !self.announced {
            cluster.update_keys(|shared| self.announce(shared)).await?;
            self.announced = true;
        }
        let ca = keyring.require(CA_CERT)?;
        if self.shown.as_deref() != Some(ca) {
            let data = json!({CA_CERT: String::from_utf8_lossy(ca)});
            let map =
                json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": CA_CONFIG_MAP}, "data": data});
            let maps = cluster.objects(Kind::ConfigMap);
            if !maps.create(&map).await? {
                maps.patch(CA_CONFIG_MAP, &map).await?;
            }
            self.shown = Some(ca.to_vec());
        }
        Ok(())
    }

    /// Adds what `pointer --kubeconfig` must know of how this replica serves.
    fn announce(&self, shared: &mut Keyring) -> Result<()> {
        shared.advertise_first(self.advertise)?;
        let own = &self.replica.instance.keeper.current().keyring;
        shared.mirror(own, &[GIVEN_CA]);
        // Until a name is chosen, pointers go to the machine of the first replica.
        let default = shared.get(ADDRESS).or(own.get(ADDRESS)).filter(|_| !shared.has(ADVERTISE));
        shared.put(ADDRESS, default.map(<[u8]>::to_vec));
        Ok(())
    }

    /// The watch then brings the Secret that won, whichever replica made it.
    async fn provide(&self) -> Result<()> {
        let cluster = &self.replica.cluster;
        let keyring = match &self.last {
            Some(last) => last.clone(),
            None => self.new_keys().await?,
        };
        if cluster.objects(Kind::Secret).create(&secret_object(&cluster.namespace, &keyring)).await? {
            match self.last {
                Some(_) => warn!("the Secret {PKI_SECRET} was deleted, and has been put back"),
                None => info!("made a CA and a token key in the Secret {PKI_SECRET}"),
            }
        }
        Ok(())
    }

    async fn new_keys(&self) -> Result<Keyring> {
        ensure!(
            self.may_create,
            "waiting for the Secret {}/{PKI_SECRET}, as --no-new-pki asks",
            self.replica.cluster.namespace
        );
        let earlier_ca = self.replica.cluster.objects(Kind::ConfigMap).get_metadata(CA_CONFIG_MAP).await?;
        ensure!(
            earlier_ca.is_none(),
            "the Secret {PKI_SECRET} is gone; restore it, or delete the ConfigMap {CA_CONFIG_MAP} for a new CA that \
             no pointer trusts"
        );
        let mut keyring = Keyring::default();
        keyring.ensure_ca(clock::now())?;
        keyring.ensure_token_key()?;
        self.announce(&mut keyring)?;
        Ok(keyring)
    }
}
