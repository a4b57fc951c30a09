//! Finds the state directory, and says what lies where in it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::files;

const NAME: &str = "machine-config-server";

#[derive(clap::Args, Clone, Debug)]
pub struct StateFlag {
    /// Where the store, keys and pointers live [default: /var/lib/machine-config-server for root and its owner, else
    /// ~/.local/state/machine-config-server]
    #[arg(long, env = "MCS_STATE_DIR", value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
}

impl StateFlag {
    pub fn resolve(&self) -> Result<StateDir> {
        let shared = Path::new("/var/lib").join(NAME);
        let user = rustix::process::geteuid();
        let path = match &self.state_dir {
            Some(path) => path.clone(),
            None if user.is_root() || fs::metadata(&shared).is_ok_and(|dir| dir.uid() == user.as_raw()) => shared,
            None => state_home()?.join(NAME),
        };
        StateDir::at(&path)
    }
}

/// Returns the folder in which this user's programs keep their state.
fn state_home() -> Result<PathBuf> {
    if let Some(path) = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from)
        && path.is_absolute()
    {
        return Ok(path);
    }
    let home = std::env::home_dir().context("this user has no home directory: give --state-dir")?;
    Ok(home.join(".local/state"))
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

    /// Returns the folders that hold keys or tokens.
    pub fn private_folders(&self) -> Vec<PathBuf> {
        vec![self.pki(), self.pointers(), self.store()]
    }

    pub fn pointers(&self) -> PathBuf {
        self.0.join("pointers")
    }

    pub fn images(&self) -> PathBuf {
        self.0.join("images")
    }

    pub fn store(&self) -> PathBuf {
        self.0.join("store")
    }

    /// This file marks that there have been records. It is outside the store, so that the store's loss shows.
    pub fn records_mark(&self) -> PathBuf {
        self.0.join("had-records")
    }

    /// A copy of the renders that pools are rolled back to, which outlives the store.
    pub fn rollbacks(&self) -> PathBuf {
        self.0.join("rollbacks.json")
    }

    /// Gives root's files to the state's owner, whose server could not read them after root has run a command here.
    pub fn leave_to_owner(&self) -> Result<()> {
        let owner = fs::metadata(&self.0)?;
        if rustix::process::geteuid().is_root() && owner.uid() != 0 {
            let entries = walkdir::WalkDir::new(&self.0).into_iter().flatten();
            for entry in entries.filter(|entry| entry.metadata().is_ok_and(|metadata| metadata.uid() == 0)) {
                let owned = std::os::unix::fs::lchown(entry.path(), Some(owner.uid()), Some(owner.gid()));
                owned.with_context(|| format!("cannot give {} to the state's owner", entry.path().display()))?;
            }
        }
        Ok(())
    }

    pub fn create(&self) -> Result<()> {
        files::create_private_dir(&self.0)?;
        let metadata = fs::metadata(&self.0)?;
        // A volume may belong to another user, and a sticky directory is shared. Our folders inside are private anyway.
        let ours_alone = metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o1000 == 0;
        let is_open_to_others = metadata.mode() & 0o077 != 0;
        if ours_alone && is_open_to_others && rustix::fs::access(&self.0, rustix::fs::Access::WRITE_OK).is_ok() {
            let closed = fs::set_permissions(&self.0, Permissions::from_mode(0o700));
            closed.with_context(|| format!("cannot make {} private", self.0.display()))?;
        }
        for dir in self.private_folders() {
            files::create_private_dir(&dir)?;
        }
        Ok(())
    }
}
