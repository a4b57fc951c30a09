//! Records that the API server owns. Each is in its Host's status, and each write names the version that it began from.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use kube::api::ObjectMeta;

use super::note_kind::NoteKind;
use super::shares::Shares;
use super::{ClusterCustody, Ledger};
use crate::kubernetes::resources::{Host, HostStatus};
use crate::kubernetes::{Cluster, ClusterHost, Freshness, Watched, is_refusal, named, unless_forbidden};
use crate::platform::{clock, lock};
use crate::publish::Catalog;
use crate::record::upgrade::{self, OldTimeline};
use crate::record::{Answer, Change, Circumstances, End, Former, Holds, Record};

pub(super) const WRITES_AT_ONCE: usize = 16;
const ATTEMPTS: usize = 10;

#[derive(Debug, thiserror::Error)]
#[error("it is not known whether the change was stored")]
struct InDoubt;

pub fn is_in_doubt(error: &anyhow::Error) -> bool {
    error.is::<InDoubt>()
}

pub(super) fn record_of(host: &ClusterHost) -> Record {
    let Some(text) = &host.record else {
        let timeline = OldTimeline { events: host.events.parse(), ..OldTimeline::default() };
        return upgrade::record_of(timeline, host.arming.parse());
    };
    serde_json::from_str(text).unwrap_or(Record { holds: Holds::Unknown, ..Record::default() })
}

impl Ledger {
    /// Reads the ledger for a command, which has no watches.
    pub async fn of_cluster(cluster: &Cluster, hosts: &Watched<ClusterHost>) -> Result<(Self, ClusterCustody)> {
        let mut ledger = Self::default();
        let shares = Shares::read(cluster).await?;
        shares.give_all_to(&mut ledger, |name| hosts.contains_key(name));
        ledger.lost_at = shares.custody.lost_at;
        for (name, host) in hosts {
            ledger.set(name, record_of(host));
        }
        Ok((ledger, shares.custody))
    }
}

pub struct ClusterRecords<'a> {
    pub cluster: &'a Cluster,
    pub ledger: &'a Mutex<Ledger>,
    pub custody: &'a ClusterCustody,
}

impl ClusterRecords<'_> {
    /// `watched` saves a read, if it is still the latest. The answer always comes from the latest.
    pub async fn change(&self, name: &str, change: &Change, mut watched: Option<Arc<ClusterHost>>) -> Result<Answer> {
        for _ in 0..ATTEMPTS {
            let is_latest = watched.is_none();
            let host = match watched.take() {
                Some(host) => host,
                None => self.read(name).await?,
            };
            let now = Timestamp::now();
            let stored = record_of(&host);
            let (mut draft, answer) = {
                let mut ledger = lock(self.ledger);
                ledger.lost_at = self.custody.lost_at;
                if is_latest {
                    ledger.follow_row(&host.declared, now);
                }
                let mut record = stored.clone();
                if let Some(seen) = ledger.records.get(name).filter(|seen| !seen.is_of_an_earlier(&host.declared)) {
                    record.remember(seen, now);
                }
                let mut draft = ledger.draft(name, record, Some(&host.declared), now);
                let answer = ledger.apply(&mut draft, change, Some(&host.declared), now);
                (draft, answer)
            };
            let must_write = draft.record.succeed(&stored, now) || self.has_stale_status(&host, &draft.record, now);
            let holds = if must_write {
                self.write(&host, &draft.record, now).await?
            } else {
                is_latest || *change == Change::CatchUp
            };
            if holds {
                let mut ledger = lock(self.ledger);
                ledger.follow_row(&host.declared, now);
                ledger.accept(name, draft);
                ledger.unsaved.extend([(NoteKind::Record, name.to_owned()), (NoteKind::Unwritten, name.to_owned())]);
                return Ok(answer);
            }
        }
        bail!("the Host {name} keeps changing")
    }

    async fn read(&self, name: &str) -> Result<Arc<ClusterHost>> {
        let host = self.cluster.objects::<Host>().get(name).await?;
        Ok(ClusterHost::new(host.with_context(|| format!("the cluster has no Host {name}"))?).into())
    }

    /// Returns whether the status must be written although the record has not changed.
    pub(super) fn has_stale_status(&self, host: &ClusterHost, record: &Record, now: Timestamp) -> bool {
        // A replica that starts later would take harmless edits for ones that nobody saw, and end the arming.
        let intact_arming = record.open_arming().filter(|arming| host.broken_arming.as_deref() != Some(&arming.id));
        if intact_arming.is_some() && host.observed_generation < host.generation {
            return true;
        }
        *record != Record::default() && *host.state != record.standing(self.custody.obstacle(), now).state.to_string()
    }

    /// Returns false if the Host has changed since it was read.
    async fn write(&self, host: &ClusterHost, record: &Record, now: Timestamp) -> Result<bool> {
        let standing = record.standing(self.custody.obstacle(), now);
        let status = HostStatus {
            observed_generation: host.generation,
            state: standing.state.to_string(),
            since: standing.since.map(|time| clock::show(time.as_second())).unwrap_or_default(),
            address: standing.address.map(|address| address.to_string()).unwrap_or_default(),
            reason: standing.reason().unwrap_or_default(),
            rendered: standing.rendered.unwrap_or_default(),
            record: Some(serde_json::to_string(record)?),
            ..HostStatus::default()
        };
        let metadata = ObjectMeta { resource_version: host.version.clone().map(Into::into), ..named(host.name()) };
        let patch = Host { metadata, status, ..Host::default() };
        let written = self.cluster.objects().patch_subresource("status", &patch).await;
        written.map_err(|error| if is_refusal(&error) { error } else { error.context(InDoubt) })
    }

    /// Writes the records of a bootstrap server, which has that catalog. Returns whether the cluster now has them all.
    pub(super) async fn take_over(&self, catalog: &Catalog) -> Result<bool> {
        let now = Timestamp::now();
        let hosts: Watched<ClusterHost> =
            unless_forbidden(self.cluster.objects::<Host>().list_large(Freshness::Latest).await)?;
        let mut writes = Vec::new();
        {
            let mut ledger = lock(self.ledger);
            // The cluster may get such a Host later, or the same machine under another name.
            for name in BTreeSet::from_iter(ledger.records.keys().filter(|name| !hosts.contains_key(*name)).cloned()) {
                let former = Former::of(&name, ledger.stored(&name), End::Deleted, now);
                ledger.add_former(former);
            }
            for (name, host) in hosts.iter().filter(|(name, _)| catalog.declares(name)) {
                let lost_at = self.custody.lost_at;
                let circumstances = Circumstances { now, host: Some(&host.declared), lost_at, formers: Vec::new() };
                let in_cluster = record_of(host);
                let record = ledger.stored(name).handed_over(&in_cluster, &circumstances);
                if record != in_cluster {
                    writes.push((host.clone(), record));
                }
            }
        }
        let write = async |(host, record): (Arc<ClusterHost>, Record)| self.write(&host, &record, now).await;
        let results: Vec<_> = stream::iter(writes).map(write).buffer_unordered(WRITES_AT_ONCE).boxed().collect().await;
        results.into_iter().try_fold(true, |has_all, written| Ok(written? && has_all))
    }
}
