//! The state directory's `pki/`, which the server and commands share under a lock.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Keyring;
use super::keyring::{ADVERTISE, CA_KEY, HOST_FILES, PROVIDER, SHARED, TLS_PAIR, TOKEN_KEY};
use crate::state::StateDir;

pub struct Home(PathBuf);

impl Home {
    pub fn of(state: &StateDir) -> Self {
        Self(state.pki())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The directory's own files. Empty if it does not exist.
    pub fn read(&self) -> Result<Keyring> {
        if !self.0.exists() {
            return Ok(Keyring::default());
        }
        let _lock = self.lock()?;
        Keyring::read(&self.0)
    }

    /// The keys that the server uses: these, with those of `pki_dir` or of the one that it last ran with.
    pub fn in_use(&self, pki_dir: Option<&Path>) -> Result<Keyring> {
        let mut keyring = self.read()?;
        if let Some(dir) = pki_dir.map(Path::to_owned).or_else(|| keyring.provider()) {
            keyring.overlay(&read_provided(&dir)?);
        }
        Ok(keyring)
    }

    /// Saves what `change` does, unless it fails.
    pub fn update<T>(&self, change: impl FnOnce(&mut Keyring) -> Result<T>) -> Result<T> {
        let _lock = self.lock()?;
        let old = Keyring::read(&self.0)?;
        let mut new = old.clone();
        let result = change(&mut new).with_context(|| format!("in {}", self.0.display()))?;
        new.save(&self.0, &old)?;
        Ok(result)
    }

    pub(super) fn lock(&self) -> Result<File> {
        let locked = File::open(&self.0).and_then(|directory| directory.lock().map(|()| directory));
        locked.with_context(|| format!("cannot open {}; is --state-dir the server's?", self.0.display()))
    }
}

pub(super) fn read_provided(dir: &Path) -> Result<Keyring> {
    let provided = Keyring::read(dir)?;
    ensure!(
        provided.has(TOKEN_KEY),
        "--pki-dir {} has no {TOKEN_KEY}; `openssl rand -hex 32` makes one",
        dir.display()
    );
    Ok(provided)
}

impl Keyring {
    pub fn provider(&self) -> Option<PathBuf> {
        self.get(PROVIDER).map(|path| PathBuf::from(&*String::from_utf8_lossy(path)))
    }

    /// Takes over the keys that a Secret or `--pki-dir` provides.
    pub(super) fn overlay(&mut self, provided: &Self) {
        let names: Vec<_> = SHARED.into_iter().filter(|name| *name != ADVERTISE || provided.has(ADVERTISE)).collect();
        self.mirror(provided, &names);
        if provided.has(HOST_FILES) {
            self.mirror(provided, &[HOST_FILES]);
        }
        if !provided.has(CA_KEY) {
            self.mirror(provided, &TLS_PAIR);
        }
    }
}
