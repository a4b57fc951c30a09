//! Exports and imports a store's whole contents, as a backup holds them. That form owes nothing to sled.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::blob::USUAL_COMPRESSION;
use crate::listing::Listing;
use crate::notes::NOTE;
use crate::{Digest, Error, FetchRecord, HANDOFF_KEY, Store};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Archive {
    ledger: Listing,
    /// Backup format 1 has the texts themselves.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    values: BTreeMap<Digest, String>,
    /// Each blob as it is stored, in base64.
    #[serde(default)]
    blobs: BTreeMap<Digest, String>,
    records: Vec<FetchRecord>,
    fetched: BTreeMap<String, i64>,
    handoff: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    notes: BTreeMap<String, serde_json::Value>,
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
                contents.table.put_deflated(digest, value, USUAL_COMPRESSION)?;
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
