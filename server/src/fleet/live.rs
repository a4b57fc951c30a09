//! A running server's timelines and token notes. They change in memory, so that no request waits for a disk or a cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use mcs_store::Store;
use tokio::sync::watch;

use super::hardware::keys_of;
use super::{Arming, Event, Timeline, TokenNote, What};
use crate::identity::Claims;
use crate::pki::Revocations;
use crate::platform::health::{Check, Health, Part};
use crate::platform::lock;
use crate::platform::wakeup::Wakeup;
use crate::publish::{Catalog, Published};

const FLUSH_EVERY: Duration = Duration::from_millis(500);
/// So that the check-ins of many hosts share a write.
const SHORTEST_BETWEEN_FLUSHES: Duration = Duration::from_millis(50);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
const HOSTS: &str = "host";
const TOKENS: &str = "token";
/// Past these, new ones are not noted until old ones lapse. Declared Hosts do not count.
const MOST_UNDECLARED: usize = 20_000;
const MOST_STRANGERS: usize = 1000;
const MOST_TOKENS: usize = 50_000;

#[derive(Default)]
pub struct Notes {
    /// By name, or by address.
    pub hosts: BTreeMap<String, Timeline>,
    /// By id.
    pub tokens: BTreeMap<String, TokenNote>,
    /// By name. It is a copy, for showing.
    pub armings: BTreeMap<String, Arming>,
}

impl Notes {
    /// A copy to work on at length, without the tokens.
    pub fn of_hosts(&self) -> Self {
        Self { hosts: self.hosts.clone(), armings: self.armings.clone(), ..Self::default() }
    }

    pub fn load(store: &Store) -> Result<Self> {
        Ok(Self { hosts: store.notes(HOSTS)?, tokens: store.notes(TOKENS)?, armings: store.armings()? })
    }
}

#[derive(Default)]
pub struct Shared {
    pub notes: Notes,
    /// Grows with every change.
    pub version: u64,
    unsaved_hosts: BTreeSet<String>,
    unsaved_tokens: BTreeSet<String>,
    /// How many timelines there are of strangers, and of others that are not declared.
    counts: [usize; 2],
}

pub struct Fleet {
    store: Arc<Store>,
    published: Arc<Published>,
    revocations: Arc<Revocations>,
    shared: Mutex<Shared>,
    /// The catalog and the hour that the notes were last pruned for. It is held while writing.
    pruned_for: Mutex<Option<(Arc<Catalog>, i64)>>,
    changing_armings: Mutex<()>,
    /// The version that was last given to the store.
    flushed: watch::Sender<u64>,
    flush_wanted: Wakeup,
    writing: Check,
}

impl Fleet {
    pub fn load(
        store: Arc<Store>,
        published: Arc<Published>,
        revocations: Arc<Revocations>,
        health: &Health,
    ) -> Result<Self> {
        let notes = Notes::load(&store)?;
        // A crash may have come between the check-in and the saving of its revocation.
        revocations.add(&ended_tokens(notes.hosts.values().flat_map(|timeline| &timeline.events)));
        let shared = Mutex::new(Shared { notes, ..Shared::default() });
        let writing = health.check(Part::Store, "the fleet's state");
        Ok(Self {
            store,
            published,
            revocations,
            shared,
            pruned_for: Mutex::default(),
            changing_armings: Mutex::default(),
            flushed: watch::Sender::default(),
            flush_wanted: Wakeup::new()?,
            writing,
        })
    }

    /// Requests wait while this is held.
    pub fn lock(&self) -> MutexGuard<'_, Shared> {
        lock(&self.shared)
    }

    /// `claims` are those of a token that we signed.
    pub fn note(&self, claims: Option<&Claims>, event: Event) {
        let name = claims.and_then(|claims| claims.host.clone()).unwrap_or_else(|| event.address.to_string());
        self.note_as(name, claims, event);
    }

    pub fn note_as(&self, name: String, claims: Option<&Claims>, event: Event) {
        let host = uid_of(&name, &self.published.catalog());
        self.revocations.add(&ended_tokens([&event]));
        let (mut shared, now) = (self.lock(), event.time.as_second());
        if let Some(claims) = claims.filter(|claims| !claims.is_for_check_in && claims.ticket.is_none())
            && shared.notes.tokens.get(&claims.id).is_none_or(|note| note.is_outdated_by(now))
        {
            shared.merge_token(&TokenNote { claims: claims.clone(), made: None, last_used: Some(now), signer: None });
        }
        let is_stranger = event.is_a_strangers();
        if shared.timeline(&name, host, is_stranger).is_some_and(|timeline| timeline.add(event)) {
            shared.mark(name, &self.published.catalog());
        }
    }

    /// Takes what another server has noted.
    pub fn merge(&self, name: &str, other: &Timeline) {
        self.revocations.add(&ended_tokens(&other.events));
        let mut shared = self.lock();
        if shared.timeline(name, other.host.clone(), other.is_a_strangers()).is_some_and(|own| own.merge(&other.events))
        {
            shared.mark(name.to_owned(), &self.published.catalog());
        }
    }

    /// Those in the store. Blocks.
    pub fn change_armings(&self, hosts: &[&str], change: impl FnMut(&str, &mut Option<Arming>)) -> Result<()> {
        let _in_order = lock(&self.changing_armings);
        for (name, arming) in self.store.change_armings(hosts, change)? {
            self.lock().set_arming(&name, arming);
        }
        Ok(())
    }

    /// Returns once all that has been noted is stored, or the disk has had its chance.
    pub async fn until_flushed(&self) {
        let (version, mut flushed) = (self.lock().version, self.flushed.subscribe());
        self.flush_wanted.wake();
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, flushed.wait_for(|flushed| *flushed >= version)).await;
    }

    /// Blocks until it is time, or a request waits for it.
    pub fn flush_when_due(&self) {
        let waiting_since = Instant::now();
        self.flush_wanted.wait(None, FLUSH_EVERY);
        std::thread::sleep(SHORTEST_BETWEEN_FLUSHES.saturating_sub(waiting_since.elapsed()));
        self.flush();
    }

    /// Blocks. What the store does not take waits for the next call.
    pub fn flush(&self) {
        let (mut pruned_for, catalog, now) = (lock(&self.pruned_for), self.published.catalog(), Timestamp::now());
        let (hour, mut shared, mut deleted) = (now.as_second() / 3600, self.lock(), Vec::new());
        if pruned_for
            .replace((catalog.clone(), hour))
            .is_none_or(|last| !Arc::ptr_eq(&last.0, &catalog) || last.1 != hour)
        {
            shared.prune(&catalog, now);
            let is_deleted =
                |name: &&String| uid_of(name, &catalog).is_none() && catalog.is_synced && !catalog.all_held;
            deleted.extend(shared.notes.armings.keys().filter(is_deleted).cloned());
        }
        let Shared { notes, unsaved_hosts, unsaved_tokens, .. } = &mut *shared;
        let (hosts, tokens) = (take_unsaved(unsaved_hosts, &notes.hosts), take_unsaved(unsaved_tokens, &notes.tokens));
        let version = shared.version;
        drop(shared);
        if !deleted.is_empty() {
            // A later Host of the name is not armed.
            let forgotten =
                self.change_armings(&Vec::from_iter(deleted.iter().map(String::as_str)), |_, arming| *arming = None);
            pruned_for.take_if(|_| self.writing.report(forgotten).is_none());
            deleted.iter().for_each(|name| self.lock().set_arming(name, None));
        }
        if !hosts.is_empty() || !tokens.is_empty() {
            self.save(hosts, tokens);
        }
        self.flushed.send_replace(version);
    }

    fn save(&self, hosts: Vec<(String, Option<Timeline>)>, tokens: Vec<(String, Option<TokenNote>)>) {
        let stored = self.store.set_notes(HOSTS, &hosts).and_then(|()| self.store.set_notes(TOKENS, &tokens));
        if self.writing.report(stored.context("cannot write to the store; hosts are still served")).is_none() {
            let mut shared = self.lock();
            shared.unsaved_hosts.extend(hosts.into_iter().map(|(name, _)| name));
            shared.unsaved_tokens.extend(tokens.into_iter().map(|(id, _)| id));
        }
    }
}

fn ended_tokens<'a>(events: impl IntoIterator<Item = &'a Event>) -> BTreeSet<String> {
    let ended =
        |event: &Event| if let What::CheckedIn { ends_token, .. } = &event.what { ends_token.clone() } else { None };
    events.into_iter().filter_map(ended).collect()
}

fn take_unsaved<T: Clone>(names: &mut BTreeSet<String>, all: &BTreeMap<String, T>) -> Vec<(String, Option<T>)> {
    std::mem::take(names)
        .into_iter()
        .map(|name| (all.get(&name).cloned(), name))
        .map(|(note, name)| (name, note))
        .collect()
}

/// As [`Timeline::host`] has it.
fn uid_of(name: &str, catalog: &Catalog) -> Option<String> {
    let served = || Some(catalog.overlay(name)?.declared()?.uid.clone());
    catalog.host(name).map(|host| host.uid.clone()).or_else(served).map(Option::unwrap_or_default)
}

impl Shared {
    fn timeline(&mut self, name: &str, host: Option<String>, is_stranger: bool) -> Option<&mut Timeline> {
        if host.is_none() && !self.notes.hosts.contains_key(name) {
            let (count, most) = if is_stranger {
                (&mut self.counts[0], MOST_STRANGERS)
            } else {
                (&mut self.counts[1], MOST_UNDECLARED)
            };
            (*count < most).then(|| *count += 1)?;
        }
        let timeline = self.notes.hosts.entry(name.to_owned()).or_default();
        if host.is_some() && std::mem::replace(&mut timeline.host, host.clone()).is_some_and(|old| Some(old) != host) {
            timeline.events.clear();
        }
        Some(timeline)
    }

    fn mark(&mut self, name: String, catalog: &Catalog) {
        let is_new_in_use = |own: &&mut Timeline| own.hardware.is_empty() && own.events.iter().any(Event::shows_use);
        if let Some((timeline, host)) = self.notes.hosts.get_mut(&name).filter(is_new_in_use).zip(catalog.host(&name)) {
            timeline.hardware = keys_of(host);
        }
        self.unsaved_hosts.insert(name);
        self.version += 1;
    }

    pub(super) fn set_arming(&mut self, name: &str, arming: Option<Arming>) {
        match arming {
            Some(arming) => self.notes.armings.insert(name.to_owned(), arming),
            None => self.notes.armings.remove(name),
        };
    }

    pub fn merge_token(&mut self, note: &TokenNote) {
        let (id, has_room) = (&note.claims.id, self.notes.tokens.len() < MOST_TOKENS);
        let is_news = match self.notes.tokens.get_mut(id) {
            Some(own) => own.merge(note),
            None => has_room && self.notes.tokens.insert(id.clone(), note.clone()).is_none(),
        };
        if is_news {
            self.unsaved_tokens.insert(id.clone());
            self.version += 1;
        }
    }

    fn follow_hardware(&mut self, catalog: &Catalog, now: Timestamp) {
        let mut given_up = Vec::new();
        for (name, timeline) in self.notes.hosts.iter_mut().filter(|(_, timeline)| timeline.host.is_some()) {
            let (host, before) = (catalog.host(name).map(Arc::as_ref), timeline.hardware.clone());
            given_up.extend(timeline.follow_hardware(name, host, now));
            self.unsaved_hosts.extend((timeline.hardware != before).then(|| name.clone()));
        }
        self.version += u64::from(!given_up.is_empty());
        self.unsaved_hosts.extend(given_up.iter().map(|(key, _)| key.clone()));
        self.notes.hosts.extend(given_up);
        for host in catalog.hosts.iter() {
            let Some(event) = self.notes.earlier_use(host).cloned() else { continue };
            let own = self.timeline(&host.name, uid_of(&host.name, catalog), false);
            if own.is_some_and(|own| !own.events.iter().any(Event::shows_use) && own.merge(&[event])) {
                self.mark(host.name.clone(), catalog);
            }
        }
    }

    /// Forgets deleted Hosts and what has lapsed, and gives a new Host what was noted under its name.
    fn prune(&mut self, catalog: &Catalog, now: Timestamp) {
        if catalog.is_synced && !catalog.all_held {
            self.follow_hardware(catalog, now);
        }
        let Self { notes, unsaved_hosts, unsaved_tokens, counts, .. } = self;
        *counts = [0, 0];
        notes.hosts.retain(|name, timeline| {
            let uid = uid_of(name, catalog);
            let is_deleted = timeline.host.is_some() && uid.is_none() && catalog.is_synced && !catalog.all_held;
            let is_newly_declared = timeline.host.is_none() && uid.is_some();
            timeline.host = timeline.host.take().or(uid);
            let is_kept = !is_deleted && !timeline.has_lapsed(now);
            counts[usize::from(!timeline.is_a_strangers())] += usize::from(is_kept && timeline.host.is_none());
            unsaved_hosts.extend((!is_kept || is_newly_declared).then(|| name.clone()));
            is_kept
        });
        unsaved_tokens
            .extend(notes.tokens.extract_if(.., |_, note| note.has_lapsed(now.as_second())).map(|(id, _)| id));
    }
}
