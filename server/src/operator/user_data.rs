//! Keeps a pointer whose token rotates by itself in the Secret `POOL-user-data`, as Cluster API reads bootstrap data.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::Value;
use tracing::info;

use super::Leadership;
use crate::fleet::Fleet;
use crate::identity::{Claims, Issued, Token, pointer};
use crate::kubernetes::names::{APP, APP_LABEL};
use crate::kubernetes::resources::MachineConfigPool;
use crate::kubernetes::{Cluster, Manifest, UserDataSettings, Watch, is_forbidden, named};
use crate::pki::{KeyManager, Keys, Revocations};
use crate::platform::clock;
use crate::platform::health::Check;

const SECRET_TYPE: &str = "cluster.x-k8s.io/secret";
const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";

pub struct UserData {
    pub cluster: Cluster,
    pub keys: Arc<KeyManager>,
    pub revocations: Arc<Revocations>,
    pub fleet: Arc<Fleet>,
}

impl UserData {
    pub async fn run(
        self,
        mut pools: Watch<Manifest<MachineConfigPool>>,
        mut leadership: Leadership,
        check: Check,
    ) -> Result<()> {
        loop {
            leadership.next_turn(pools.changed(), &check).await;
            let credentials = self.keys.current();
            let Some(pools) = pools.current().filter(|_| credentials.keys.tokens.is_some()) else { continue };
            let mut all = Ok(());
            for (pool, manifest) in pools.iter() {
                let kept = match UserDataSettings::of(pool, manifest.object.annotations()) {
                    Ok(Some(settings)) => {
                        self.keep(pool, &settings, &credentials.keys).await.map_err(|error| explain(error, pool))
                    }
                    Ok(None) => Ok(()),
                    Err(mistake) => Err(mistake),
                };
                all = all.and(kept);
            }
            check.report(all);
        }
    }

    async fn keep(&self, pool: &str, settings: &UserDataSettings, keys: &Keys) -> Result<()> {
        let name = &settings.secret;
        let namespace = settings.namespace.as_ref().unwrap_or(&self.cluster.namespace);
        let secrets = self.cluster.objects_in::<Secret>(namespace);
        let old = secrets.get(name).await?;
        let is_ours = |old: &Secret| old.labels().get(APP_LABEL).is_some_and(|owner| owner == APP);
        ensure!(
            old.as_ref().is_none_or(is_ours),
            "the Secret {name} is not ours, so it is left alone; delete or rename it"
        );

        let mut secret = match &old {
            Some(old) => old.clone(),
            None => Secret { metadata: named(name), type_: Some(SECRET_TYPE.to_owned()), ..Secret::default() },
        };
        secret.labels_mut().insert(APP_LABEL.to_owned(), APP.to_owned());
        if let Some(cluster) = &settings.cluster {
            secret.labels_mut().insert(CLUSTER_LABEL.to_owned(), cluster.clone());
        }
        let data = secret.data.get_or_insert_default();
        let mut new_claims = None;
        if data.get("value").and_then(|value| self.is_fresh(&value.0, settings.life, keys)) != Some(true) {
            let claims = new_claims.insert(Claims::new(keys, pool, None, Some(settings.life))?);
            data.insert("value".to_owned(), ByteString(pointer_of(claims, keys)?.into()));
            data.insert("format".to_owned(), ByteString("ignition".into()));
        }

        let is_written = match &old {
            Some(old) if *old == secret => false,
            Some(_) => secrets.replace(&secret).await?,
            None => secrets.create(&secret).await?,
        };
        if is_written && let Some(claims) = new_claims {
            info!(token_id = claims.id, "renewed the Secret {name}");
            self.fleet.ledger().merge_token(&Issued::now(keys, &claims)?.into());
        }
        Ok(())
    }

    /// Whether it has half of its life left, and is still what today's keys and address would give.
    fn is_fresh(&self, text: &[u8], life: Duration, keys: &Keys) -> Option<bool> {
        let (pointer, now): (Value, _) = (serde_json::from_slice(text).ok()?, clock::now());
        let header = pointer.pointer("/ignition/config/merge/0/httpHeaders/0/value")?.as_str()?;
        let token = Token::verify(keys.tokens.as_ref()?, header.strip_prefix("Bearer ")?, now)?;
        let left = u64::try_from(token.claims.expires? - now).ok()?;
        let is_same = pointer_of(&token.claims, keys).ok()?.as_bytes() == text;
        // The last leader's clock may have been a little ahead.
        Some(
            is_same
                && token.check(&self.revocations.all(), now).is_ok()
                && (life.as_secs() / 2 + 1..life.as_secs() * 3 / 2).contains(&left),
        )
    }
}

fn pointer_of(claims: &Claims, keys: &Keys) -> Result<String> {
    pointer::build(keys, &keys.pointer_address()?, &[claims.pool_route()], &keys.token_keys()?.sign(claims)?)
}

fn explain(error: anyhow::Error, pool: &str) -> anyhow::Error {
    if is_forbidden(&error) {
        error.context(format!(
            "pool {pool}: the servers need a Role in the Secret's namespace, as docs/cluster-api.md shows"
        ))
    } else {
        error.context(format!("pool {pool}"))
    }
}
