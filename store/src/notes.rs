//! What the store keeps for the server without interpreting it: the hosts' records, the rest of the fleet's state, and rollbacks.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::batch::Batch;
use crate::{Error, Store};

pub(crate) const NOTE: &str = "note/";
const ROLLBACKS_KEY: &str = "note/rollbacks";
/// It is outside the notes, and so in no backup: a restored store must not take itself for the one that it was copied from.
const CUSTODY_KEY: &str = "custody";

/// Changes of notes that take effect together.
#[derive(Default)]
pub struct NoteChanges(Batch);

impl NoteChanges {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn put(&mut self, kind: &str, name: &str, note: &impl Serialize) -> Result<(), Error> {
        self.0.put(format!("{NOTE}{kind}/{name}"), note)
    }

    pub fn remove(&mut self, kind: &str, name: &str) {
        self.0.remove(format!("{NOTE}{kind}/{name}"));
    }

    pub fn set_custody(&mut self, custody: &impl Serialize) -> Result<(), Error> {
        self.0.put(CUSTODY_KEY.to_owned(), custody)
    }
}

impl Store {
    /// By name.
    pub fn notes<T: DeserializeOwned>(&self, kind: &str) -> Result<BTreeMap<String, T>, Error> {
        self.in_memory_if_need_be(|contents| contents.table.all(&format!("{NOTE}{kind}/")))
    }

    /// They are on disk when this returns. Where only a temporary copy could take them, it fails.
    pub fn commit_notes(&self, changes: NoteChanges) -> Result<(), Error> {
        self.with(|contents| {
            contents.move_to_disk(&self.directory)?;
            contents.commit(changes.0, &self.directory)
        })
    }

    /// Who owns the hosts' records. A new or restored store has no answer.
    pub fn custody<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        self.in_memory_if_need_be(|contents| contents.table.get(CUSTODY_KEY))
    }

    /// The render that each pool is rolled back to.
    pub fn rollbacks(&self) -> Result<BTreeMap<String, String>, Error> {
        Ok(self.in_memory_if_need_be(|contents| contents.table.get(ROLLBACKS_KEY))?.unwrap_or_default())
    }

    /// Returns the one that it replaces.
    pub fn set_rollback(&self, pool: &str, render: Option<&str>) -> Result<Option<String>, Error> {
        self.with(|contents| {
            contents.prepare_commit(&self.directory)?;
            let mut all: BTreeMap<String, String> = contents.table.get(ROLLBACKS_KEY)?.unwrap_or_default();
            let (old, mut batch) = (all.remove(pool), Batch::default());
            all.extend(render.map(|render| (pool.to_owned(), render.to_owned())));
            batch.put(ROLLBACKS_KEY.to_owned(), &all)?;
            contents.commit(batch, &self.directory).map(|()| old)
        })
    }
}
