//! A store's whole contents, in a form that owes nothing to sled.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Digest, Error, HANDOFF_KEY, Ledger, Record, Store};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Archive {
    ledger: Ledger,
    values: BTreeMap<Digest, String>,
    records: Vec<Record>,
    fetched: BTreeMap<String, i64>,
    handoff: Option<String>,
}

impl Store {
    /// A consistent copy: no write lands while it is taken.
    pub fn export(&self) -> Result<Archive, Error> {
        self.with(|database| {
            let digests = database.ledger.digests();
            let values = digests.into_iter().map(|digest| Ok((digest.clone(), database.get_blob(digest)?)));
            Ok(Archive {
                ledger: database.ledger.clone(),
                values: values.collect::<Result<_, Error>>()?,
                records: database.all_records()?,
                fetched: database.fetched()?,
                handoff: database.get_json(HANDOFF_KEY)?,
            })
        })
    }

    /// Fills a new store.
    pub fn import(&self, archive: Archive) -> Result<(), Error> {
        let intact = |digest: &Digest| archive.values.get(digest).is_some_and(|value| Digest::of(value) == *digest);
        if !archive.ledger.digests().into_iter().all(intact) {
            return Err(Error::Damaged("a render is missing or fails its checksum".into()));
        }
        self.with(|database| {
            database.add_records(&archive.records)?;
            database.note_fetches(&archive.fetched)?;
            if let Some(handoff) = &archive.handoff {
                database.put_json(HANDOFF_KEY, handoff)?;
            }
            database.replace_ledger(archive.ledger, &archive.values)
        })
    }
}
