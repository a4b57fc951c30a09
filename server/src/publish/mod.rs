//! Turns a source's proposal into stored renders and a catalog of ready bytes, in that order.

mod body;
mod catalog;
mod filter;
pub mod host_files;
mod proposal;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use arc_swap::ArcSwap;
use mcs_config::{Finding, Rendered};
use mcs_store::{Digest, Publication, Served, Store, Target, Upload};
use prometheus::IntCounter;
use tracing::{error, info, warn};

pub use body::Payload;
pub use catalog::{Catalog, Entry};
pub use filter::PoolFilter;
pub use proposal::{Candidate, Proposal, as_error, decode_rendered, distinct, load_rendered};

use crate::clock;
use crate::logging::Trouble;
use body::BodyMaker;
use host_files::HostFiles;

pub struct Publisher {
    store: Arc<Store>,
    /// Names the directory or cluster. The store stands in for that one only.
    source: String,
    catalog: ArcSwap<Catalog>,
    turn: Mutex<Turn>,
    stale_since: Mutex<Option<Instant>>,
    /// When a directory was last read and found to be as published.
    current_at: Mutex<Option<Instant>>,
    failures: IntCounter,
    pub writing: Trouble,
}

/// Held for the whole of a publish, so that they go one at a time.
struct Turn {
    /// The newest proposal, while the store will not take it.
    unstored: Option<Proposal>,
    host_files: Option<HostFiles>,
}

impl Publisher {
    /// Starts with what the store holds for this source.
    pub fn start(
        store: Arc<Store>,
        source: String,
        filter: PoolFilter,
        host_files: Option<HostFiles>,
        failures: IntCounter,
    ) -> Result<Self> {
        let ledger = store.ledger()?;
        let publisher = Self {
            store,
            catalog: ArcSwap::from_pointee(Catalog { filter, ..Catalog::default() }),
            turn: Mutex::new(Turn { unstored: None, host_files }),
            stale_since: Mutex::new(Some(Instant::now())),
            current_at: Mutex::default(),
            failures,
            writing: Trouble::default(),
            source,
        };
        if ledger.source == publisher.source {
            publisher.prepare_stored(ledger.served, &publisher.turn());
        }
        Ok(publisher)
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.load_full()
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// The files and objects that the stored renders of this source came from.
    pub fn stored_inputs(&self) -> Result<BTreeSet<String>> {
        let ledger = self.store.ledger()?;
        Ok(if ledger.source == self.source { ledger.inputs } else { BTreeSet::new() })
    }

    pub fn stored_render(&self, pool: &str, name: &str) -> Option<Rendered> {
        let ledger = self.store.ledger().ok()?;
        let stored = ledger.history.get(&Target::Pool(pool.to_owned()))?.iter().find(|stored| stored.name == name)?;
        load_rendered(&self.store, &stored.config).ok()
    }

    /// Says whether the source can be read now. It counts as unreadable until the first call.
    pub fn set_reachable(&self, reachable: bool) {
        let mut since = self.stale_since.lock().unwrap_or_else(PoisonError::into_inner);
        *since = if reachable { None } else { since.or_else(|| Some(Instant::now())) };
    }

    pub fn set_current_at(&self, time: Instant) {
        *self.current_at.lock().unwrap_or_else(PoisonError::into_inner) = Some(time);
    }

    /// Whether every edit of a directory from before `time` has been acted on.
    pub fn is_current_since(&self, time: Instant) -> bool {
        self.current_at.lock().unwrap_or_else(PoisonError::into_inner).is_some_and(|current| current >= time)
    }

    pub fn stale_for(&self) -> Option<Duration> {
        self.stale_since.lock().unwrap_or_else(PoisonError::into_inner).map(|since| since.elapsed())
    }

    /// Keeps every target as it is, for these reasons. Blocks.
    pub fn hold(&self, findings: Vec<Finding>) {
        let mut turn = self.turn();
        turn.unstored = None;
        self.hold_all(findings, false);
    }

    /// Serves what is good in `proposal` once it is on disk. Blocks. If the store fails, [`Self::retry`] takes it up.
    pub fn publish(&self, proposal: Proposal) {
        self.publish_in(&mut self.turn(), proposal);
    }

    pub fn retry(&self) {
        let mut turn = self.turn();
        if let Some(proposal) = turn.unstored.take() {
            self.publish_in(&mut turn, proposal);
        }
    }

    /// Prepares the control plane's bodies again if their keys have changed.
    pub fn set_host_files(&self, host_files: Option<HostFiles>) {
        let mut turn = self.turn();
        if turn.host_files != host_files {
            turn.host_files = host_files;
            let catalog = self.catalog();
            let keyed = catalog.entries.iter().filter(|(target, _)| HostFiles::go_to(target));
            self.prepare_stored(keyed.map(|(target, entry)| (target.clone(), entry.served.clone())).collect(), &turn);
        }
    }

    fn turn(&self) -> MutexGuard<'_, Turn> {
        self.turn.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn prepare_stored(&self, stored: BTreeMap<Target, Served>, turn: &Turn) {
        let (mut catalog, mut maker) = (Catalog::clone(&self.catalog()), BodyMaker::new());
        for (target, served) in stored {
            if !catalog.filter.admits(&target) {
                continue;
            }
            let entry = Candidate::load(&self.store, &served)
                .map_err(|error| vec![Finding::error(&served.name, format!("{error:#}"))])
                .and_then(|candidate| {
                    Entry::prepare(&target, &candidate, served, turn.host_files.as_ref(), &mut maker)
                });
            match entry {
                Ok(entry) => drop(catalog.entries.insert(target, Arc::new(entry))),
                Err(findings) => findings.iter().for_each(|finding| error!("{target} from the store: {finding}")),
            }
        }
        self.catalog.store(Arc::new(catalog));
    }

    fn hold_all(&self, findings: Vec<Finding>, synced: bool) {
        let old = self.catalog();
        let errors: Vec<_> = findings.iter().filter(|finding| finding.is_error()).cloned().collect();
        let held = old.pools().map(|(pool, _)| (Target::Pool(pool.to_owned()), errors.clone())).collect();
        self.swap(Catalog { held, findings, all_held: true, synced: synced || old.synced, ..Catalog::clone(&old) });
    }

    fn publish_in(&self, turn: &mut Turn, proposal: Proposal) {
        turn.unstored = None;
        let old = self.catalog();
        let pools: Vec<_> = proposal.targets.keys().filter(|target| target.pool().is_some()).collect();
        if !pools.iter().any(|pool| old.filter.admits(pool)) {
            let mut findings = proposal.findings;
            if !findings.iter().any(Finding::is_error) {
                let cause = match pools.is_empty() {
                    true => "it has no MachineConfigPool",
                    false => {
                        "all of its pools are withheld; with a bootstrap kubeconfig, --pools defaults to master,arbiter"
                    }
                };
                findings.push(Finding::error(&self.source, cause));
            }
            return self.hold_all(findings, true);
        }
        let (catalog, publication) = self.plan(&proposal, &old, turn);
        // With nothing good of its own, a new source must not cost the store what it holds for another.
        let stored = if catalog.has_pools() { self.store.publish(publication, clock::now()).map(drop) } else { Ok(()) };
        match self
            .writing
            .report("publishing", stored.context("cannot write to the store, so the last configs stay in service"))
        {
            Some(()) => self.swap(catalog),
            None => turn.unstored = Some(proposal),
        }
    }

    fn plan(&self, proposal: &Proposal, old: &Catalog, turn: &Turn) -> (Catalog, Publication) {
        let mut catalog =
            Catalog { filter: old.filter.clone(), held: proposal.held.clone(), synced: true, ..Catalog::default() };
        let mut publication =
            Publication { source: self.source.clone(), inputs: proposal.inputs.clone(), targets: BTreeMap::new() };
        let mut maker = BodyMaker::new();
        for (target, candidate) in proposal.targets.iter().filter(|(target, _)| old.filter.admits(target)) {
            let current = old.entries.get(target);
            let ready = candidate.as_ref().map_err(Clone::clone);
            let (entry, upload) =
                match ready.and_then(|candidate| self.ready(target, candidate, current, turn, &mut maker)) {
                    Ok((entry, upload)) => (Some(entry), upload),
                    Err(findings) => {
                        catalog.held.entry(target.clone()).or_insert(findings);
                        (current.cloned(), Upload::Keep)
                    }
                };
            if let Some(entry) = entry {
                catalog.entries.insert(target.clone(), entry);
                publication.targets.insert(target.clone(), upload);
            }
        }
        catalog.findings = distinct(proposal.findings.iter().chain(catalog.held.values().flatten()));
        (catalog, publication)
    }

    fn ready(
        &self,
        target: &Target,
        candidate: &Candidate,
        current: Option<&Arc<Entry>>,
        turn: &Turn,
        maker: &mut BodyMaker,
    ) -> Result<(Arc<Entry>, Upload), Vec<Finding>> {
        let render = candidate.encode().map_err(|error| vec![Finding::error(&self.source, error.to_string())])?;
        let (config, additions) = (Digest::of(&render.config), Digest::of(&render.additions));
        let served = Served { name: render.name.clone(), config, additions, pinned: render.pinned };
        let entry = match current.filter(|entry| entry.served == served) {
            Some(entry) => entry.clone(),
            None => Arc::new(Entry::prepare(target, candidate, served, turn.host_files.as_ref(), maker)?),
        };
        Ok((entry, Upload::Render(render)))
    }

    /// Puts a catalog in service, and logs how it differs from the last.
    fn swap(&self, new: Catalog) {
        let new = Arc::new(new);
        let old = self.catalog.swap(new.clone());
        let known: HashSet<_> = old.findings.iter().map(Finding::to_string).collect();
        let fresh: Vec<_> = new.findings.iter().filter(|finding| !known.contains(&finding.to_string())).collect();
        for finding in &fresh {
            if finding.is_error() { error!("{finding}") } else { warn!("{finding}") }
        }
        if fresh.iter().any(|finding| finding.is_error()) {
            self.failures.inc();
        }
        for target in new.held.keys().filter(|target| !old.held.contains_key(target)) {
            match new.entries.get(target) {
                Some(entry) => warn!(rendered = %entry.served.name, "{target} keeps its last good config"),
                None => warn!("{target} has no good config yet"),
            }
        }
        for (target, entry) in &new.entries {
            let changed = old.entries.get(target).is_none_or(|before| before.served != entry.served);
            if changed || (old.held.contains_key(target) && !new.held.contains_key(target)) {
                info!(rendered = %entry.served.name, pinned = entry.served.pinned, "published {target}");
            }
        }
        for target in old.entries.keys().filter(|target| !new.entries.contains_key(target)) {
            info!("withdrew {target}");
        }
    }
}
