//! Where a command acts: on a state directory, or with `--kubeconfig` on a cluster.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use mcs_config::Rendered;
use mcs_store::{Store, Target};

use super::output;
use crate::cluster::Cluster;
use crate::control::{Question, Status, ask, is_running};
use crate::handoff::Phase;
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

    /// A pool's config, or else the overlay of a host of that name.
    pub async fn served(&self, name: &str) -> Result<Option<Rendered>> {
        match self {
            Self::Cluster(cluster) => cluster.served(name).await,
            Self::Local(state) => {
                let stored = |target| ask::<Option<String>>(state, Question::Served(target));
                let found = stored(Target::Pool(name.to_owned()))?
                    .map_or_else(|| stored(Target::Host(name.to_owned())), |text| Ok(Some(text)))?;
                found.as_deref().map(decode_rendered).transpose()
            }
        }
    }

    /// `None` where nothing is known, as no server has run yet.
    pub async fn has(&self, target: &Target) -> Result<Option<bool>> {
        Ok(match (self, target) {
            (Self::Cluster(cluster), Target::Pool(pool)) => Some(cluster.pool(pool).await?.is_some()),
            (Self::Cluster(cluster), Target::Host(host)) => Some(cluster.has_overlay(host).await?),
            (Self::Local(state), _) if Store::exists(&state.store()) => {
                match ask(state, Question::Has(target.clone()))? {
                    None if target.pool().is_none() => bail!(
                        "errors hold the server's manifests, so it cannot tell whether there is an {target}; \
                     mend what `status` shows, or give --overlay"
                    ),
                    known => known,
                }
            }
            (Self::Local(state), _) => crate::assets::installed(state)?.map(|targets| targets.contains(target)),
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
    let status = ask::<Status>(state, Question::Status);
    let handed_off = status
        .as_ref()
        .is_ok_and(|status| status.handoff.as_ref().is_some_and(|report| report.phase >= Phase::Closing));
    ensure!(
        !handed_off,
        "this server has handed off, and the cluster serves with its own copy of the keys; give --kubeconfig"
    );
    let result = Home::of(state).update(|keyring| {
        ensure!(!keyring.has(REPLICA), "this is a replica's cache, which the cluster overwrites; give --kubeconfig");
        ensure!(
            keyring.has(TOKEN_KEY) || keyring.provider().is_some(),
            "there are no keys; give the server's --state-dir"
        );
        change(keyring)
    })?;
    if refresh_server(state)?.is_none() && crate::assets::installed(state)?.is_some() {
        output::note(
            "warning: a bootstrap host or a cluster made from these assets has its own copy, which is unchanged; \
             --kubeconfig acts on a cluster",
        );
    }
    Ok(result)
}

/// Returns the serving certificate, if a server runs.
pub fn refresh_server(state: &StateDir) -> Result<Option<Facts>> {
    state.leave_to_owner()?;
    if is_running(state) { ask(state, Question::RefreshKeys) } else { Ok(None) }
}
