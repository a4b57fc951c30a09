//! How commands reach the store: through a running server's socket, or by opening it, with the same answers.

mod socket;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use mcs_config::Target;
use mcs_store::Store;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

pub(super) use socket::serve;
pub use socket::{ask, is_running};

use super::status::{HistoryEntry, Status, StatusReporter};
use crate::fleet::{self, Expectations, Fleet, Ledger, Recorder, StoreCustody, TokenNote, Unavailable};
use crate::handoff::HandoffProgress;
use crate::netboot::HostSelection;
use crate::pki::{KeyDir, KeyManager, Revocations};
use crate::platform::clock;
use crate::platform::health::Health;
use crate::platform::state_dir::StateDir;
use crate::publish::{PoolFilter, Published, REMOVAL_WAIT, rollbacks, stored};
use crate::record::{Change, Event};
use crate::view::{Presence, ServedRenders, StoreView, View};

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Status,
    Records,
    History(Target),
    /// What a pool or a host is served now.
    Served {
        name: String,
        pool: Option<String>,
    },
    /// A render by name, as stored text.
    Render(String),
    Presence(Target),
    Fleet,
    /// One host's timeline.
    FleetHost(String),
    /// What `hosts.csv` has or could have for each machine.
    TableRows,
    /// The names of the BootImages.
    ImageNames,
    Candidates(HostSelection),
    /// Adds the event to the timelines of those machines, which have no row.
    NoteVisitors(Vec<String>, Event),
    NoteToken(Box<TokenNote>),
    /// Each is for a host's record, and they take effect together.
    Change(Vec<(String, Change)>),
    /// Who has the records.
    Custody,
    Tokens,
    /// The ids that the hosts' records have ended last.
    EndedTokens,
    /// To that render, or with none an end to it. It answers with the one that it replaces.
    Rollback(String, Option<String>),
    Export,
    /// Takes up changed key files now, and describes the serving certificate if a server runs.
    ReloadKeys,
    Revoke(BTreeSet<String>),
    Handoff,
    AcceptHandoff {
        force: bool,
    },
    ResetHandoff,
}

/// What only a running server can say or do.
pub(super) struct RunningServer {
    pub status: Arc<StatusReporter>,
    pub published: Arc<Published>,
    pub keys: Arc<KeyManager>,
    pub revocations: Arc<Revocations>,
    pub recorder: Arc<Recorder>,
    pub fleet: Arc<Fleet>,
    pub progress: Arc<HandoffProgress>,
}

/// Blocks.
fn answer(
    request: Request,
    state: &StateDir,
    store: &Arc<Store>,
    running: Option<&RunningServer>,
) -> Result<Box<RawValue>> {
    let progress = || {
        running.map_or_else(|| HandoffProgress::load(store.clone()).map(Arc::new), |server| Ok(server.progress.clone()))
    };
    let catalog = running.map(|server| server.published.catalog());
    let view: &dyn View = match &catalog {
        Some(catalog) => &**catalog,
        None => &StoreView(store),
    };
    let fleet = || running.map_or_else(|| stopped_fleet(state, store), |server| Ok(server.fleet.clone()));
    // The others do not wait for the disk.
    if let (Request::Records | Request::History(_) | Request::Export, Some(server)) = (&request, running) {
        server.recorder.flush();
        server.fleet.flush();
    }
    Ok(match (request, running) {
        (Request::Status, Some(server)) => to_raw_value(&server.status.status()?)?,
        (Request::Status, None) => to_raw_value(&Status::of_stopped(state, store, progress()?.report())?)?,
        (Request::Records, _) => to_raw_value(&store.records()?)?,
        (Request::History(target), _) => to_raw_value(&history(store, &target)?)?,
        (Request::Served { name, pool }, _) => to_raw_value(&ServedRenders::find(view, &name, pool.as_deref())?)?,
        (Request::Render(name), _) => to_raw_value(&stored::text_by_name(store, &name)?)?,
        (Request::Presence(target), Some(server)) => to_raw_value(&server.presence(&target)?)?,
        (Request::Presence(target), None) => to_raw_value(&Presence::of(view, &target)?)?,
        (Request::Fleet, _) => to_raw_value(&with_fleet(state, store, running, |ledger, expectations| {
            fleet::rows(ledger, expectations, Timestamp::now())
        })?)?,
        (Request::FleetHost(name), _) => to_raw_value(&with_fleet(state, store, running, |ledger, expectations| {
            fleet::detail(&name, ledger, expectations, Timestamp::now())
        })?)?,
        (Request::Candidates(selection), Some(server)) => {
            server.await_source();
            if !server.status.kind.is_cluster() {
                server.fleet.follow_catalog();
            }
            to_raw_value(&selection.candidates(&*server.published.catalog(), &server.fleet.ledger)?)?
        }
        (Request::TableRows, Some(_)) => to_raw_value(&with_fleet(state, store, running, fleet::table_rows)?)?,
        (Request::ImageNames, Some(server)) => {
            server.await_source();
            let catalog = server.published.catalog();
            to_raw_value(&Vec::from_iter(catalog.images.iter().flat_map(|images| images.by_name.keys())))?
        }
        (Request::NoteVisitors(names, event), Some(server)) => {
            for name in names {
                server.fleet.note(&name, event.clone());
            }
            server.fleet.flush();
            RawValue::NULL.to_owned()
        }
        (Request::NoteToken(note), _) => {
            let fleet = fleet()?;
            fleet.ledger().merge_token(&note);
            fleet.flush();
            RawValue::NULL.to_owned()
        }
        (Request::Candidates(_) | Request::TableRows | Request::ImageNames | Request::NoteVisitors(..), None) => {
            bail!("no server is running, and only it knows the hosts' disks; start it first")
        }
        (Request::Change(changes), _) => {
            // An edit that was saved before the command counts before it.
            if let Some(server) = running.filter(|_| changes.iter().any(|(_, change)| *change != Change::Disarm)) {
                server.await_source();
            }
            match fleet()?.change_all(changes) {
                Err(Unavailable::InDoubt(cause)) => bail!("{cause}; `fleet` shows what holds"),
                answers => to_raw_value(&answers.context("nothing was changed")?)?,
            }
        }
        (Request::Custody, _) => to_raw_value(&StoreCustody::load(state, store)?)?,
        (Request::Tokens, _) => to_raw_value(&with_fleet(state, store, running, |ledger, _| ledger.tokens.clone())?)?,
        (Request::EndedTokens, _) => {
            to_raw_value(&with_fleet(state, store, running, |ledger, _| ledger.ended_tokens())?)?
        }
        (Request::Rollback(pool, render), _) => {
            let replaced = store.set_rollback(&pool, render.as_deref())?;
            running.inspect(|server| server.published.next_read.wake());
            rollbacks::save_copy(state, store).context("it is in force, but damage to the store would change that")?;
            to_raw_value(&replaced)?
        }
        (Request::Export, _) => to_raw_value(&store.export()?)?,
        (Request::ReloadKeys, Some(server)) => {
            server.keys.reload();
            to_raw_value(&server.keys.current().certificate())?
        }
        (Request::Revoke(ids), Some(server)) => to_raw_value(&server.revocations.add(&ids))?,
        (Request::ReloadKeys | Request::Revoke(_), None) => RawValue::NULL.to_owned(),
        (Request::Handoff, _) => to_raw_value(&progress()?.report())?,
        (Request::AcceptHandoff { force }, _) => to_raw_value(&progress()?.accept(force)?)?,
        (Request::ResetHandoff, _) => {
            fleet()?.reclaim(progress()?.is_closed())?;
            to_raw_value(&progress()?.reset()?)?
        }
    })
}

/// For a change while no server runs. It knows no Host, so it can disarm and not arm.
fn stopped_fleet(state: &StateDir, store: &Arc<Store>) -> Result<Arc<Fleet>> {
    let health = Health::default();
    let published = Published::new(String::new(), PoolFilter::All)?;
    let revocations = Revocations::load(KeyDir::of(state), &health)?;
    Ok(Fleet::load(state, store.clone(), published.into(), revocations.into(), None, &health)?.into())
}

fn with_fleet<T>(
    state: &StateDir,
    store: &Store,
    running: Option<&RunningServer>,
    answer: impl FnOnce(&Ledger, &Expectations) -> T,
) -> Result<T> {
    if let Some(server) = running {
        let expectations = server.fleet.expectations(server.status.boot_port.is_some())?;
        return Ok(answer(&server.fleet.ledger(), &expectations));
    }
    let (ledger, records_elsewhere) = Ledger::of_store(state, store)?;
    Ok(answer(&ledger, &Expectations { records_elsewhere, ..Expectations::of(&StoreView(store))? }))
}

impl RunningServer {
    /// A script may ask just after writing the manifest, so this waits for the directory's next read. Returns whether that came.
    fn await_source(&self) -> bool {
        let asked = Instant::now();
        self.published.next_read.wake();
        let is_current = || self.status.kind.is_cluster() || self.published.is_current_since(asked);
        while !is_current() && asked.elapsed() < 2 * REMOVAL_WAIT {
            std::thread::sleep(Duration::from_millis(2));
        }
        is_current()
    }

    fn presence(&self, target: &Target) -> Result<Presence> {
        let is_known_pool = target.pool().is_some() && self.published.catalog().knows(target);
        let is_current = is_known_pool || self.await_source();
        let catalog = self.published.catalog();
        let presence = Presence::of(&*catalog, target)?;
        if presence == Presence::Absent && (catalog.all_held || !is_current) {
            return Ok(Presence::HiddenByErrors);
        }
        Ok(presence)
    }
}

/// Newest first.
fn history(store: &Store, target: &Target) -> Result<Vec<HistoryEntry>> {
    let path = target.path();
    let (revisions, served, fetched) = (store.history(|own| own == path)?, store.served_at(&path)?, store.fetched()?);
    let pools = || {
        // The list is only a hint in another error, which a failure here must not hide.
        let Ok(served) = store.served() else { return String::new() };
        let paths = served.into_keys();
        Vec::from_iter(paths.filter_map(|path| Some(Target::from_path(&path)?.pool()?.to_owned()))).join(", ")
    };
    ensure!(!revisions.is_empty(), "the store has no render of {target}; its pools are: {}", pools());
    let entry = |revision: mcs_store::Revision| {
        let served = served.as_ref().filter(|served| served.name == revision.name);
        HistoryEntry {
            published: clock::show(revision.published),
            last_fetched: fetched.get(&*revision.name).copied().map(clock::show),
            served: served.is_some(),
            pinned: served.is_some_and(|served| served.pinned),
            name: revision.name.to_string(),
        }
    };
    Ok(revisions.into_iter().rev().map(entry).collect())
}
