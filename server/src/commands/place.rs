//! Where a command acts: on a state directory, or with `--kubeconfig` on a cluster.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use mcs_config::Rendered;
use mcs_store::{Store, Target};

use crate::cluster::Cluster;
use crate::control::{Question, ask};
use crate::names;
use crate::pki::keyring::{REPLICA, TOKEN_KEY};
use crate::pki::{Facts, Home, Keyring};
use crate::publish::decode_rendered;
use crate::state::{StateDir, StateFlag};

#[derive(clap::Args)]
pub struct PlaceFlags {
    #[command(flatten)]
    pub state: StateFlag,

    /// Act on the cluster of this kubeconfig, and not on a state directory
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// With --kubeconfig: the namespace of the cluster's servers
    #[arg(long, value_name = "NAME", default_value = names::NAMESPACE, requires = "kubeconfig")]
    namespace: String,
}

pub enum Place {
    Local(StateDir),
    Cluster(Cluster),
}

impl PlaceFlags {
    pub async fn open(&self) -> Result<Place> {
        Ok(match &self.kubeconfig {
            Some(path) => Place::Cluster(Cluster::reach(path, &self.namespace).await?),
            None => Place::Local(self.state.resolve()?),
        })
    }
}

pub fn parse_name(text: &str) -> Result<String, &'static str> {
    mcs_config::is_valid_name(text)
        .then(|| text.to_owned())
        .ok_or("expected a name of lower-case letters, digits, - and .")
}

impl Place {
    pub async fn render_named(&self, name: &str) -> Result<Option<Rendered>> {
        match self {
            Self::Cluster(cluster) => cluster.rendered(name).await,
            Self::Local(state) => ask::<Option<String>>(state, Question::Render(name.to_owned()))?
                .as_deref()
                .map(decode_rendered)
                .transpose(),
        }
    }

    pub async fn served(&self, pool: &str) -> Result<Option<Rendered>> {
        match self {
            Self::Cluster(cluster) => match cluster.pool(pool).await?.and_then(|pool| pool.rendered) {
                Some(name) => cluster.rendered(&name).await,
                None => Ok(None),
            },
            Self::Local(state) => {
                let stored: Option<String> = ask(state, Question::Served(Target::Pool(pool.to_owned())))?;
                stored.as_deref().map(decode_rendered).transpose()
            }
        }
    }

    /// `None` where no server has run yet, so that nothing is known.
    pub async fn has(&self, target: &Target) -> Result<Option<bool>> {
        Ok(match (self, target) {
            (Self::Cluster(cluster), Target::Pool(pool)) => Some(cluster.pool(pool).await?.is_some()),
            (Self::Cluster(cluster), Target::Host(host)) => Some(cluster.has_overlay(host).await?),
            (Self::Local(state), _) if Store::exists(&state.store()) => {
                Some(ask(state, Question::Has(target.clone()))?)
            }
            (Self::Local(_), _) => None,
        })
    }

    /// Changes the CA or the token key.
    pub async fn rotate<T>(&self, change: impl Fn(&mut Keyring) -> Result<T>) -> Result<T> {
        match self {
            Self::Cluster(cluster) => cluster.update_keys(change).await,
            Self::Local(state) => change_local_keys(state, |keyring| match keyring.provider() {
                Some(dir) => {
                    bail!("the keys come from --pki-dir {}, and whoever provides them rotates them", dir.display())
                }
                None => change(keyring),
            }),
        }
    }
}

/// A running server uses the change by the time that this returns.
pub fn change_local_keys<T>(state: &StateDir, change: impl FnOnce(&mut Keyring) -> Result<T>) -> Result<T> {
    let result = Home::of(state).update(|keyring| {
        ensure!(!keyring.has(REPLICA), "this is a replica's cache, which the cluster overwrites; give --kubeconfig");
        ensure!(
            keyring.has(TOKEN_KEY) || keyring.provider().is_some(),
            "there are no keys; give the server's --state-dir"
        );
        change(keyring)
    })?;
    refresh_server(state)?;
    Ok(result)
}

/// Returns the serving certificate, if a server runs.
pub fn refresh_server(state: &StateDir) -> Result<Option<Facts>> {
    state.leave_to_owner()?;
    if Store::exists(&state.store()) { ask(state, Question::RefreshKeys) } else { Ok(None) }
}
