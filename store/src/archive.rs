//! Exports and imports a store's whole contents, as a backup holds them. That form owes nothing to sled.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::batch::Batch;
use crate::notes::NOTE;
use crate::renders::{Edit, Index};
use crate::{Digest, Error, HANDOFF_KEY, Record, Revision, Served, Source, Store};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Archive {
    ledger: Listing,
    /// Backup format 1 has the texts themselves.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    values: BTreeMap<Digest, String>,
    /// Each blob as it is stored, in base64.
    #[serde(default)]
    blobs: BTreeMap<Digest, String>,
    records: Vec<Record>,
    fetched: BTreeMap<String, i64>,
    handoff: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    notes: BTreeMap<String, serde_json::Value>,
}

/// What is served and what was, as one document. Store format 1 kept the same.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Listing {
    source: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    source_id: Option<String>,
    inputs: BTreeSet<String>,
    served: BTreeMap<String, Served>,
    /// Each path's renders, oldest first.
    history: BTreeMap<String, Vec<Revision>>,
}

impl Listing {
    fn of(index: &Index) -> Self {
        let mut history = BTreeMap::new();
        for (path, numbered) in &index.history {
            history.insert(path.clone(), numbered.iter().map(|(_, revision)| revision.clone()).collect());
        }
        Self {
            source: index.source.location.clone(),
            source_id: index.source.id.clone(),
            inputs: index.inputs.clone(),
            served: index.served.clone(),
            history,
        }
    }

    /// Returns the batch that writes the listing's keys, and the index of those keys.
    pub fn into_keys(self) -> Result<(Batch, Index), Error> {
        let mut index = Index::default();
        let mut edit = Edit { index: &mut index, batch: Batch::default(), released: Vec::new() };
        edit.set_source(&Source { location: self.source, id: self.source_id }, &self.inputs)?;
        for (path, served) in &self.served {
            edit.set_served(path, served)?;
        }
        for (path, history) in self.history {
            for (number, revision) in (0..).zip(history) {
                edit.set_revision(&path, number, revision)?;
            }
        }
        Ok((edit.batch, index))
    }
}

impl Store {
    /// Returns a consistent copy: no write lands while it is taken.
    pub fn export(&self) -> Result<Archive, Error> {
        self.in_memory_if_need_be(|contents| {
            let blob =
                |digest: &Digest| Ok((digest.clone(), BASE64_STANDARD.encode(contents.table.chunks_of(digest)?)));
            Ok(Archive {
                ledger: Listing::of(&contents.index),
                values: BTreeMap::new(),
                blobs: contents.index.blobs.digests().map(blob).collect::<Result<_, Error>>()?,
                records: contents.all_records()?,
                fetched: contents.index.fetched.clone(),
                handoff: contents.table.get(HANDOFF_KEY)?,
                notes: contents.table.all(NOTE)?,
            })
        })
    }

    /// Fills a new store.
    pub fn import(&self, archive: Archive) -> Result<(), Error> {
        let (mut batch, mut index) = archive.ledger.into_keys()?;
        if let Some(state) = &archive.handoff {
            batch.put(HANDOFF_KEY.to_owned(), state)?;
        }
        for (key, note) in &archive.notes {
            batch.put(format!("{NOTE}{key}"), note)?;
        }
        self.with(|contents| {
            contents.prepare_commit(&self.directory)?;
            for (digest, value) in &archive.values {
                contents.table.put_blob(digest, value)?;
            }
            for (digest, blob) in &archive.blobs {
                // A blob that is not base64 is left out. If anything uses it, `verify` reports it as missing.
                let Ok(chunks) = BASE64_STANDARD.decode(blob) else { continue };
                contents.table.put_chunks(digest, &chunks)?;
            }
            index.blobs.verify(&contents.table)?;
            contents.index = index;
            contents.add_records(&archive.records, &archive.fetched)?;
            contents.commit(batch, &self.directory)
        })
    }
}
