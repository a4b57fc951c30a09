//! Records each request. Records gather in memory, so that a request never waits for the disk.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use mcs_store::{Authentication, FetchRecord, Store};
use prometheus::IntCounter;
use tokio::sync::Notify;

use crate::platform::health::{Check, Health, Part};
use crate::platform::lock;
use crate::platform::metrics::Metrics;
use crate::protocol::Outcome;

const FLUSH_EVERY: Duration = Duration::from_millis(500);

pub struct Recorder {
    store: Arc<Store>,
    pending: Mutex<HashMap<Authentication, HashMap<String, FetchRecord>>>,
    /// Held while writing, so that a caller of `flush` finds every earlier record stored.
    flushing: Mutex<()>,
    flush_wanted: Notify,
    dropped: IntCounter,
    writing: Check,
}

impl Recorder {
    pub fn new(store: Arc<Store>, metrics: &Metrics, health: &Health) -> Result<Self> {
        Ok(Self {
            store,
            pending: Mutex::default(),
            flushing: Mutex::default(),
            flush_wanted: Notify::new(),
            dropped: metrics.counter("mcs_dropped_records_total", "Fetch records that could not be kept.")?,
            writing: health.check(Part::Store, "fetch records"),
        })
    }

    pub fn add(&self, mut record: FetchRecord) {
        let identity = record.identity();
        let mut pending = lock(&self.pending);
        let alike = pending.entry(record.authentication).or_default();
        let is_full = alike.len() >= record.authentication.quota();
        match alike.entry(identity) {
            Entry::Occupied(mut earlier) => {
                record.absorb(earlier.get());
                earlier.insert(record);
            }
            Entry::Vacant(_) if is_full => self.dropped.inc(),
            Entry::Vacant(place) => drop(place.insert(record)),
        }
    }

    /// A render's first fetch must not wait, as it decides whether the render may be pruned and whether the cluster gets it.
    pub fn flush_soon(&self) {
        self.flush_wanted.notify_one();
    }

    pub async fn run(self: Arc<Self>) -> Result<()> {
        loop {
            let _ = tokio::time::timeout(FLUSH_EVERY, self.flush_wanted.notified()).await;
            if !lock(&self.pending).is_empty() {
                let recorder = self.clone();
                tokio::task::spawn_blocking(move || recorder.flush()).await?;
            }
        }
    }

    /// Blocks. Records that the store does not take wait for the next flush.
    pub fn flush(&self) {
        let _flushing = lock(&self.flushing);
        let pending = std::mem::take(&mut *lock(&self.pending));
        let mut records = Vec::from_iter(pending.into_values().flat_map(HashMap::into_values));
        if records.is_empty() {
            return;
        }
        records.sort_by_key(|record| record.last);
        let boots = records.iter().filter(|record| record.outcome == Outcome::Served.name());
        let fetched: BTreeMap<_, _> =
            boots.filter_map(|record| Some((record.rendered.clone()?, record.last))).collect();
        let stored =
            self.store.add_records(&records, &fetched).context("cannot write to the store; hosts are still served");
        if self.writing.report(stored).is_none() {
            for record in records {
                self.add(record);
            }
        }
    }
}
