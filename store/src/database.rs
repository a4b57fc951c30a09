//! The store's files: its lock, its format marker, and sled.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Ledger, Standing};

/// The format that this version reads and writes.
pub const FORMAT: u32 = 1;

/// A plain file, because opening sled writes to it and a newer store must stay untouched.
const FORMAT_FILE: &str = "format";
/// sled drops a damaged tail of its log in silence. A count of commits kept outside it shows the loss.
const COMMITS_FILE: &str = "commits";
const COMMITS_KEY: &[u8] = b"commits";
const SLED_DIR: &str = "sled";
/// Requests are answered from memory, so the cache only has to cover a publish.
const CACHE_BYTES: u64 = 1 << 20;

/// Our own lock, since sled reports its lock as an I/O error like any other.
pub struct Lock {
    _directory: File,
}

impl Lock {
    pub fn take(dir: &Path) -> Result<Self, Error> {
        fs::create_dir_all(dir)?;
        let directory = File::open(dir)?;
        match directory.try_lock() {
            Ok(()) => Ok(Self { _directory: directory }),
            Err(TryLockError::WouldBlock) => Err(Error::InUse),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }
}

pub(crate) struct Database {
    dir: PathBuf,
    tree: sled::Db,
    pub(crate) ledger: Ledger,
    /// Counted when first needed, to keep start-up short.
    pub(crate) record_counts: [Option<usize>; Standing::ALL.len()],
}

impl Database {
    pub(crate) fn open(dir: &Path) -> Result<Self, Error> {
        match read_number(&dir.join(FORMAT_FILE))? {
            None => write_number(dir, FORMAT_FILE, FORMAT.into())?,
            Some(format) if format == u64::from(FORMAT) => {}
            Some(0) => return Err(Error::Damaged("its format is 0".into())),
            Some(format) => return Err(Error::NewerFormat(u32::try_from(format).unwrap_or(u32::MAX))),
        }
        // sled panics on some kinds of damage.
        std::panic::catch_unwind(|| Self::open_verified(dir))
            .unwrap_or_else(|_| Err(Error::Damaged("the database cannot read its own files".into())))
    }

    fn open_verified(dir: &Path) -> Result<Self, Error> {
        let config = sled::Config::new().path(dir.join(SLED_DIR)).cache_capacity(CACHE_BYTES);
        let tree = config.open().map_err(Error::from_sled)?;
        let mut database = Self { dir: dir.to_owned(), tree, ledger: Ledger::default(), record_counts: [None; 3] };
        let expected = read_number(&dir.join(COMMITS_FILE))?.unwrap_or(0);
        let found = database.commits()?;
        if found < expected {
            return Err(Error::Damaged(format!("it holds {found} of its {expected} commits")));
        }
        database.load_ledger()?;
        Ok(database)
    }

    fn commits(&self) -> Result<u64, Error> {
        Ok(self.get_json(COMMITS_KEY)?.unwrap_or(0))
    }

    /// Makes all earlier writes durable, and their later loss detectable.
    pub(crate) fn commit(&self) -> Result<(), Error> {
        let commits = self.commits()? + 1;
        self.put_json(COMMITS_KEY, &commits)?;
        self.flush()?;
        write_number(&self.dir, COMMITS_FILE, commits)
    }

    pub(crate) fn flush(&self) -> Result<(), Error> {
        self.tree.flush().map_err(Error::from_sled)?;
        // On Linux sled calls sync_file_range, which leaves the data in the drive's cache.
        Ok(File::open(self.dir.join(SLED_DIR).join("db"))?.sync_data()?)
    }

    pub(crate) fn get_json<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>, Error> {
        let value = self.tree.get(key).map_err(Error::from_sled)?;
        value.map(|bytes| serde_json::from_slice(&bytes).map_err(Error::from_json)).transpose()
    }

    pub(crate) fn put_json(&self, key: &[u8], value: &impl Serialize) -> Result<(), Error> {
        self.put(key, &serde_json::to_vec(value).map_err(Error::from_json)?)
    }

    pub(crate) fn put(&self, key: &[u8], value: &[u8]) -> Result<(), Error> {
        self.tree.insert(key, value).map(drop).map_err(Error::from_sled)
    }

    pub(crate) fn remove(&self, key: &[u8]) -> Result<(), Error> {
        self.tree.remove(key).map(drop).map_err(Error::from_sled)
    }

    pub(crate) fn scan(&self, prefix: &[u8]) -> impl Iterator<Item = Result<(sled::IVec, sled::IVec), Error>> + use<> {
        self.tree.scan_prefix(prefix).map(|entry| entry.map_err(Error::from_sled))
    }
}

/// Moves a store out of the way, whole, and returns where it went.
pub fn set_aside(dir: &Path, suffix: &str) -> Result<PathBuf, Error> {
    let _lock = Lock::take(dir)?;
    let mut aside = dir.with_added_extension(suffix);
    let mut attempt = 1;
    while aside.exists() {
        attempt += 1;
        aside = dir.with_added_extension(format!("{suffix}-{attempt}"));
    }
    fs::rename(dir, &aside)?;
    Ok(aside)
}

pub(crate) fn exists(dir: &Path) -> bool {
    dir.join(FORMAT_FILE).exists()
}

pub(crate) fn size_bytes(dir: &Path) -> u64 {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)))
        .map(|(path, metadata)| if metadata.is_dir() { size_bytes(&path) } else { metadata.len() })
        .sum()
}

fn read_number(path: &Path) -> Result<Option<u64>, Error> {
    match fs::read(path) {
        Ok(bytes) => serde_json::from_slice(&bytes)
            .map(Some)
            .map_err(|_| Error::Damaged(format!("{} does not hold a number", path.display()))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error.into()),
    }
}

fn write_number(dir: &Path, name: &str, number: u64) -> Result<(), Error> {
    let draft = dir.join(format!(".{name}"));
    let mut file = File::create(&draft)?;
    writeln!(file, "{number}")?;
    file.sync_data()?;
    fs::rename(draft, dir.join(name))?;
    Ok(File::open(dir)?.sync_all()?)
}
