//! The tokens that a running server refuses. The set only grows, and depends on no key and no disk.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use arc_swap::ArcSwap;

use super::KeyDir;
use crate::platform::health::{Check, Health, Part};

pub struct Revocations {
    dir: KeyDir,
    ids: ArcSwap<BTreeSet<String>>,
    saving: Check,
}

impl Revocations {
    pub fn load(dir: KeyDir, health: &Health) -> Result<Self> {
        // This reserves room for later. A disk that cannot is reported once there is something to save.
        let _ = dir.revoke(&BTreeSet::new());
        Ok(Self { ids: ArcSwap::from_pointee(dir.revoked()?), dir, saving: health.check(Part::Keys, "revocations") })
    }

    pub fn all(&self) -> Arc<BTreeSet<String>> {
        self.ids.load_full()
    }

    /// Takes effect at once. [`Self::sync`] saves them.
    pub fn add(&self, ids: &BTreeSet<String>) {
        if !ids.is_subset(&self.all()) {
            self.ids.rcu(|known| &**known | ids);
        }
    }

    /// Saves them first if it can, so that a token that was refused once is refused after a crash too. Blocks.
    pub fn save_and_add(&self, ids: &BTreeSet<String>) {
        if !ids.is_subset(&self.all()) {
            self.saving.report(self.dir.revoke(ids));
            self.add(ids);
        }
    }

    /// Adds what the file has, and saves what it lacks. Blocks.
    pub fn sync(&self) {
        self.saving.report(self.dir.revoked().and_then(|saved| {
            self.add(&saved);
            Some(self.all()).filter(|all| **all != saved).map_or(Ok(()), |all| self.dir.revoke(&all))
        }));
    }
}
