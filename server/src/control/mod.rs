//! How commands reach the store: through a running server's socket, or by opening it, with the same answers.

mod socket;
mod status;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use mcs_store::{Store, Target};
use serde::{Deserialize, Serialize};
use serde_json::{Value, to_value};

pub use socket::{ask, is_running, serve};
pub use status::{PoolStatus, Status};

use crate::handoff::Progress;
use crate::instance::{Instance, Mode};
use crate::source::REMOVAL_WAIT;
use crate::state::StateDir;

#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    Status,
    Records,
    History(Target),
    /// What a target serves now, as stored text.
    Served(Target),
    /// A render by name, as stored text.
    Render(String),
    /// Whether the source has it, even if errors hold it. Null if errors hide that.
    Has(Target),
    Export,
    /// Takes up changed key files now, and describes the serving certificate if a server runs.
    RefreshKeys,
    AcceptHandoff {
        force: bool,
    },
    ResetHandoff,
}

/// One render in a pool's history.
#[derive(Debug, Serialize, Deserialize)]
pub struct Revision {
    pub name: String,
    pub published: String,
    pub last_fetched: Option<String>,
    pub served: bool,
    pub pinned: bool,
}

/// Blocks.
fn answer(question: Question, state: &StateDir, store: &Arc<Store>, running: Option<&Instance>) -> Result<Value> {
    running.inspect(|instance| instance.recorder.flush());
    let stored_progress = || Progress::load(store.clone());
    Ok(match (question, running) {
        (Question::Status, Some(instance)) => to_value(Status::of_running(instance)?)?,
        (Question::Status, None) => to_value(Status::of_stopped(state, store)?)?,
        (Question::Records, _) => to_value(store.records()?)?,
        (Question::History(target), _) => to_value(history(store, &target)?)?,
        (Question::Served(target), _) => {
            to_value(store.ledger()?.served.get(&target).map(|served| store.read(&served.config)).transpose()?)?
        }
        (Question::Render(name), _) => {
            let found = store.ledger()?.history.into_values().flatten().find(|stored| stored.name == name);
            to_value(found.map(|stored| store.read(&stored.config)).transpose()?)?
        }
        (Question::Has(target), Some(instance)) => to_value(source_has(instance, &target))?,
        (Question::Has(target), None) => store.ledger()?.served.contains_key(&target).into(),
        (Question::Export, _) => to_value(store.export()?)?,
        (Question::RefreshKeys, Some(instance)) => {
            instance.refresh_keys();
            to_value(&instance.keeper.current().serving.facts)?
        }
        (Question::RefreshKeys, None) => Value::Null,
        (Question::AcceptHandoff { force }, Some(instance)) => to_value(instance.handoff.accept(force)?)?,
        (Question::AcceptHandoff { force }, None) => to_value(stored_progress()?.accept(force)?)?,
        (Question::ResetHandoff, Some(instance)) => to_value(instance.handoff.reset()?)?,
        (Question::ResetHandoff, None) => to_value(stored_progress()?.reset()?)?,
    })
}

/// A script may ask just after writing the manifest, so a no waits for the directory's next read.
fn source_has(instance: &Instance, target: &Target) -> Option<bool> {
    let asked = Instant::now();
    loop {
        let current = instance.mode != Mode::Bootstrap || instance.publisher.is_current_since(asked);
        let catalog = instance.publisher.catalog();
        if catalog.entries.contains_key(target) || catalog.held.contains_key(target) {
            return Some(true);
        } else if current || asked.elapsed() > 2 * REMOVAL_WAIT {
            return (current && !catalog.all_held).then_some(false);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Newest first.
fn history(store: &Store, target: &Target) -> Result<Vec<Revision>> {
    let (ledger, fetched) = (store.ledger()?, store.fetched()?);
    let stored = ledger.history.get(target).with_context(|| {
        let pools: Vec<_> = ledger.history.keys().filter_map(Target::pool).collect();
        format!("the store has no render of {target}; its pools are: {}", pools.join(", "))
    })?;
    let revision = |stored: &mcs_store::Stored| {
        let served = ledger.served.get(target).filter(|served| served.name == stored.name);
        Revision {
            name: stored.name.clone(),
            published: crate::clock::show(stored.published),
            last_fetched: fetched.get(&stored.name).copied().map(crate::clock::show),
            served: served.is_some(),
            pinned: served.is_some_and(|served| served.pinned),
        }
    };
    Ok(stored.iter().rev().map(revision).collect())
}
