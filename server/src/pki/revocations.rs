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
        // This reserves room for later. A disk that has no room is reported once there is something to save.
        let _ = dir.revoke(&BTreeSet::new());
        let ids = ArcSwap::from_pointee(dir.revoked()?);
        Ok(Self { ids, dir, saving: health.check(Part::Keys, "revocations") })
    }

    pub fn all(&self) -> Arc<BTreeSet<String>> {
        self.ids.load_full()
    }

    /// Refuses these tokens from now on. [`Self::sync`] saves them.
    pub fn add(&self, ids: &BTreeSet<String>) {
        if !ids.is_subset(&self.all()) {
            self.ids.rcu(|known| &**known | ids);
        }
    }

    /// Saves the ids first if it can, so that a token that was refused once is refused after a crash too. This call
    /// blocks.
    pub fn save_and_add(&self, ids: &BTreeSet<String>) {
        if !ids.is_subset(&self.all()) {
            self.saving.report(self.dir.revoke(ids));
            self.add(ids);
        }
    }

    /// Adds what the file has, and saves what it lacks. This call blocks.
    pub fn sync(&self) {
        self.saving.report(self.merge_with_file());
    }

    fn merge_with_file(&self) -> Result<()> {
        let saved = self.dir.revoked()?;
        self.add(&saved);
        let known = self.all();
        if *known != saved {
            self.dir.revoke(&known)?;
        }
        Ok(())
    }
}
