//! Gets a starting server its state directory and store, also from a disk that is damaged, full or read-only.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use mcs_store::{Error, Lock, Store};
use tempfile::TempDir;
use tracing::{error, warn};
use walkdir::WalkDir;

use crate::state::{StateDir, StateFlag};
use crate::{clock, disk};

/// A command holds the store for a moment, and a server that starts just then should not fail.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

pub struct Storage {
    pub state: StateDir,
    pub store: Store,
    pub stand_in: StandIn,
}

/// What takes the place of a disk that cannot be written, until the server ends.
#[derive(Default)]
pub struct StandIn {
    /// Set where the store is a copy.
    pub cause: Option<String>,
    _directory: Option<TempDir>,
    _original: Option<Lock>,
}

impl Storage {
    pub fn open(flag: &StateFlag, has_certificate: bool) -> Result<Self> {
        let writable = flag.resolve().and_then(|state| {
            state.create()?;
            tempfile::tempfile_in(state.pki())
                .with_context(|| format!("cannot write in {}", state.path().display()))?;
            Ok(Self { store: open_store(&state)?, state, stand_in: StandIn::default() })
        });
        let error = match writable {
            Err(error) if is_disk_fault(&error) => error,
            other => return other,
        };
        match flag.resolve().ok().filter(|state| Store::exists(&state.store())) {
            Some(state) => {
                Self::from_copy(state, &error).with_context(|| format!("{error:#}, and a copy cannot stand in"))
            }
            None if has_certificate && flag.state_dir.is_none() => Self::temporary(&error),
            None => Err(error.context("the state directory is unusable; see --state-dir")),
        }
    }

    /// Upstream's pod has no state volume, and may run as any user.
    fn temporary(error: &anyhow::Error) -> Result<Self> {
        let directory = temporary_dir()?;
        let state = StateDir::at(directory.path())?;
        state.create()?;
        let place = state.path().display();
        warn!(
            "{error:#}. Using the temporary state directory {place} instead: the store and the token key end with \
             this process"
        );
        Ok(Self {
            store: open_store(&state)?,
            state,
            stand_in: StandIn { _directory: Some(directory), ..StandIn::default() },
        })
    }

    /// sled cannot open without writing. The keys are still read where they are.
    fn from_copy(state: StateDir, error: &anyhow::Error) -> Result<Self> {
        let (original, directory) = (Lock::take(&state.store())?, temporary_dir()?);
        for entry in WalkDir::new(state.store()).min_depth(1) {
            let entry = entry?;
            let copy = directory.path().join(entry.path().strip_prefix(state.store())?);
            if entry.file_type().is_dir() { fs::create_dir(copy)? } else { fs::write(copy, disk::read(entry.path())?)? }
        }
        let cause =
            format!("{error:#}; a temporary copy stands in, and what is stored from now on ends with this process");
        let store = Store::open(directory.path())?;
        Ok(Self {
            state,
            store,
            stand_in: StandIn { cause: Some(cause), _directory: Some(directory), _original: Some(original) },
        })
    }
}

fn is_disk_fault(error: &anyhow::Error) -> bool {
    error.is::<std::io::Error>()
        || matches!(error.downcast_ref(), Some(Error::Io(_)))
        || error.is::<crate::state::NoHome>()
}

/// A pod with a read-only root still has `/dev/shm`.
fn temporary_dir() -> Result<TempDir> {
    let make = |parent: &Path| {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        tempfile::Builder::new().prefix("machine-config-server-").permissions(private).tempdir_in(parent)
    };
    make(&std::env::temp_dir()).or_else(|_| make(Path::new("/dev/shm"))).context("cannot make a temporary directory")
}

/// A damaged store is set aside, and the source fills a new one.
fn open_store(state: &StateDir) -> Result<Store> {
    let (dir, deadline) = (state.store(), Instant::now() + LOCK_PATIENCE);
    let opened = loop {
        match Store::open(&dir) {
            Err(Error::InUse) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(20)),
            Err(Error::InUse) => {
                bail!("another server is using {}: give each its own --state-dir", state.path().display())
            }
            Err(Error::Damaged(cause)) => {
                let aside = mcs_store::set_aside(&dir, &format!("damaged-{}", clock::now()))?;
                error!(
                    "the store is damaged ({cause}). It was moved to {} and is being rebuilt from the source; \
                     history, fetch records and hand-off state start anew",
                    aside.display()
                );
                disk::create_private_dir(&dir)?;
                break Store::open(&dir);
            }
            other => break other,
        }
    };
    opened.with_context(|| format!("cannot open the store in {}", dir.display()))
}
