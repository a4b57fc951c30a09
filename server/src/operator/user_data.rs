//! Keeps a pointer whose token rotates by itself in the Secret `POOL-user-data`, as Cluster API reads bootstrap data.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use mcs_config::USER_DATA_TTL_ANNOTATION;
use serde_json::Value;
use tracing::info;

use super::Leadership;
use crate::fleet::Fleet;
use crate::identity::{Claims, Issued, Token, pointer};
use crate::kubernetes::names::{APP, APP_LABEL};
use crate::kubernetes::resources::MachineConfigPool;
use crate::kubernetes::{Cluster, Manifest, Watch, named};
use crate::pki::{KeyManager, Keys, Revocations};
use crate::platform::clock;
use crate::platform::health::Check;

const SECRET_TYPE: &str = "cluster.x-k8s.io/secret";
/// The leader looks once a second.
const SHORTEST_LIFE: Duration = Duration::from_secs(4);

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
            let (Some(pools), credentials) = (pools.current(), self.keys.current()) else { continue };
            let mut all = Ok(());
            for (pool, manifest) in pools.iter().filter(|_| credentials.keys.tokens.is_some()) {
                if let Some(life) = manifest.object.annotations().get(USER_DATA_TTL_ANNOTATION) {
                    all =
                        all.and(self.keep(pool, life, &credentials.keys).await.with_context(|| format!("pool {pool}")));
                }
            }
            check.report(all);
        }
    }

    async fn keep(&self, pool: &str, life: &str, keys: &Keys) -> Result<()> {
        let life =
            clock::parse_duration(life.trim()).map_err(|cause| anyhow!("{USER_DATA_TTL_ANNOTATION}: {cause}"))?;
        ensure!(
            life >= SHORTEST_LIFE,
            "{USER_DATA_TTL_ANNOTATION} is too short; give at least twice the time that a boot takes"
        );
        let (name, secrets) = (format!("{pool}-user-data"), self.cluster.own::<Secret>());
        let old = secrets.get(&name).await?;
        let is_ours = |old: &Secret| old.labels().get(APP_LABEL).is_some_and(|owner| owner == APP);
        ensure!(
            old.as_ref().is_none_or(is_ours),
            "the Secret {name} is not ours, so it is left alone; delete or rename it"
        );
        let value = old.as_ref().and_then(|old| old.data.as_ref()?.get("value"));
        if value.is_some_and(|value| self.is_fresh(&value.0, life, keys).unwrap_or(false)) {
            return Ok(());
        }
        let claims = Claims::new(keys, pool, None, Some(life))?;
        let text = pointer_of(&claims, keys)?;
        let data =
            [("format", "ignition"), ("value", &text)].map(|(key, value)| (key.to_owned(), ByteString(value.into())));
        let labels = Some([(APP_LABEL.to_owned(), APP.to_owned())].into());
        let metadata = old.as_ref().map_or_else(|| ObjectMeta { labels, ..named(&name) }, |old| old.metadata.clone());
        let secret =
            Secret { metadata, type_: Some(SECRET_TYPE.to_owned()), data: Some(data.into()), ..Secret::default() };
        if if old.is_some() { secrets.replace(&secret).await? } else { secrets.create(&secret).await? } {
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
