//! Records who fetched or was refused. Repeats are folded into one record, and each kind of client has its own quota.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::database::Database;
use crate::renders::FETCHED;
use crate::{Error, Store};

/// What a client proved. One that proved less can never evict the records of one that proved more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Authentication {
    /// The client showed a token that we signed.
    Token,
    /// The client was served without one.
    Anonymous,
    #[serde(rename = "stranger")]
    Failed,
}

impl Authentication {
    pub const ALL: [Self; 3] = [Self::Token, Self::Anonymous, Self::Failed];

    /// The most records that are kept.
    pub fn quota(self) -> usize {
        match self {
            Self::Token | Self::Anonymous => 20_000,
            Self::Failed => 2_000,
        }
    }

    fn prefix(self) -> &'static str {
        match self {
            Self::Token => "record/token/",
            Self::Anonymous => "record/anonymous/",
            Self::Failed => "record/stranger/",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    #[serde(rename = "standing")]
    pub authentication: Authentication,
    pub address: IpAddr,
    /// The times of the first and the last request are in Unix seconds.
    pub first: i64,
    pub last: i64,
    pub count: u64,
    pub outcome: String,
    pub reason: Option<String>,
    #[serde(rename = "target")]
    pub path: Option<String>,
    pub rendered: Option<String>,
    pub spec: Option<String>,
    /// The client's `User-Agent`.
    pub client: Option<String>,
    pub token_id: Option<String>,
    /// The host that the token names.
    pub host: Option<String>,
}

impl Record {
    /// Returns a key that is equal for records that fold into one.
    ///
    /// It holds nothing that a refused client can choose, so one address makes few records.
    pub fn identity(&self) -> String {
        let was_refused = self.reason.is_some();
        let path = if was_refused { "" } else { self.path.as_deref().unwrap_or_default() };
        let token = self.token_id.as_deref().unwrap_or_default();
        let rendered = self.rendered.as_deref().unwrap_or_default();
        format!("{}{} {} {path} {token} {rendered}", self.authentication.prefix(), self.address, self.outcome)
    }

    /// Folds an earlier record of the same identity into this one.
    pub fn absorb(&mut self, earlier: &Self) {
        self.first = earlier.first;
        self.count = self.count.saturating_add(earlier.count);
    }
}

impl Store {
    /// Stores records, and when hosts last fetched the named renders.
    pub fn add_records(&self, records: &[Record], fetched: &BTreeMap<String, i64>) -> Result<(), Error> {
        self.in_memory_if_need_be(|contents| {
            contents.add_records(records, fetched)?;
            contents.table.flush()
        })
    }

    /// Returns every record, oldest first.
    pub fn records(&self) -> Result<Vec<Record>, Error> {
        self.in_memory_if_need_be(|contents| contents.all_records())
    }
}

impl Database {
    pub fn add_records(&mut self, records: &[Record], fetched: &BTreeMap<String, i64>) -> Result<(), Error> {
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

    pub fn all_records(&self) -> Result<Vec<Record>, Error> {
        let mut records = Vec::new();
        for kind in Authentication::ALL {
            records.extend(self.table.all::<Record>(kind.prefix())?.into_values());
        }
        records.sort_by_key(|record| record.last);
        Ok(records)
    }
}
