//! Keeps notes for the server without interpreting them: the hosts' records, the rest of the fleet's state, and
//! rollbacks.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::batch::Batch;
use crate::{Error, Store};

pub(crate) const NOTE: &str = "note/";
const ROLLBACKS_KEY: &str = "note/rollbacks";
/// This key is outside the notes, and so in no backup: a restored store must not take itself for the one that it was
/// copied from.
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
    /// Returns the notes of one kind, by name.
    pub fn notes<T: DeserializeOwned>(&self, kind: &str) -> Result<BTreeMap<String, T>, Error> {
        self.in_memory_if_need_be(|contents| contents.table.all(&format!("{NOTE}{kind}/")))
    }

    /// The changes are on disk when this returns. Where only a temporary copy could take them, it fails.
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

    /// Sets or ends a pool's rollback, and returns the render that the pool was rolled back to before.
    pub fn set_rollback(&self, pool: &str, render: Option<&str>) -> Result<Option<String>, Error> {
        self.with(|contents| {
            contents.prepare_commit(&self.directory)?;
            let mut rollbacks: BTreeMap<String, String> = contents.table.get(ROLLBACKS_KEY)?.unwrap_or_default();
            let old = match render {
                Some(render) => rollbacks.insert(pool.to_owned(), render.to_owned()),
                None => rollbacks.remove(pool),
            };
            let mut batch = Batch::default();
            batch.put(ROLLBACKS_KEY.to_owned(), &rollbacks)?;
            contents.commit(batch, &self.directory)?;
            Ok(old)
        })
    }
}
