//! Makes several changes take effect together.
//!
//! sled's own batch holds a copy of a page for every key until it ends, which is 140 MB for 10,000 hosts. So ours is
//! first prepared, as one value. It is applied once its commit has been counted, which means that the commit's number
//! has been recorded as the last that took effect. A start applies it again, which is safe because sled recovers writes
//! in their order.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::blob::USUAL_COMPRESSION;
use crate::table::Table;
use crate::{Digest, Error};

const PREPARED_KEY: &str = "prepared";
/// Store formats 2 and 3 began to apply a batch before they counted it, so theirs is always completed.
const PENDING_KEY: &str = "pending";

/// Says which blob holds the prepared batch, and which commit makes it take effect.
#[derive(Serialize, Deserialize)]
struct PreparedBatch {
    commit: u64,
    batch: Digest,
}

/// Each value is JSON, and `None` removes a key.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Batch(BTreeMap<Box<str>, Option<Box<str>>>);

impl Batch {
    pub fn put(&mut self, key: String, value: &impl Serialize) -> Result<(), Error> {
        let json = serde_json::to_string(value).map_err(Error::from_json)?;
        self.0.insert(key.as_str().into(), Some(json.as_str().into()));
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn remove(&mut self, key: String) {
        self.0.insert(key.into(), None);
    }
}

impl Table {
    /// Writes the batch aside. It has no effect unless that commit is counted.
    pub fn prepare(&mut self, batch: &Batch, commit: u64) -> Result<Digest, Error> {
        let digest = self.put_batch(batch)?;
        self.put(PREPARED_KEY.to_owned(), &PreparedBatch { commit, batch: digest.clone() })?;
        Ok(digest)
    }

    /// Applies a prepared batch whose commit has been counted.
    pub fn complete(&mut self, batch: Batch, digest: &Digest) -> Result<(), Error> {
        self.apply(batch)?;
        self.set(PREPARED_KEY.to_owned(), None)?;
        self.remove_blob(digest)
    }

    pub fn apply(&mut self, Batch(changes): Batch) -> Result<(), Error> {
        for (key, value) in changes {
            self.set(key.into(), value.map(|text| text.into_boxed_bytes().into()))?;
        }
        Ok(())
    }

    /// Completes or drops the batch that a crash or a failed write left behind.
    ///
    /// `counted` is the number of the last commit that took effect. A batch's blob that is left here is removed with
    /// the other unused blobs, when the store is opened.
    pub fn settle_interrupted_batch(&mut self, counted: u64) -> Result<(), Error> {
        if let Some(digest) = self.get(PENDING_KEY)? {
            self.apply(self.batch_at(&digest)?)?;
            self.set(PENDING_KEY.to_owned(), None)?;
        }
        match self.get::<PreparedBatch>(PREPARED_KEY)? {
            None => Ok(()),
            Some(prepared) if prepared.commit > counted => self.set(PREPARED_KEY.to_owned(), None),
            Some(prepared) => self.complete(self.batch_at(&prepared.batch)?, &prepared.batch),
        }
    }

    fn put_batch(&mut self, batch: &Batch) -> Result<Digest, Error> {
        let text = serde_json::to_string(batch).map_err(Error::from_json)?;
        let digest = Digest::of(&text);
        self.put_deflated(&digest, &text, USUAL_COMPRESSION)?;
        Ok(digest)
    }

    fn batch_at(&self, digest: &Digest) -> Result<Batch, Error> {
        serde_json::from_str(&self.get_blob(digest)?).map_err(Error::from_json)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table_and_batch() -> Result<(Table, Batch), Error> {
        let mut table = Table::in_memory();
        table.put("key/old".into(), &0)?;
        let mut batch = Batch::default();
        batch.remove("key/old".into());
        batch.put("key/new".into(), &1)?;
        Ok((table, batch))
    }

    #[test]
    fn a_prepared_batch_takes_effect_only_if_its_commit_was_counted() -> Result<(), Error> {
        for (counted, expected) in [(6, "old"), (7, "new")] {
            let (mut table, batch) = table_and_batch()?;
            table.prepare(&batch, 7)?;
            table.settle_interrupted_batch(counted)?;
            // A later commit of the same number must not bring a dropped batch back.
            table.settle_interrupted_batch(7)?;
            assert_eq!(table.keys("key/")?, [format!("key/{expected}")]);
        }
        Ok(())
    }

    #[test]
    fn a_batch_that_an_older_format_began_is_completed() -> Result<(), Error> {
        let (mut table, batch) = table_and_batch()?;
        let digest = table.put_batch(&batch)?;
        table.put(PENDING_KEY.into(), &digest)?;
        table.settle_interrupted_batch(0)?;
        assert_eq!(table.keys("key/")?, ["key/new"]);
        Ok(())
    }
}
