//! What the server keeps on disk: renders, what each pool serves, history, fetch records and hand-off state.
//!
//! `docs/state.md` describes the format.

mod archive;
mod blob;
mod database;
mod error;
mod ledger;
mod records;
mod target;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

pub use archive::Archive;
pub use blob::Digest;
pub use database::{FORMAT, Lock, set_aside};
pub use error::Error;
pub use ledger::{KEPT_AFTER_FETCH_SECS, KEPT_RENDERS, Ledger, Publication, Render, Served, Stored, Upload};
pub use records::{Record, Standing};
pub use target::Target;

use database::Database;

const HANDOFF_KEY: &[u8] = b"handoff";

/// One process's handle on a store. Every write is on disk when its method returns.
pub struct Store {
    dir: PathBuf,
    /// Empty after a failed write: sled refuses all work from then on, until it is opened again.
    database: Mutex<Option<Database>>,
    _lock: Lock,
}

impl Store {
    /// Opens or creates the store in `dir`, and verifies all that it serves.
    pub fn open(dir: &Path) -> Result<Self, Error> {
        let lock = Lock::take(dir)?;
        let database = Database::open(dir)?;
        Ok(Self { dir: dir.to_owned(), database: Mutex::new(Some(database)), _lock: lock })
    }

    /// Whether a store was ever created in `dir`.
    pub fn exists(dir: &Path) -> bool {
        database::exists(dir)
    }

    /// The size of the store's files.
    pub fn size_bytes(&self) -> u64 {
        database::size_bytes(&self.dir)
    }

    /// The hand-off's state, which the store does not interpret.
    pub fn handoff(&self) -> Result<Option<String>, Error> {
        self.with(|database| database.get_json(HANDOFF_KEY))
    }

    pub fn set_handoff(&self, state: &str) -> Result<(), Error> {
        self.with(|database| {
            database.put_json(HANDOFF_KEY, &state)?;
            database.commit()
        })
    }

    fn with<T>(&self, work: impl FnOnce(&mut Database) -> Result<T, Error>) -> Result<T, Error> {
        let mut slot = self.database.lock().unwrap_or_else(PoisonError::into_inner);
        let mut database = match slot.take() {
            Some(database) => database,
            None => Database::open(&self.dir)?,
        };
        let result = work(&mut database);
        if !matches!(result, Err(Error::Io(_))) {
            *slot = Some(database);
        }
        result
    }
}
