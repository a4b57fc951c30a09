//! Who fetched or was refused. Repeats are folded into one record, and each standing has a quota of its own.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::database::Database;
use crate::{Error, Store, Target};

const FETCHED_PREFIX: &str = "fetched/";

/// How far a client proved itself. One that proved less can never push out one that proved more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    /// It showed a token that we signed.
    Token,
    /// It was served without one.
    Anonymous,
    Stranger,
}

impl Standing {
    pub const ALL: [Self; 3] = [Self::Token, Self::Anonymous, Self::Stranger];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Token => "token",
            Self::Anonymous => "anonymous",
            Self::Stranger => "stranger",
        }
    }

    /// The most records that are kept.
    pub fn quota(self) -> usize {
        match self {
            Self::Token | Self::Anonymous => 20_000,
            Self::Stranger => 2_000,
        }
    }

    fn prefix(self) -> String {
        format!("record/{}/", self.as_str())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub standing: Standing,
    pub address: IpAddr,
    /// Unix seconds.
    pub first: i64,
    pub last: i64,
    pub count: u64,
    pub outcome: String,
    pub reason: Option<String>,
    pub target: Option<Target>,
    pub rendered: Option<String>,
    pub spec: Option<String>,
    /// The client's `User-Agent`.
    pub client: Option<String>,
    pub token_id: Option<String>,
    /// The host that the token names.
    pub host: Option<String>,
}

impl Record {
    /// Equal for records that fold into one. It holds nothing that a refused client can choose, so one address is few records.
    pub fn identity(&self) -> String {
        let target = self.target.as_ref().filter(|_| self.reason.is_none()).map(Target::path);
        let [target, token, rendered] =
            [&target, &self.token_id, &self.rendered].map(|part| part.as_deref().unwrap_or(""));
        format!("{}{} {} {target} {token} {rendered}", self.standing.prefix(), self.address, self.outcome)
    }

    /// Folds an earlier record of the same identity into this one.
    pub fn absorb(&mut self, earlier: &Self) {
        self.first = earlier.first;
        self.count = self.count.saturating_add(earlier.count);
    }
}

impl Store {
    /// Stores records, and notes when each render that they name was fetched.
    pub fn add_records(&self, records: &[Record]) -> Result<(), Error> {
        self.with(|database| {
            database.add_records(records)?;
            database.flush()
        })
    }

    /// Oldest first.
    pub fn records(&self) -> Result<Vec<Record>, Error> {
        self.with(|database| database.all_records())
    }

    /// When a host last fetched each stored render, by name, in Unix seconds.
    pub fn fetched(&self) -> Result<BTreeMap<String, i64>, Error> {
        self.with(|database| database.fetched())
    }
}

impl Database {
    pub(crate) fn add_records(&mut self, records: &[Record]) -> Result<(), Error> {
        let mut fetched = BTreeMap::new();
        for record in records {
            let (key, mut record) = (record.identity(), record.clone());
            match self.get_json(key.as_bytes())? {
                Some(earlier) => record.absorb(&earlier),
                None => self.make_room(record.standing)?,
            }
            self.put_json(key.as_bytes(), &record)?;
            if let Some(rendered) = record.rendered {
                let time = fetched.entry(rendered).or_insert(record.last);
                *time = record.last.max(*time);
            }
        }
        self.note_fetches(&fetched)
    }

    /// Drops a tenth of a full quota at a time, so that the scan is paid for once in many records.
    fn make_room(&mut self, standing: Standing) -> Result<(), Error> {
        let known = self.record_counts[standing as usize];
        let mut count = known.unwrap_or_else(|| self.scan(standing.prefix().as_bytes()).count());
        if count >= standing.quota() {
            let mut records = self.records_of(standing)?;
            records.sort_by_key(|record| std::cmp::Reverse(record.last));
            count = standing.quota() / 10 * 9;
            records.iter().skip(count).try_for_each(|record| self.remove(record.identity().as_bytes()))?;
        }
        self.record_counts[standing as usize] = Some(count + 1);
        Ok(())
    }

    fn records_of(&self, standing: Standing) -> Result<Vec<Record>, Error> {
        let entries = self.scan(standing.prefix().as_bytes());
        entries.map(|entry| serde_json::from_slice(&entry?.1).map_err(Error::from_json)).collect()
    }

    pub(crate) fn all_records(&self) -> Result<Vec<Record>, Error> {
        let mut records = Vec::new();
        for standing in Standing::ALL {
            records.extend(self.records_of(standing)?);
        }
        records.sort_by_key(|record| record.last);
        Ok(records)
    }

    pub(crate) fn note_fetches(&self, fetched: &BTreeMap<String, i64>) -> Result<(), Error> {
        fetched.iter().try_for_each(|(name, time)| self.put_json(format!("{FETCHED_PREFIX}{name}").as_bytes(), time))
    }

    pub(crate) fn fetched(&self) -> Result<BTreeMap<String, i64>, Error> {
        self.scan(FETCHED_PREFIX.as_bytes())
            .map(|entry| {
                let (key, time) = entry?;
                let name = String::from_utf8_lossy(&key[FETCHED_PREFIX.len()..]).into_owned();
                Ok((name, serde_json::from_slice(&time).map_err(Error::from_json)?))
            })
            .collect()
    }

    pub(crate) fn forget_fetches_except(&self, stored: &HashSet<&str>) -> Result<(), Error> {
        let fetched = self.fetched()?;
        let mut pruned = fetched.keys().filter(|name| !stored.contains(name.as_str()));
        pruned.try_for_each(|name| self.remove(format!("{FETCHED_PREFIX}{name}").as_bytes()))
    }
}
