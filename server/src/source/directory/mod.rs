//! A directory as a source: manifests that we render, or what OpenShift's controller rendered.
//!
//! It is polled, which treats a rename, a swapped link, a network filesystem and a directory that comes back all alike.

mod files_dir;
mod locals;
mod repository;
mod scan;
mod transfers;
mod walk;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use mcs_config::{Additions, Finding, Findings, SourceFile};
use serde_json::Value;

pub use files_dir::{FilesDir, FilesDirFlag};
pub use repository::read_repository;
pub use scan::{read_snapshot, top_of_folders};

use crate::platform::files;
use crate::publish::{Contents, SourceKind, SourceSnapshot};
use scan::{Root, Scan};
use transfers::Transfers;

pub const BASE_DIR_FOLDERS: [&str; 3] = ["machine-pools", "machine-configs", "controller-config"];
const POLL: Duration = Duration::from_millis(100);
/// A large directory is polled less often, to cost at most about a tenth of a core.
const PAUSE_PER_SCAN: u32 = 10;

pub struct Directory {
    pub kind: SourceKind,
    /// Absolute, so that it names the same source from any working directory.
    pub path: PathBuf,
    /// Absolute too.
    pub files_dir: Option<PathBuf>,
    /// The same. It is no part of the source, even if it lies within.
    pub secrets_dir: Option<PathBuf>,
    pub kubeconfig: Option<PathBuf>,
    pub registry_certs: BTreeMap<String, PathBuf>,
}

pub struct DirectorySource {
    directory: Directory,
    scan: Scan,
    transfers: Transfers,
    snapshot: Option<SourceSnapshot>,
    changed_at: Instant,
    /// How long the last scan took that found no change.
    scan_time: Duration,
}

impl DirectorySource {
    pub fn new(directory: Directory) -> Self {
        let (scan, transfers, snapshot, scan_time) = Default::default();
        Self { directory, scan, transfers, snapshot, changed_at: Instant::now(), scan_time }
    }

    /// How long to sleep before the next read.
    pub fn pause(&self, settles_at: Option<Instant>) -> Duration {
        match settles_at {
            Some(time) => POLL.max(self.scan_time).min(time.saturating_duration_since(Instant::now())),
            None => POLL.max(self.scan_time * PAUSE_PER_SCAN),
        }
    }

    /// The directory as it has been since `started`, when this read began. Blocks.
    pub fn read(&mut self, started: Instant) -> SourceSnapshot {
        let scan = self.directory.scan(&self.scan);
        let changed = scan.first_difference(&self.scan).map(|path| path.to_string_lossy().into_owned());
        let (is_first, revision) = (self.snapshot.is_none(), self.snapshot.as_ref().map_or(0, |last| last.revision));
        let mut snapshot = match self.snapshot.take().filter(|_| changed.is_none()) {
            Some(last) => {
                self.scan_time = started.elapsed();
                last
            }
            None => {
                // Change times stand in for reads from before we started, so a quiet directory is served at once.
                let age = if is_first { scan.age() } else { Duration::ZERO };
                self.changed_at = Instant::now().checked_sub(age).unwrap_or(started);
                let contents = Arc::new(self.directory.contents(&scan));
                let (is_stale, last_changed) = (contents.outage.is_some(), changed.unwrap_or_default());
                let (revision, quiet_for) = (revision + 1, Duration::ZERO);
                SourceSnapshot { contents, revision, quiet_for, last_changed, is_being_written: false, is_stale }
            }
        };
        let transfer = self.transfers.observe(&scan.temporary_files, started);
        snapshot.is_being_written = transfer.is_some();
        if let Some(file) = transfer {
            (self.changed_at, snapshot.last_changed) = (started, file.to_string_lossy().into_owned());
        }
        snapshot.quiet_for = started.saturating_duration_since(self.changed_at);
        self.scan = scan;
        self.snapshot.insert(snapshot).clone()
    }
}

impl Directory {
    fn scan(&self, previous: &Scan) -> Scan {
        let paths = match self.kind {
            SourceKind::BaseDir => BASE_DIR_FOLDERS.iter().map(|folder| self.path.join(folder)).collect(),
            _ => vec![self.path.clone()],
        };
        let (files_dir, is_excluded) =
            (self.files_dir.as_deref(), &|path: &Path| self.secrets_dir.as_deref() == Some(path));
        let roots = Vec::from_iter(paths.iter().map(|path| Root { path, files_dir, is_excluded }));
        Scan::new(&roots, self.kubeconfig.iter().chain(self.registry_certs.values()), previous)
    }

    fn contents(&self, scan: &Scan) -> Contents {
        // A directory that is gone or empty has not deleted its pools.
        let outage = match std::fs::metadata(&self.path) {
            Err(error) => Some(format!("cannot read it: {error}")),
            Ok(_) => scan.files().next().is_none().then(|| "it has no .bu, .ign, .yaml or .json file".to_owned()),
        };
        let outage = outage.map(|cause| Finding::error(&self.path.to_string_lossy(), cause));
        let those = |is_wanted: fn(&SourceFile) -> bool| {
            scan.files().filter(move |(_, file)| is_wanted(file)).map(|(path, _)| path.to_string_lossy().into_owned())
        };
        let locals =
            |are_empty: bool| scan.local_files().filter(move |(_, it)| *it == are_empty).map(|(path, _)| path.clone());
        Contents {
            outage,
            empty_files: those(SourceFile::is_empty).collect(),
            idle_files: those(SourceFile::is_foreign).chain(locals(true)).collect(),
            local_files: locals(false).collect(),
            additions: self.additions(scan),
            ..scan.snapshot().into()
        }
    }

    fn additions(&self, scan: &Scan) -> Result<Additions, Finding> {
        let refuse =
            |flag: &str, path: &Path, cause: &str| Finding::error(&path.to_string_lossy(), format!("{flag}: {cause}"));
        let text = |flag: &str, path: &Path| scan.attached_text(path).map_err(|cause| refuse(flag, path, &cause));
        let mut additions = Additions::default();
        if let Some(path) = &self.kubeconfig {
            let kubeconfig = text("--bootstrap-kubeconfig", path)?;
            let documents = mcs_config::parse_documents("", kubeconfig.as_bytes()).unwrap_or_default();
            if documents.first().and_then(|document| document.pointer("/clusters/0")).is_none() {
                return Err(refuse("--bootstrap-kubeconfig", path, "it is not a kubeconfig with a cluster"));
            }
            additions.kubeconfig = Some(kubeconfig);
        }
        for (registry, path) in &self.registry_certs {
            additions.registry_certs.insert(registry.clone(), text("--bootstrap-certs", path)?);
        }
        Ok(additions)
    }

    /// The APIServer object that the installer may leave in a base directory, for its TLS profile.
    pub fn api_server(&self) -> Result<Option<Value>> {
        let path = self.path.join("api-server/api-server.yaml");
        let bytes = (self.kind == SourceKind::BaseDir).then(|| files::read_if_present(&path)).transpose()?.flatten();
        let documents = bytes.map(|bytes| mcs_config::parse_documents(&path.to_string_lossy(), &bytes));
        Ok(documents.transpose().map_err(Findings)?.into_iter().flatten().next())
    }
}
