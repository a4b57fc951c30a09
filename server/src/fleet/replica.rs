//! A replica's part: it asks the API server for each decision, and remembers each record that it has seen.
//!
//! That memory is what keeps an ended arming ended when etcd is restored, and what outlives a deleted Host.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::sync::{Semaphore, watch};
use tokio::task::block_in_place;
use tokio::time::timeout;

use super::in_cluster::{WRITES_AT_ONCE, record_of};
use super::live::Owner;
use super::saving::Kind;
use super::shares::Shares;
use super::{ClusterCustody, ClusterRecords, Fleet, Unavailable};
use crate::kubernetes::{Cluster, ClusterHost, Watch, Watched};
use crate::platform::health::{Check, Health, Part};
use crate::platform::lock;
use crate::record::{Answer, Change, End};

const UNREACHABLE: &str = "this replica cannot reach the hosts' records, so it boots no machine; `status` says why";
const ROUND: Duration = Duration::from_millis(500);
/// A host becomes overdue without any event, so all are reviewed. Each thousand hosts add this much to the interval.
const REVIEW_EVERY: Duration = Duration::from_secs(10);
/// A host sends its report again, and one that waited here would keep others from their configs.
const MOST_WAITING_REPORTS: usize = 256;
const WRITES_IN_A_ROUND: usize = 256;
/// After a question has timed out, those that can do without an answer are not asked for this long.
const PAUSE_AFTER_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Replica {
    cluster: Cluster,
    hosts: OnceLock<Watch<ClusterHost>>,
    /// It is `None` while the cluster is not being followed.
    custody: watch::Sender<Option<ClusterCustody>>,
    /// Anyone on the boot network can make us ask about an unarmed host, and that must delay no armed one.
    glances: Lane,
    boots: Lane,
    reports: Lane,
    waiting_reports: Semaphore,
    timed_out_at: Mutex<Option<Instant>>,
    changing: Check,
}

/// Why a replica asks the API server about a record.
#[derive(Clone, Copy, PartialEq)]
enum Errand {
    /// No machine is harmed if it goes unanswered.
    Glance,
    Boot,
    Report,
}

/// Limits the calls for one kind of errand.
struct Lane {
    turns: Semaphore,
    limit: Duration,
}

impl Replica {
    pub fn new(cluster: Cluster, health: &Health) -> Self {
        let lane = |turns, limit| Lane { turns: Semaphore::new(turns), limit };
        Self {
            cluster,
            hosts: OnceLock::new(),
            custody: watch::Sender::default(),
            glances: lane(8, Duration::from_millis(750)),
            boots: lane(WRITES_AT_ONCE, Duration::from_secs(4)),
            reports: lane(2 * WRITES_AT_ONCE, Duration::from_secs(20)),
            waiting_reports: Semaphore::new(MOST_WAITING_REPORTS),
            timed_out_at: Mutex::default(),
            changing: health.check(Part::Jobs, "the hosts' records"),
        }
    }

    pub fn why_not_owner(&self) -> Option<&'static str> {
        self.custody.borrow().as_ref()?.why_not_owner()
    }

    pub fn outage(&self) -> Option<&'static str> {
        self.custody.borrow().is_none().then_some(UNREACHABLE)
    }

    fn watched(&self, name: &str) -> Option<Arc<ClusterHost>> {
        self.hosts.get()?.clone().current()?.get(name).cloned()
    }
}

impl Fleet {
    pub(super) async fn change_in_cluster(
        &self,
        replica: &Replica,
        name: &str,
        change: Change,
    ) -> Result<Answer, Unavailable> {
        let errand = match change {
            Change::Ask { .. } if self.record(name).open_arming().is_some() => Errand::Boot,
            Change::Ask { .. } | Change::CatchUp => Errand::Glance,
            Change::Redeem { .. } => Errand::Boot,
            _ => Errand::Report,
        };
        let lane = match errand {
            Errand::Glance => &replica.glances,
            Errand::Boot => &replica.boots,
            Errand::Report => &replica.reports,
        };
        let _place = match change {
            Change::CheckIn { .. } | Change::Installed { .. } => {
                Some(replica.waiting_reports.try_acquire().map_err(|_| Unavailable::Busy)?)
            }
            _ => None,
        };
        let is_glance = errand == Errand::Glance;
        if is_glance && lock(&replica.timed_out_at).is_some_and(|time| time.elapsed() < PAUSE_AFTER_TIMEOUT) {
            return Err(Unavailable::Failed(UNREACHABLE.to_owned()));
        }
        let asking = async {
            let _turn = lane.turns.acquire().await?;
            // Only the watch knows of an edit that has been undone, so no machine boots without it.
            if matches!(change, Change::Ask { .. } | Change::Redeem { .. }) {
                replica.custody.subscribe().wait_for(Option::is_some).await?;
            }
            let known = replica.custody.borrow().clone();
            // The watch may be behind. A new claim must stop a boot at once, and one that has ended must stop nothing.
            let custody = match known.filter(|known| known.why_not_owner().is_none()) {
                Some(known) if errand != Errand::Boot => known,
                _ => ClusterCustody::read(&replica.cluster).await?,
            };
            if let Some(reason) = custody.why_not_owner() {
                return Ok(Err(Unavailable::NotOwner(reason)));
            }
            let records = ClusterRecords { cluster: &replica.cluster, ledger: &self.ledger, custody: &custody };
            let watched = if is_glance { None } else { replica.watched(name) };
            let answer = records.change(name, &change, watched).await?;
            self.revocations.add(&self.record(name).ended_tokens.into_iter().collect());
            anyhow::Ok(Ok(answer))
        };
        let answer = timeout(lane.limit, asking).await;
        if is_glance && answer.is_err() {
            *lock(&replica.timed_out_at) = Some(Instant::now());
        }
        let answer = answer.unwrap_or_else(|_| Err(anyhow!("the API server timed out")));
        // The watches report an outage, and no machine is harmed by a glance that fails.
        let answer = if is_glance { answer.ok() } else { replica.changing.report(answer) };
        answer.unwrap_or_else(|| Err(Unavailable::Failed(UNREACHABLE.to_owned())))
    }

    /// Keeps what this replica has seen in its own store. Blocks.
    pub(super) fn save_copy(&self) {
        let _writing = lock(&self.writing);
        let mut ledger = self.ledger();
        let unsaved = std::mem::take(&mut ledger.unsaved);
        let changes = ledger.changes_for(&unsaved, true);
        drop(ledger);
        if unsaved.is_empty() {
            return;
        }
        let saved = changes.and_then(|changes| Ok(self.store.commit_notes(changes)?));
        if self.saving.report(saved.context("cannot write to the store; hosts are still served")).is_none() {
            self.ledger().unsaved.extend(unsaved);
        }
    }

    /// Takes up what the cluster holds, and writes what no request waits for.
    pub async fn follow_cluster(
        self: Arc<Self>,
        mut host_watch: Watch<ClusterHost>,
        mut map_watch: Watch<ConfigMap>,
        has_boot_port: bool,
        check: Check,
    ) -> Result<()> {
        let Owner::Cluster(replica) = &self.owner else { return Ok(()) };
        replica.hosts.get_or_init(|| host_watch.clone());
        let mut seen = LastRound::default();
        loop {
            // Without the rights of this version, each replica keeps its own list of visitors.
            if let (Some((hosts, hides_hosts)), Some((maps, false))) =
                (host_watch.current_or_absent(), map_watch.current_or_absent())
            {
                let started = Instant::now();
                block_in_place(|| self.observe(replica, &mut seen, Some(hosts).filter(|_| !hides_hosts), &maps));
                if replica.custody.send_replace(Some(seen.shares.custody.clone())).is_none() {
                    *lock(&replica.timed_out_at) = None;
                }
                let observing_took = started.elapsed();
                let written = self.write_behind(replica, &mut seen, has_boot_port).await;
                let pause = if check.report(written).is_some() { (10 * observing_took).min(ROUND) } else { ROUND };
                tokio::time::sleep(pause).await;
            } else {
                replica.custody.send_replace(None);
            }
            tokio::select! {
                () = host_watch.changed() => {}
                () = map_watch.changed() => {}
                () = tokio::time::sleep(ROUND) => {}
            }
        }
    }

    fn observe(
        &self,
        replica: &Replica,
        seen: &mut LastRound,
        hosts: Option<Arc<Watched<ClusterHost>>>,
        maps: &Watched<ConfigMap>,
    ) {
        let now = Timestamp::now();
        let earlier_custody = seen.shares.custody.clone();
        let is_a_host = |name: &str| hosts.as_ref().is_some_and(|hosts| hosts.contains_key(name));
        for name in seen.shares.update(maps.values().map(Arc::as_ref)) {
            seen.shares.give_to(&name, &mut self.ledger(), is_a_host);
            seen.shared_version = None;
        }
        let custody = &seen.shares.custody;
        self.ledger().lost_at = custody.lost_at;
        let Some(hosts) = hosts else { return };

        let mut news = Vec::new();
        if !Arc::ptr_eq(&seen.hosts, &hosts) {
            let is_known = |name, host| seen.hosts.get(name).is_some_and(|known| Arc::ptr_eq(known, host));
            news.extend(hosts.iter().filter(|(name, host)| !is_known(*name, *host)).map(|(_, host)| host));
        }
        let mut ledger = self.ledger();
        let unwritten = ledger.unwritten.keys();
        let known = ledger.records.keys().filter(|_| !Arc::ptr_eq(&seen.hosts, &hosts)).chain(unwritten);
        for name in BTreeSet::from_iter(known.filter(|name| !hosts.contains_key(*name)).cloned()) {
            ledger.retire(&name, now);
        }
        drop(ledger);
        let ended_tokens = news.iter().flat_map(|host| self.observe_host(host, now));
        self.revocations.add(&ended_tokens.collect());

        let review_after = REVIEW_EVERY.mul_f32(1.0 + hosts.len() as f32 / 1000.0);
        let has_new_formers = std::mem::take(&mut self.ledger().has_new_formers);
        if has_new_formers
            || *custody != earlier_custody
            || seen.reviewed_at.is_none_or(|at| at.elapsed() > review_after)
        {
            seen.reviewed_at = Some(Instant::now());
            news = hosts.values().collect();
        }
        let records = ClusterRecords { cluster: &replica.cluster, ledger: &self.ledger, custody };
        for host in news {
            self.review_host(&records, host, now);
        }
        seen.hosts = hosts;
    }

    /// Returns the tokens that its record has ended.
    fn observe_host(&self, host: &ClusterHost, now: Timestamp) -> Vec<String> {
        let name = host.name();
        let found = record_of(host);
        let ended_tokens = found.ended_tokens.clone();
        let mut ledger = self.ledger();
        if let Some(broken) = found.open_arming().filter(|arming| host.broken_arming.as_deref() == Some(&arming.id)) {
            ledger.void(name, &broken.id, End::RowEdited);
        }
        let mut remembered = found.clone();
        if let Some(seen) = ledger.records.get(name).filter(|seen| !seen.is_of_an_earlier(&host.declared)) {
            remembered.remember(seen, now);
        }
        if remembered == found {
            ledger.follow_row(&host.declared, now);
            if ledger.set(name, found) {
                ledger.unsaved.insert((Kind::Record, name.to_owned()));
            }
            ledger.review(name, Some(&host.declared), now);
        } else {
            // Either the watch is behind, or etcd was restored. The write tells which.
            ledger.unwritten.entry(name.to_owned()).or_default();
        }
        ended_tokens
    }

    fn review_host(&self, records: &ClusterRecords, host: &ClusterHost, now: Timestamp) {
        let name = host.name();
        let mut ledger = self.ledger();
        let current = ledger.current(name, Some(&host.declared), now);
        if current != ledger.stored(name) || records.has_stale_status(host, &current, now) {
            ledger.unwritten.entry(name.to_owned()).or_default();
        }
    }

    async fn write_behind(&self, replica: &Replica, seen: &mut LastRound, has_boot_port: bool) -> Result<()> {
        let cluster = &replica.cluster;
        let custody = &seen.shares.custody;
        // One replica with the port is enough, so one without it says so only once.
        if custody.lacks_boot_port == has_boot_port && (has_boot_port || !seen.has_reported_boot_port) {
            let mut corrected = custody.clone();
            corrected.lacks_boot_port = !has_boot_port;
            seen.has_reported_boot_port = corrected.write(cluster).await?;
        } else {
            seen.has_reported_boot_port = true;
        }

        let version = self.ledger().shared_version;
        let mut outcome = Ok(());
        if seen.shared_version != Some(version) {
            let is_a_host = |name: &str| seen.hosts.contains_key(name);
            match seen.shares.write(cluster, &self.ledger, is_a_host).await {
                Ok(has_all) => seen.shared_version = has_all.then_some(version),
                Err(error) => outcome = Err(error),
            }
        }
        if custody.why_not_owner().is_some() {
            return outcome;
        }
        let records = ClusterRecords { cluster, ledger: &self.ledger, custody };
        let due = {
            let ledger = self.ledger();
            Vec::from_iter(
                ledger.unwritten.keys().filter_map(|name| seen.hosts.get(name)).take(WRITES_IN_A_ROUND).cloned(),
            )
        };
        let write = async |host: Arc<ClusterHost>| {
            // Check-ins go first, and mostly carry their hosts' unwritten changes with them.
            let _turn = replica.reports.turns.acquire().await?;
            records.change(host.name(), &Change::CatchUp, replica.watched(host.name())).await.map(drop)
        };
        let results: Vec<_> = stream::iter(due).map(write).buffer_unordered(WRITES_AT_ONCE).boxed().collect().await;
        let outcome = results.into_iter().fold(outcome, Result::and);
        if outcome.is_ok() {
            replica.changing.report(Ok(()));
        }
        outcome
    }
}

/// What the last round found in the cluster.
#[derive(Default)]
struct LastRound {
    hosts: Arc<Watched<ClusterHost>>,
    shares: Shares,
    /// The ledger's version when the shares were last found to lack nothing.
    shared_version: Option<u64>,
    reviewed_at: Option<Instant>,
    has_reported_boot_port: bool,
}
