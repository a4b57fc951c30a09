//! The state directory: where it is, what lies where in it, and opening its store.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use mcs_store::{Error, Store};
use tracing::error;

use crate::{clock, disk};

const NAME: &str = "machine-config-server";
/// A command holds the store for a moment, and a server that starts just then should not fail.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args, Clone, Debug)]
pub struct StateFlag {
    /// Where the store, keys and pointers live [default: /var/lib/machine-config-server for root, else
    /// ~/.local/state/machine-config-server]
    #[arg(long, env = "MCS_STATE_DIR", value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
}

impl StateFlag {
    pub fn resolve(&self) -> Result<StateDir> {
        let path = match &self.state_dir {
            Some(path) => path.clone(),
            None if rustix::process::geteuid().is_root() => Path::new("/var/lib").join(NAME),
            None => std::env::var_os("XDG_STATE_HOME")
                .map(PathBuf::from)
                .filter(|path| path.is_absolute())
                .or_else(|| Some(std::env::home_dir()?.join(".local/state")))
                .context("this user has no home directory: give --state-dir")?
                .join(NAME),
        };
        StateDir::at(&path)
    }
}

#[derive(Clone, Debug)]
pub struct StateDir(PathBuf);

impl StateDir {
    pub fn at(path: &Path) -> Result<Self> {
        Ok(Self(std::path::absolute(path).context("--state-dir is not a path")?))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn pki(&self) -> PathBuf {
        self.0.join("pki")
    }

    pub fn pointers(&self) -> PathBuf {
        self.0.join("pointers")
    }

    pub fn store(&self) -> PathBuf {
        self.0.join("store")
    }

    pub fn create(&self) -> Result<()> {
        disk::create_private_dir(&self.0)?;
        let metadata = fs::metadata(&self.0)?;
        // A volume may belong to another user, and a sticky directory is shared. Our folders inside are private anyway.
        let ours_alone = metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o1000 == 0;
        if ours_alone && metadata.mode() & 0o077 != 0 {
            let closed = fs::set_permissions(&self.0, Permissions::from_mode(0o700));
            closed.with_context(|| format!("cannot make {} private", self.0.display()))?;
        }
        [self.pki(), self.pointers(), self.store()].iter().try_for_each(|dir| disk::create_private_dir(dir))
    }

    pub fn check_writable(&self) -> Result<()> {
        let probe = tempfile::tempfile_in(self.pki());
        probe.map(drop).with_context(|| format!("cannot write in {}", self.0.display()))
    }

    /// Opens the store for a server. A damaged one is set aside, and the source fills a new one.
    pub fn open_store(&self) -> Result<Store> {
        let dir = self.store();
        let deadline = Instant::now() + LOCK_PATIENCE;
        let opened = loop {
            match Store::open(&dir) {
                Err(Error::InUse) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(20)),
                Err(Error::InUse) => {
                    bail!("another server is using {}: give each its own --state-dir", self.0.display())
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
}
