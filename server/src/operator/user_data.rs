//! Keeps a pointer whose token rotates by itself in the Secret `POOL-user-data`, as Cluster API reads bootstrap data.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use mcs_config::{Pool, USER_DATA_TTL_ANNOTATION, UserDataSettings};
use serde_json::Value;
use tracing::info;

use super::Leadership;
use crate::fleet::Fleet;
use crate::identity::{Claims, Issued, Token, pointer};
use crate::kubernetes::names::{APP, APP_LABEL};
use crate::kubernetes::resources::MachineConfigPool;
use crate::kubernetes::{Cluster, Manifest, Objects, Watch, is_forbidden, named};
use crate::pki::{KeyManager, Keys, Revocations};
use crate::platform::clock;
use crate::platform::health::Check;

const SECRET_TYPE: &str = "cluster.x-k8s.io/secret";
const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
const NEEDS_ROLE: &str = "the servers need a Role in the Secret's namespace, as docs/cluster-api.md shows";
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
            let credentials = self.keys.current();
            let Some(pools) = pools.current() else { continue };
            if credentials.keys.tokens.is_none() {
                continue;
            }
            let mut outcome = Ok(());
            for pool in pools.values().filter_map(|manifest| manifest.pool()) {
                if let Some(settings) = &pool.user_data {
                    let kept = self.keep(&pool.name, settings, &credentials.keys).await;
                    outcome = outcome.and(kept.map_err(|error| explain(error, &pool.name)));
                }
            }
            check.report(outcome);
        }
    }

    async fn keep(&self, pool: &str, settings: &UserDataSettings, keys: &Keys) -> Result<()> {
        let life = life_of(settings)?;
        let name = &settings.secret;
        let secrets = secrets_for(&self.cluster, settings);
        let old = own_secret(&secrets, name).await?;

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
        let is_fresh = data.get("value").is_some_and(|value| self.is_fresh(&value.0, life, keys));
        if !is_fresh {
            let claims = Claims::new(keys, pool, None, Some(life))?;
            data.insert("value".to_owned(), ByteString(pointer_of(&claims, keys)?.into()));
            data.insert("format".to_owned(), ByteString("ignition".into()));
            new_claims = Some(claims);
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

    /// Tells whether the pointer has half of its life left, and is still what today's keys and address would give.
    fn is_fresh(&self, text: &[u8], life: Duration, keys: &Keys) -> bool {
        let now = clock::now();
        let Some(token) = token_in(text, keys, now) else { return false };
        let Some(expires) = token.claims.expires else { return false };
        let Ok(secs_left) = u64::try_from(expires - now) else { return false };
        let is_same = pointer_of(&token.claims, keys).is_ok_and(|pointer| pointer.as_bytes() == text);
        // More than a whole life may be left, as the last leader's clock may have been a little ahead.
        is_same
            && token.check(&self.revocations.all(), now).is_ok()
            && (life.as_secs() / 2 + 1..life.as_secs() * 3 / 2).contains(&secs_left)
    }
}

/// Returns the token in a pointer, if one of these keys signed it.
fn token_in(pointer: &[u8], keys: &Keys, now: i64) -> Option<Token> {
    let pointer: Value = serde_json::from_slice(pointer).ok()?;
    let header = pointer.pointer("/ignition/config/merge/0/httpHeaders/0/value")?.as_str()?;
    Token::verify(keys.tokens.as_ref()?, header.strip_prefix("Bearer ")?, now)
}

fn pointer_of(claims: &Claims, keys: &Keys) -> Result<String> {
    let address = keys.pointer_address()?;
    let token = keys.token_keys()?.sign(claims)?;
    pointer::build(keys, &address, &[claims.pool_route()], &token)
}

fn life_of(settings: &UserDataSettings) -> Result<Duration> {
    let life = clock::parse_duration(&settings.ttl).map_err(|cause| anyhow!("{USER_DATA_TTL_ANNOTATION}: {cause}"))?;
    ensure!(
        life >= SHORTEST_LIFE,
        "{USER_DATA_TTL_ANNOTATION} is too short; give at least twice the time that a boot takes"
    );
    Ok(life)
}

fn secrets_for(cluster: &Cluster, settings: &UserDataSettings) -> Objects<Secret> {
    cluster.objects_in(settings.namespace.as_ref().unwrap_or(&cluster.namespace))
}

/// Reads the Secret of that name, and fails if it is someone else's.
async fn own_secret(secrets: &Objects<Secret>, name: &str) -> Result<Option<Secret>> {
    let Some(secret) = secrets.get(name).await? else { return Ok(None) };
    let is_ours = secret.labels().get(APP_LABEL).is_some_and(|owner| owner == APP);
    ensure!(is_ours, "the Secret {name} is not ours, so it is left alone; delete or rename it");
    Ok(Some(secret))
}

fn explain(error: anyhow::Error, pool: &str) -> anyhow::Error {
    let error = if is_forbidden(&error) { error.context(NEEDS_ROLE) } else { error };
    error.context(format!("pool {pool}"))
}

/// Says why the leader is not keeping the pool's Secret, as far as a command can tell.
pub async fn trouble_with_user_data(cluster: &Cluster, pool: &Pool) -> Option<String> {
    let settings = pool.user_data.as_ref()?;
    let checking = async {
        life_of(settings)?;
        let secret = own_secret(&secrets_for(cluster, settings), &settings.secret).await?;
        ensure!(secret.is_some(), "the Secret {} is missing; {NEEDS_ROLE}", settings.secret);
        Ok(())
    };
    match checking.await {
        Ok(()) => None,
        // The command's user may have no right to read Secrets.
        Err(error) if is_forbidden(&error) => None,
        Err(error) => Some(format!("pool {}: {error:#}", pool.name)),
    }
}
