//! Chooses what a command acts on: a state directory or, with `--kubeconfig`, a cluster. No other module chooses.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use mcs_config::{Declared, Rendered, Target};
use mcs_store::{FetchRecord, Store};

use super::{cluster, output};
use crate::app::control::{Request, ask, is_running};
use crate::app::status::{HistoryEntry, Status};
use crate::assets::Installed;
use crate::fleet::{self, Ledger, StoreCustody, TokenNote};
use crate::handoff::{HandoffReport, Phase};
use crate::identity::{Claims, Issued};
use crate::kubernetes::{Cluster, is_not_found, names, unless_forbidden};
use crate::pki::{Certificate, KeyDir, Keys};
use crate::platform::state_dir::{StateDir, StateFlag};
use crate::view::{Presence, ServedRenders};

#[derive(clap::Args)]
pub struct InputFlags {
    #[command(flatten)]
    pub state: StateFlag,
    /// Act on the cluster of this kubeconfig, and not on a state directory
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// With --kubeconfig: the namespace of the cluster's servers
    #[arg(long, value_name = "NAME", default_value = names::NAMESPACE, requires = "kubeconfig")]
    namespace: String,
}

pub enum Input {
    State(StateDir),
    Cluster(Cluster),
}

impl InputFlags {
    pub async fn open(&self) -> Result<Input> {
        Ok(match &self.kubeconfig {
            Some(path) => Input::Cluster(Cluster::connect(path, &self.namespace).await?),
            None => Input::State(self.state.resolve()?),
        })
    }
}

pub fn parse_name(text: &str) -> Result<String, &'static str> {
    if !mcs_config::is_valid_name(text) {
        return Err("expected a name of lower-case letters, digits, - and .");
    }
    Ok(text.to_owned())
}

impl Input {
    pub fn state(&self) -> Option<&StateDir> {
        if let Self::State(state) = self { Some(state) } else { None }
    }

    pub async fn status(&self) -> Result<Status> {
        match self {
            Self::Cluster(cluster) => cluster::status(cluster).await,
            Self::State(state) => ask(state, Request::Status),
        }
    }

    /// Returns the pool's stored renders, newest first.
    pub async fn history(&self, pool: &str) -> Result<Vec<HistoryEntry>> {
        match self {
            Self::Cluster(cluster) => cluster::history(cluster, pool).await,
            Self::State(state) => ask(state, Request::History(Target::Pool(pool.to_owned()))),
        }
    }

    pub async fn render_named(&self, name: &str) -> Result<Option<Rendered>> {
        match self {
            Self::Cluster(cluster) => cluster.rendered(name).await,
            Self::State(state) => {
                let stored: Option<String> = ask(state, Request::Render(name.to_owned()))?;
                Ok(stored.as_deref().map(Rendered::from_stored).transpose()?)
            }
        }
    }

    /// Returns what the pool or host of that name is served now. `pool` is the one to merge a host's overlay over.
    pub async fn served(&self, name: &str, pool: Option<&str>) -> Result<Option<ServedRenders>> {
        match self {
            Self::Cluster(cluster) => ServedRenders::find(&cluster::view_for(cluster, name).await?, name, pool),
            Self::State(state) => ask(state, Request::Served { name: name.to_owned(), pool: pool.map(str::to_owned) }),
        }
    }

    pub async fn presence(&self, target: &Target) -> Result<Presence> {
        match self {
            Self::Cluster(cluster) => Presence::of(&cluster::view_of_only(cluster, target).await?, target),
            Self::State(state) if Store::exists(&state.store()) => ask(state, Request::Presence(target.clone())),
            Self::State(state) => presence_in_assets(state, target),
        }
    }

    /// Returns the keys in use, or `None` for a cluster that does not hold its servers' keys.
    pub async fn keys(&self, pki_dir: Option<&Path>) -> Result<Option<Keys>> {
        match (self, pki_dir) {
            (Self::Cluster(_), Some(dir)) => Keys::read_provided(dir).map(Some),
            (Self::Cluster(cluster), None) => cluster.keys().await,
            (Self::State(state), _) => KeyDir::of(state).in_use(pki_dir).map(Some),
        }
    }

    /// Changes the CA or the token key. A running server uses the change by the time that this returns.
    pub async fn rotate<T>(&self, change: impl Fn(&mut Keys) -> Result<T>) -> Result<T> {
        let state = match self {
            Self::Cluster(cluster) => return cluster.update_keys(change).await,
            Self::State(state) => changeable(state)?,
        };
        let result = KeyDir::of(state).update(|keys| match &keys.provider {
            Some(dir) => {
                bail!("the keys come from --pki-dir {}, and whoever provides them rotates them", dir.display())
            }
            None => change(keys),
        })?;
        reload_keys(state)?;
        warn_of_copies(state)?;
        Ok(result)
    }

    /// Tells whether the id is among the pointers that were made here, or the tokens that were used.
    pub fn has_seen_token(&self, id: &str) -> Result<bool> {
        let Self::State(state) = self else { return Ok(false) };
        if Issued::all(changeable(state)?)?.iter().any(|issued| issued.claims.id == id) {
            return Ok(true);
        }
        match ask::<Vec<FetchRecord>>(state, Request::Records) {
            Ok(records) => Ok(records.iter().any(|record| record.token_id.as_deref() == Some(id))),
            // A store that is missing or unreadable shows no use of the token, and the caller then suggests --force.
            Err(_) => Ok(false),
        }
    }

    /// Sets or clears the pool's rollback, and returns the render that it was rolled back to before.
    pub async fn set_rollback(&self, pool: &str, render: Option<&str>) -> Result<Option<String>> {
        match self {
            Self::Cluster(cluster) => cluster::set_rollback(cluster, pool, render).await,
            Self::State(state) => {
                ask(changeable(state)?, Request::Rollback(pool.to_owned(), render.map(str::to_owned)))
            }
        }
    }

    /// Returns the tokens that were made here or have been used here, by id.
    pub async fn tokens(&self) -> Result<BTreeMap<String, TokenNote>> {
        let state = match self {
            Self::Cluster(cluster) => {
                let (ledger, _) = Ledger::of_cluster(cluster, &BTreeMap::new()).await?;
                return Ok(ledger.tokens);
            }
            Self::State(state) => state,
        };
        let issued = Issued::all(state)?;
        let mut notes: BTreeMap<_, TokenNote> = if issued.is_empty() || Store::exists(&state.store()) {
            ask(state, Request::Tokens)?
        } else {
            BTreeMap::new()
        };
        for note in issued.into_iter().map(TokenNote::from) {
            notes.entry(note.claims.id.clone()).or_insert_with(|| note.clone()).merge(&note);
        }
        Ok(notes)
    }

    /// Records a new token, so that `token list` and `ca rotate` know of it.
    pub async fn note_token(&self, keys: &Keys, claims: &Claims) -> Result<()> {
        match self {
            Self::Cluster(cluster) => {
                let note = Issued::now(keys, claims)?.into();
                match fleet::note_token(cluster, &note).await {
                    // Beside OpenShift's operator there is no namespace of ours.
                    Err(error) if is_not_found(&error) => Ok(()),
                    noted => noted,
                }
            }
            Self::State(state) if state.pointers().exists() => {
                Issued::record(state, keys, claims)?;
                // A server with no boot port must know that an armed machine can still be installed.
                if claims.live.is_some() && Store::exists(&state.store()) {
                    ask::<()>(state, Request::NoteToken(Box::new(Issued::now(keys, claims)?.into())))?;
                }
                state.leave_to_owner()
            }
            Self::State(_) => Ok(()),
        }
    }

    pub async fn revoked(&self) -> Result<BTreeSet<String>> {
        match self {
            Self::Cluster(cluster) => unless_forbidden(cluster.revoked().await),
            Self::State(state) => KeyDir::of(state).revoked(),
        }
    }

    pub async fn revoke(&self, ids: &BTreeSet<String>) -> Result<()> {
        let state = match self {
            Self::Cluster(cluster) => return cluster.revoke(ids).await,
            Self::State(state) => changeable(state)?,
        };
        let saved = KeyDir::of(state).revoke(ids).and_then(|()| state.leave_to_owner());
        if is_running(state) {
            ask::<()>(state, Request::Revoke(ids.clone()))?;
            saved.context(
                "revoked in memory only: the server refuses the token until it stops, and keeps trying to save that",
            )?;
        } else {
            saved?;
        }
        let Ok(custody) = ask::<StoreCustody>(state, Request::Custody) else { return warn_of_copies(state) };
        let in_successor = async {
            match custody.successor()? {
                Some(cluster) => cluster.revoke(ids).await,
                None => warn_of_copies(state),
            }
        };
        in_successor.await.context("revoked here, but not yet in the cluster that this server is handing off to")
    }
}

/// Answers for a state that no server has run with, from what `assets` last wrote with it.
fn presence_in_assets(state: &StateDir, target: &Target) -> Result<Presence> {
    let Some(Installed { mut targets, mut hosts }) = crate::assets::installed(state)? else {
        return Ok(Presence::Unknown);
    };
    if target.pool().is_none()
        && let Some(pool) = hosts.remove(target.name())
    {
        return Ok(Presence::Declared(pool, Declared::default()));
    }
    Ok(targets.remove(target).map_or(Presence::Absent, Presence::Present))
}

/// Fails where a change of the keys would not reach hosts.
pub fn changeable(state: &StateDir) -> Result<&StateDir> {
    let has_handed_off = match ask::<Option<HandoffReport>>(state, Request::Handoff) {
        Ok(Some(report)) => report.phase >= Phase::Closing,
        Ok(None) => false,
        // A state may have keys and no store yet, and a revocation must not depend on a store that opens.
        Err(_) => false,
    };
    ensure!(
        !has_handed_off,
        "this server has handed off, and the cluster serves with its own copy of the keys; give --kubeconfig"
    );
    KeyDir::of(state).ensure_changeable()?;
    Ok(state)
}

fn warn_of_copies(state: &StateDir) -> Result<()> {
    if !is_running(state) && crate::assets::installed(state)?.is_some() {
        output::note(
            "warning: a bootstrap host or a cluster made from these assets has its own copy, which is unchanged; \
             --kubeconfig acts on a cluster",
        );
    }
    Ok(())
}

/// Has the server, if one runs, read its keys again, and returns its serving certificate.
pub fn reload_keys(state: &StateDir) -> Result<Option<Certificate>> {
    state.leave_to_owner()?;
    if is_running(state) { ask(state, Request::ReloadKeys) } else { Ok(None) }
}
