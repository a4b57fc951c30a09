//! Changes that take effect together.
//!
//! sled's own batch holds a copy of a page for every key until it ends, which is 140 MB for 10,000 hosts. So ours is
//! written as one value first, and applied again after a crash. That is safe because sled recovers writes in their order.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::table::Table;
use crate::{Digest, Error};

const PENDING_KEY: &str = "pending";

/// Each value is JSON, and `None` removes a key.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Batch(BTreeMap<Box<str>, Option<Box<str>>>);

impl Batch {
    pub fn put(&mut self, key: String, value: &impl Serialize) -> Result<(), Error> {
        self.0
            .insert(key.as_str().into(), Some(serde_json::to_string(value).map_err(Error::from_json)?.as_str().into()));
        Ok(())
    }

    pub fn remove(&mut self, key: String) {
        self.0.insert(key.into(), None);
    }
}

impl Table {
    /// A crash leaves all of the batch or none of it.
    pub fn apply(&mut self, batch: Batch) -> Result<(), Error> {
        let digest = self.begin(&batch)?;
        self.complete(batch, &digest)
    }

    pub fn complete_interrupted_batch(&mut self) -> Result<(), Error> {
        let Some(digest) = self.get(PENDING_KEY)? else { return Ok(()) };
        self.complete(serde_json::from_str(&self.get_blob(&digest)?).map_err(Error::from_json)?, &digest)
    }

    fn begin(&mut self, batch: &Batch) -> Result<Digest, Error> {
        let digest = self.put_json(batch)?;
        self.put(PENDING_KEY.to_owned(), &digest).map(|()| digest)
    }

    fn complete(&mut self, Batch(changes): Batch, digest: &Digest) -> Result<(), Error> {
        changes
            .into_iter()
            .try_for_each(|(key, value)| self.set(key.into(), value.map(|text| text.into_boxed_bytes().into())))?;
        self.set(PENDING_KEY.to_owned(), None)?;
        self.remove_blob(digest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_that_was_begun_is_completed() -> Result<(), Error> {
        let (mut table, mut batch) = (Table::in_memory(), Batch::default());
        table.put("gone".into(), &0)?;
        batch.remove("gone".into());
        ["a", "b"].into_iter().try_for_each(|key| batch.put(key.into(), &1))?;
        table.begin(&batch)?;
        table.put("a".into(), &1)?;

        table.complete_interrupted_batch()?;
        assert_eq!(table.all::<u8>("")?, [("a".into(), 1), ("b".into(), 1)].into());
        Ok(())
    }
}
