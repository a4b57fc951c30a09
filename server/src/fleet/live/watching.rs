//! Keeps a replica's ledger in step with the cluster, round by round.
//!
//! The replica remembers each record that it has seen. That memory keeps an ended arming ended when etcd is restored, and
//! it outlives a deleted Host.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::task::block_in_place;

use super::replica::Replica;
use super::{Fleet, Owner};
use crate::fleet::in_cluster::{ClusterRecords, WRITES_AT_ONCE, record_of};
use crate::fleet::note_kind::NoteKind;
use crate::fleet::shares::Shares;
use crate::kubernetes::{ClusterHost, Watch, Watched};
use crate::platform::health::Check;
use crate::platform::lock;
use crate::record::{Change, End};

const ROUND: Duration = Duration::from_millis(500);
/// A host becomes overdue without any event, so all are reviewed. Each thousand hosts add this much to the interval.
const REVIEW_EVERY: Duration = Duration::from_secs(10);
const WRITES_IN_A_ROUND: usize = 256;

impl Fleet {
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
                let can_start_machines = has_boot_port || self.ledger().knows_an_installer(Timestamp::now());
                let written = self.write_behind(replica, &mut seen, can_start_machines).await;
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
                ledger.unsaved.insert((NoteKind::Record, name.to_owned()));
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
