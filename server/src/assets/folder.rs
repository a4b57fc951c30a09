//! Fills the destination directory. An index there remembers what was written, so that a later run removes that and nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path};

use anyhow::{Result, ensure};

use crate::pki::key_files::CA_CERT;
use crate::pki::{Certificate, Keys};
use crate::platform::files;

const INDEX: &str = ".assets";

#[derive(Clone, PartialEq)]
pub struct File {
    pub text: String,
    pub mode: u32,
}

impl File {
    pub fn public(text: String) -> Self {
        Self { text, mode: files::PUBLIC }
    }

    pub fn secret(text: String) -> Self {
        Self { text, mode: files::SECRET }
    }
}

/// Files by their relative paths.
pub type Files = BTreeMap<String, File>;

pub struct OutputFolder<'a> {
    path: &'a Path,
    /// The files that earlier runs wrote.
    earlier: BTreeSet<String>,
}

impl<'a> OutputFolder<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        let index = files::read_if_present(&path.join(INDEX))?.unwrap_or_default();
        let is_inside = |name: &&str| Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        Ok(Self {
            path,
            earlier: String::from_utf8_lossy(&index).lines().filter(is_inside).map(str::to_owned).collect(),
        })
    }

    /// Another CA's assets are another cluster's, and may be the only copy of its keys.
    pub fn ensure_ca_is(&self, keys: &Keys) -> Result<()> {
        let present = files::read_if_present(&self.path.join(CA_CERT))?;
        if present.is_none() && !self.path.join(super::BOOTSTRAP_IGNITION).exists() {
            return Ok(());
        }
        let ours = keys.trusted()?;
        let is_ours = match present.as_deref().map(Certificate::all_in) {
            Some(Ok(theirs)) => {
                theirs.iter().any(|their_ca| ours.iter().any(|our_ca| our_ca.key_id == their_ca.key_id))
            }
            // With a CA that is missing or unreadable, nothing shows that the assets are ours.
            Some(Err(_)) | None => false,
        };
        ensure!(
            is_ours,
            "{} holds the assets of another CA; give the --state-dir that made them, or an empty --dest-dir",
            self.path.display()
        );
        Ok(())
    }

    pub fn fill(&self, ca: &str, files: &Files) -> Result<()> {
        files::write_if_changed(&self.path.join(CA_CERT), ca.as_bytes(), files::PUBLIC)?;
        // The index lists both the old files and the new until the end, so a run that is cut short forgets none.
        self.write_index(self.earlier.iter().chain(files.keys()).collect())?;
        for (name, file) in files {
            let path = self.path.join(name);
            if let Some(dir) = path.parent() {
                files::create_private_dir(dir)?;
            }
            files::write_if_changed(&path, file.text.as_bytes(), file.mode)?;
        }
        for stale in self.earlier.iter().filter(|name| !files.contains_key(*name)) {
            let path = self.path.join(stale);
            if path.is_file() {
                files::remove(&path)?;
            }
        }
        self.write_index(files.keys().collect())
    }

    fn write_index(&self, names: BTreeSet<&String>) -> Result<()> {
        let listing: String = names.into_iter().map(|name| format!("{name}\n")).collect();
        files::write_if_changed(&self.path.join(INDEX), listing.as_bytes(), files::PUBLIC)?;
        Ok(())
    }
}
