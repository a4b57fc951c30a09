//! The pointer that a server keeps in its state directory for each pool.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use mcs_store::Target;

use super::{Issued, build};
use crate::disk;
use crate::pki::{Claims, Keyring};
use crate::state::StateDir;

pub struct Standing {
    pub pointer: PathBuf,
    /// The token as a header line, for `curl -H @FILE`, which keeps it out of the process list.
    pub header: PathBuf,
}

/// Writes the standing pointers whenever the pools or the keys have changed.
#[derive(Default)]
pub struct Scribe(Mutex<Option<(Keyring, BTreeSet<String>)>>);

impl Scribe {
    /// Blocks.
    pub fn write(&self, state: &StateDir, keyring: &Keyring, pools: BTreeSet<String>) -> Result<()> {
        let mut written = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let current = written.take().filter(|(keys, _)| keys == keyring).map(|(_, pools)| pools).unwrap_or_default();
        pools.difference(&current).try_for_each(|pool| Standing::of(state, pool).write(state, keyring, pool))?;
        *written = Some((keyring.clone(), pools));
        Ok(())
    }
}

impl Standing {
    pub fn of(state: &StateDir, pool: &str) -> Self {
        let dir = state.pointers();
        Self { pointer: dir.join(format!("{pool}.ign")), header: dir.join(format!("{pool}.header")) }
    }

    /// The token stays the same while it is good, so copies that people made of the pointer stay current.
    fn write(&self, state: &StateDir, keyring: &Keyring, pool: &str) -> Result<()> {
        const PREFIX: &str = "Authorization: Bearer ";
        let address = keyring.pointer_address()?.context("no name is advertised")?;
        let line = String::from_utf8_lossy(&disk::read_if_present(&self.header)?.unwrap_or_default()).into_owned();
        let claims = keyring.still_issues(line.trim().trim_start_matches(PREFIX)).filter(|claims| claims.pool == pool);
        let claims = claims.map_or_else(|| Claims::new(pool, None, None), Ok)?;
        let token = keyring.sign(&claims)?;
        disk::write_if_changed(&self.header, format!("{PREFIX}{token}\n").as_bytes(), disk::SECRET)?;
        let pointer = build(keyring, &address, &[Target::Pool(pool.to_owned())], &token)? + "\n";
        if disk::write_if_changed(&self.pointer, pointer.as_bytes(), disk::SECRET)? {
            Issued::note(state, keyring, &claims)?;
        }
        Ok(())
    }
}
