//! Gathers fetch records in memory, so that a request never waits for the disk.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Context;
use mcs_store::{Record, Standing, Store};
use prometheus::IntCounter;
use tokio::sync::Notify;

use crate::logging::Trouble;

pub struct Recorder {
    store: Arc<Store>,
    pending: Mutex<HashMap<Standing, HashMap<String, Record>>>,
    /// Held while writing, so that a caller of `flush` finds every earlier record stored.
    turn: Mutex<()>,
    dropped: IntCounter,
    /// Asks for a flush now: a render's first fetch decides whether it may be pruned, and whether the cluster gets it.
    pub urgent: Notify,
    pub writing: Trouble,
}

impl Recorder {
    pub fn new(store: Arc<Store>, dropped: IntCounter) -> Self {
        Self {
            store,
            pending: Mutex::default(),
            turn: Mutex::default(),
            dropped,
            urgent: Notify::new(),
            writing: Trouble::default(),
        }
    }

    pub fn add(&self, mut record: Record) {
        let identity = record.identity();
        let mut pending = self.pending.lock().unwrap_or_else(PoisonError::into_inner);
        let peers = pending.entry(record.standing).or_default();
        let full = peers.len() >= record.standing.quota();
        match peers.entry(identity) {
            Entry::Occupied(mut earlier) => {
                record.absorb(earlier.get());
                earlier.insert(record);
            }
            Entry::Vacant(_) if full => self.dropped.inc(),
            Entry::Vacant(place) => drop(place.insert(record)),
        }
    }

    /// Blocks. Records that the store will not take wait for the next flush.
    pub fn flush(&self) {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let pending = std::mem::take(&mut *self.pending.lock().unwrap_or_else(PoisonError::into_inner));
        let records: Vec<Record> = pending.into_values().flat_map(HashMap::into_values).collect();
        if records.is_empty() {
            return;
        }
        let stored = self.store.add_records(&records).context("cannot write to the store; hosts are still served");
        if self.writing.report("fetch records", stored).is_none() {
            records.into_iter().for_each(|record| self.add(record));
        }
    }
}
