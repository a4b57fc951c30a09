//! Keeps the fetch records. Repeats are folded into one record, and each kind of client has its own quota.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::database::Database;
use crate::index::FETCHED;
use crate::{Authentication, Error, FetchRecord, Store};

impl Store {
    /// Stores records, and when hosts last fetched the named renders.
    pub fn add_records(&self, records: &[FetchRecord], fetched: &BTreeMap<String, i64>) -> Result<(), Error> {
        self.in_memory_if_need_be(|contents| {
            contents.add_records(records, fetched)?;
            contents.table.flush()
        })
    }

    /// Returns every record, oldest first.
    pub fn records(&self) -> Result<Vec<FetchRecord>, Error> {
        self.in_memory_if_need_be(|contents| contents.all_records())
    }
}

impl Database {
    pub fn add_records(&mut self, records: &[FetchRecord], fetched: &BTreeMap<String, i64>) -> Result<(), Error> {
        for record in records {
            let key = record.identity();
            let mut record = record.clone();
            match self.table.get(&key)? {
                Some(earlier) => record.absorb(&earlier),
                None => self.make_room(record.authentication)?,
            }
            self.table.put(key, &record)?;
        }
        for (name, time) in fetched {
            self.table.put(format!("{FETCHED}{name}"), time)?;
            self.index.fetched.insert(name.clone(), *time);
        }
        Ok(())
    }

    /// Drops a tenth of a full quota at a time, so that the scan is paid for once in many records.
    fn make_room(&mut self, kind: Authentication) -> Result<(), Error> {
        let mut count = match self.record_counts[kind as usize] {
            Some(count) => count,
            None => self.table.keys(kind.prefix())?.len(),
        };
        if count >= kind.quota() {
            #[derive(Deserialize)]
            struct LastUse {
                last: i64,
            }
            let mut by_age = Vec::from_iter(self.table.all::<LastUse>(kind.prefix())?);
            by_age.sort_by_key(|(_, used)| std::cmp::Reverse(used.last));
            count = kind.quota() / 10 * 9;
            for (key, _) in by_age.iter().skip(count) {
                self.table.set(format!("{}{key}", kind.prefix()), None)?;
            }
        }
        self.record_counts[kind as usize] = Some(count + 1);
        Ok(())
    }

    pub fn all_records(&self) -> Result<Vec<FetchRecord>, Error> {
        let mut records = Vec::new();
        for kind in Authentication::ALL {
            records.extend(self.table.all::<FetchRecord>(kind.prefix())?.into_values());
        }
        records.sort_by_key(|record| record.last);
        Ok(records)
    }
}
