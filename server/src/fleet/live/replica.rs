//! Makes a replica's changes to records. The replica asks the API server for each decision.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use super::{Fleet, Unavailable};
use crate::fleet::ClusterCustody;
use crate::fleet::in_cluster::{ClusterRecords, WRITES_AT_ONCE};
use crate::kubernetes::{Cluster, ClusterHost, Watch};
use crate::platform::health::{Check, Health, Part};
use crate::platform::lock;
use crate::record::{Answer, Change};

const UNREACHABLE: &str = "this replica cannot reach the hosts' records, so it boots no machine; `status` says why";
/// A host sends its report again, and one that waited here would keep others from their configs.
const MOST_WAITING_REPORTS: usize = 256;
/// After a question has timed out, those that can do without an answer are not asked for this long.
const PAUSE_AFTER_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Replica {
    pub cluster: Cluster,
    pub hosts: OnceLock<Watch<ClusterHost>>,
    /// It is `None` while the cluster is not being followed.
    pub custody: watch::Sender<Option<ClusterCustody>>,
    /// Anyone on the boot network can make us ask about an unarmed host, and that must delay no armed one.
    glances: Lane,
    boots: Lane,
    pub reports: Lane,
    waiting_reports: Semaphore,
    pub timed_out_at: Mutex<Option<Instant>>,
    pub changing: Check,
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
pub(super) struct Lane {
    pub turns: Semaphore,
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

    pub fn watched(&self, name: &str) -> Option<Arc<ClusterHost>> {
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
            Change::Redeem { .. } | Change::RedeemForLiveSystem { .. } => Errand::Boot,
            Change::Report(ref report) if report.judgement.is_some() => Errand::Boot,
            _ => Errand::Report,
        };
        let lane = match errand {
            Errand::Glance => &replica.glances,
            Errand::Boot => &replica.boots,
            Errand::Report => &replica.reports,
        };
        let _place = match change {
            Change::CheckIn { .. } | Change::Installed { .. } | Change::Report(_) => {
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
            if matches!(change, Change::Ask { .. } | Change::Redeem { .. } | Change::Report(_)) {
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
}
