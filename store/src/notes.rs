//! What the store keeps for the server without interpreting it: the fleet's state, and rollbacks.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::batch::Batch;
use crate::{Error, Store};

pub(crate) const NOTE: &str = "note/";
const ROLLBACKS_KEY: &str = "note/rollbacks";

impl Store {
    /// By name.
    pub fn notes<T: DeserializeOwned>(&self, kind: &str) -> Result<BTreeMap<String, T>, Error> {
        self.in_memory_if_need_be(|contents| contents.table.all(&format!("{NOTE}{kind}/")))
    }

    /// `None` removes one. As fetch records, they go to memory while the disk takes no writes.
    pub fn set_notes<T: Serialize>(&self, kind: &str, notes: &[(String, Option<T>)]) -> Result<(), Error> {
        self.in_memory_if_need_be(|contents| {
            for (name, note) in notes {
                let value = note.as_ref().map(serde_json::to_vec).transpose().map_err(Error::from_json)?;
                contents.table.set(format!("{NOTE}{kind}/{name}"), value)?;
            }
            contents.table.flush()
        })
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
