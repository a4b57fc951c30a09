//! Keeps keys and values, in sled or in memory.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Digest, Error};

/// Requests are answered from memory, so the cache only has to cover a publish.
const CACHE_BYTES: u64 = 1 << 20;

/// We flush every write ourselves. sled's own flusher also frees space, and syncs even when idle.
const TIDY_EVERY_MS: u64 = 5000;

pub(crate) struct Table {
    backend: Backend,
    has_failed: Cell<bool>,
    writes: u64,
    /// Some of the blobs that others are differences from.
    pub bases: RefCell<HashMap<Digest, String>>,
}

enum Backend {
    /// The database, and its log file.
    Sled(sled::Db, File),
    Memory(BTreeMap<String, Vec<u8>>),
}

impl Table {
    pub fn open(dir: &Path) -> Result<Self, Error> {
        let database = sled::Config::new()
            .path(dir)
            .cache_capacity(CACHE_BYTES)
            .flush_every_ms(Some(TIDY_EVERY_MS))
            .open()
            .map_err(Error::from_sled)?;
        Ok(Self { backend: Backend::Sled(database, File::open(dir.join("db"))?), ..Self::in_memory() })
    }

    pub fn in_memory() -> Self {
        Self {
            backend: Backend::Memory(BTreeMap::new()),
            has_failed: Cell::new(false),
            writes: 0,
            bases: RefCell::default(),
        }
    }

    pub fn is_on_disk(&self) -> bool {
        matches!(self.backend, Backend::Sled(..))
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.get()
    }

    /// Passes the result on, and remembers a failure. Memory cannot fail, and may be the only copy.
    pub fn watch<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        if result.is_err() {
            self.has_failed.set(self.is_on_disk());
        }
        result
    }

    fn watch_sled<T>(&self, result: sled::Result<T>) -> Result<T, Error> {
        self.watch(result.map_err(Error::from_sled))
    }

    /// How often the table was flushed to disk.
    pub fn writes(&self) -> u64 {
        self.writes
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Error> {
        match &self.backend {
            Backend::Sled(database, _) => self.watch_sled(database.get(key))?.as_deref().map(parse).transpose(),
            Backend::Memory(map) => map.get(key).map(|bytes| parse(bytes)).transpose(),
        }
    }

    /// Visits the keys that have the prefix, in order, each without it.
    pub fn scan(&self, prefix: &str, mut visit: impl FnMut(&str, &[u8]) -> Result<(), Error>) -> Result<(), Error> {
        match &self.backend {
            Backend::Sled(database, _) => {
                for entry in database.scan_prefix(prefix) {
                    let (key, value) = self.watch_sled(entry)?;
                    visit(&String::from_utf8_lossy(&key[prefix.len()..]), &value)?;
                }
            }
            Backend::Memory(map) => {
                for (key, value) in map.range(prefix.to_owned()..) {
                    let Some(key) = key.strip_prefix(prefix) else { break };
                    visit(key, value)?;
                }
            }
        }
        Ok(())
    }

    pub fn all<T: DeserializeOwned>(&self, prefix: &str) -> Result<BTreeMap<String, T>, Error> {
        let mut found = BTreeMap::new();
        self.scan(prefix, |key, value| {
            found.insert(key.to_owned(), parse(value)?);
            Ok(())
        })?;
        Ok(found)
    }

    pub fn keys(&self, prefix: &str) -> Result<Vec<String>, Error> {
        let mut keys = Vec::new();
        self.scan(prefix, |key, _| {
            keys.push(format!("{prefix}{key}"));
            Ok(())
        })?;
        Ok(keys)
    }

    pub fn set(&mut self, key: String, value: Option<Vec<u8>>) -> Result<(), Error> {
        let written = match (&mut self.backend, value) {
            (Backend::Sled(database, _), Some(value)) => database.insert(key, value).map(drop),
            (Backend::Sled(database, _), None) => database.remove(key).map(drop),
            (Backend::Memory(map), Some(value)) => {
                map.insert(key, value);
                Ok(())
            }
            (Backend::Memory(map), None) => {
                map.remove(&key);
                Ok(())
            }
        };
        self.watch_sled(written)
    }

    pub fn put(&mut self, key: String, value: &impl Serialize) -> Result<(), Error> {
        self.set(key, Some(serde_json::to_vec(value).map_err(Error::from_json)?))
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        let Backend::Sled(database, log) = &self.backend else { return Ok(()) };
        self.writes += 1;
        self.watch_sled(database.flush())?;
        // On Linux sled calls sync_file_range, which leaves the data in the drive's cache.
        self.watch(log.sync_data().map_err(Into::into))
    }

    pub fn copy_into(&self, copy: &mut Self) -> Result<(), Error> {
        self.scan("", |key, value| copy.set(key.to_owned(), Some(value.to_vec())))?;
        copy.flush()
    }

    /// Returns the size of the keys and values if they are in memory, and otherwise 0.
    pub fn bytes_in_memory(&self) -> u64 {
        let Backend::Memory(map) = &self.backend else { return 0 };
        map.iter().map(|(key, value)| (key.len() + value.len()) as u64).sum()
    }
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(bytes).map_err(Error::from_json)
}
