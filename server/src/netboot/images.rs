//! Keeps the files that BootImages name. An image goes into service once all its files are verified, and stays until its
//! successor has. A file that changes on disk takes its image out of service until it is verified or fetched again.

mod verified_file;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use mcs_config::{ARCHITECTURES, BootImages, ImageFile, ImageFiles, ImageOs};
use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::download::{Download, Failure, Progress};
use crate::platform::health::Check;
use crate::platform::{files, lock};
use crate::publish::Published;
use crate::record::TICKET_LIFE;
pub(super) use verified_file::Verdict;
pub use verified_file::VerifiedFile;

const ROUND: Duration = Duration::from_millis(200);
const DOWNLOADS_AT_ONCE: usize = 3;
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_mins(10);
const IN_SERVICE_FILE: &str = "in-service.json";

/// One architecture of one image.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Release {
    pub os: ImageOs,
    pub version: String,
    pub files: ImageFiles,
}

/// By `NAME/ARCHITECTURE`.
type Releases = BTreeMap<String, Release>;

#[derive(Serialize, Deserialize)]
pub struct ImageStatus {
    pub name: String,
    pub architecture: String,
    pub version: String,
    /// `ready`, `fetching` or `failed`.
    pub state: String,
    /// Of the files whose size is known.
    pub bytes: u64,
    pub total_bytes: u64,
    /// The version that machines get.
    pub in_service: Option<String>,
    pub error: Option<String>,
}

#[derive(Default)]
struct State {
    /// `None` until the source has been understood.
    source: Option<Arc<BootImages>>,
    wanted: Releases,
    in_service: Releases,
    /// These three are by hash.
    verified: HashMap<String, Arc<VerifiedFile>>,
    transfers: HashMap<String, Transfer>,
    /// When a machine was last sent to it.
    used_at: HashMap<String, Instant>,
}

struct Transfer {
    source: String,
    progress: Arc<Progress>,
    task: Option<AbortOnDropHandle<Result<VerifiedFile, Failure>>>,
    failure: Option<Failure>,
    retry_at: Instant,
    pause: Duration,
}

pub struct Images {
    dir: PathBuf,
    files_dir: Option<PathBuf>,
    state: Mutex<State>,
}

impl Images {
    /// Local files are looked for in `files_dir`.
    pub fn new(dir: PathBuf, files_dir: Option<PathBuf>) -> Self {
        let saved = fs::read(dir.join(IN_SERVICE_FILE)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Self { dir, files_dir, state: Mutex::new(State { in_service: saved.unwrap_or_default(), ..State::default() }) }
    }

    /// Or why a machine must wait.
    pub(super) fn release(&self, name: &str, architecture: &str) -> Result<Release, String> {
        let key = format!("{name}/{architecture}");
        let mut state = lock(&self.state);
        let hashes = state.in_service.get(&key).into_iter().flat_map(|release| release.files.all());
        for hash in Vec::from_iter(hashes.map(|file| file.hash.clone())) {
            state.withdraw_if_changed(&hash);
        }
        if let Some(release) = state.in_service.get(&key).filter(|release| state.is_whole(release)) {
            return Ok(release.clone());
        }
        let declared = state.source.as_ref().and_then(|source| source.by_name.get(name));
        let cause = match (state.wanted.get(&key), declared) {
            (Some(release), _) => match (state.failure_of(release), state.progress_of(release)) {
                (Some((_, failure)), _) => format!("{}; `images` says more", failure.summary),
                (None, (bytes, total)) => format!("the server is fetching it, {}%", bytes * 4 / total.max(1) * 25),
            },
            (None, Some(Ok(_))) => format!("it has no files for {architecture}"),
            (None, Some(Err(_))) => "it has an error; `status` shows it".to_owned(),
            (None, None) => "this server has not begun to fetch it".to_owned(),
        };
        Err(format!("the image {name} is not ready: {cause}"))
    }

    /// Fails with whether it may yet come.
    pub(super) fn file(&self, hash: &str) -> Result<Arc<VerifiedFile>, bool> {
        let mut state = lock(&self.state);
        state.withdraw_if_changed(hash);
        state
            .verified
            .get(hash)
            .cloned()
            .ok_or_else(|| state.source.is_none() || state.named().any(|file| file.hash == hash))
    }

    /// A machine fetches the last of them a while after its script.
    pub(super) fn keep_for_a_boot(&self, release: &Release) {
        lock(&self.state).used_at.extend(release.files.all().map(|file| (file.hash.clone(), Instant::now())));
    }

    pub fn statuses(&self) -> Vec<ImageStatus> {
        let state = lock(&self.state);
        let status = |(key, release): (&String, &Release)| {
            let ((name, architecture), (bytes, total_bytes)) =
                (key.split_once('/').unwrap_or_default(), state.progress_of(release));
            let error =
                state.failure_of(release).map(|(file, failure)| format!("{}: {}", file_name(file), failure.detail));
            let in_service = state.in_service.get(key).filter(|it| state.is_whole(it));
            let is_ready = in_service == Some(release);
            ImageStatus {
                name: name.to_owned(),
                architecture: architecture.to_owned(),
                version: release.version.clone(),
                state: if is_ready {
                    "ready"
                } else if error.is_some() {
                    "failed"
                } else {
                    "fetching"
                }
                .to_owned(),
                in_service: in_service.map(|it| it.version.clone()),
                bytes,
                total_bytes,
                error,
            }
        };
        state.wanted.iter().map(status).collect()
    }

    pub async fn follow(self: Arc<Self>, published: Arc<Published>, check: Check) -> Result<()> {
        let (mut saved, mut kept) = (lock(&self.state).in_service.clone(), None);
        loop {
            let (in_service, needed) = {
                let mut state = lock(&self.state);
                state.want(published.catalog().images.clone());
                for hash in Vec::from_iter(state.verified.keys().cloned()) {
                    state.withdraw_if_changed(&hash);
                }
                state.transfer(&self);
                (state.put_in_service(), state.forget_unneeded())
            };
            // The list is saved first, so that it never names a file that is gone.
            let tidied = files::create_private_dir(&self.dir).and_then(|()| {
                if in_service != saved {
                    files::write(&self.dir.join(IN_SERVICE_FILE), &serde_json::to_vec(&in_service)?, files::SECRET)?;
                    saved = in_service;
                }
                needed.iter().filter(|_| needed != kept).try_for_each(|needed| self.remove_all_but(needed))?;
                kept = needed;
                Ok(())
            });
            let failed = self
                .statuses()
                .into_iter()
                .find_map(|it| Some(anyhow!("{} for {}: {}", it.name, it.architecture, it.error?)));
            check.report(failed.map_or(tidied, Err));
            tokio::time::sleep(ROUND).await;
        }
    }

    fn remove_all_but(&self, needed: &HashSet<String>) -> Result<()> {
        for path in fs::read_dir(&self.dir)?.flatten().map(|entry| entry.path()) {
            let stem = path.file_stem().unwrap_or_default().to_string_lossy();
            if stem.starts_with("sha") && !needed.contains(&*stem) {
                files::remove(&path)?;
            }
        }
        Ok(())
    }
}

/// Without what may be a password or a signature.
fn file_name(file: &ImageFile) -> &str {
    file.source.split('?').next().unwrap_or_default().rsplit(['/', '@']).next().unwrap_or_default()
}

impl State {
    /// The next round finds it missing. It then verifies what is on the disk, and fetches the file if that is wrong.
    fn withdraw_if_changed(&mut self, hash: &str) {
        if self.verified.get(hash).is_some_and(|file| !file.is_in_place()) {
            warn!("the image file {hash} has changed on disk, and is not served until it is verified or fetched again");
            self.verified.remove(hash);
        }
    }

    fn is_whole(&self, release: &Release) -> bool {
        release.files.all().all(|file| self.verified.contains_key(&file.hash))
    }

    fn failure_of<'a>(&self, release: &'a Release) -> Option<(&'a ImageFile, &Failure)> {
        release.files.all().find_map(|file| Some((file, self.transfers.get(&file.hash)?.failure.as_ref()?)))
    }

    fn progress_of(&self, release: &Release) -> (u64, u64) {
        let of = |file: &ImageFile| match (self.verified.get(&file.hash), self.transfers.get(&file.hash)) {
            (Some(verified), _) => (verified.len, verified.len),
            (_, Some(Transfer { progress, .. })) => (progress.bytes.load(Relaxed), progress.total.load(Relaxed)),
            _ => (0, 0),
        };
        release
            .files
            .all()
            .map(of)
            .fold((0, 0), |sum, (bytes, total)| (sum.0 + bytes, sum.1.saturating_add(total.max(bytes))))
    }

    /// In the order in which they are needed. Of two with one hash, the wanted one has today's source.
    fn named(&self) -> impl Iterator<Item = &ImageFile> {
        let for_architecture = |name| self.wanted.iter().filter(move |(key, _)| key.ends_with(name)).map(|(_, it)| it);
        let releases = ARCHITECTURES.into_iter().flat_map(for_architecture).chain(self.in_service.values());
        releases.flat_map(|release| release.files.all())
    }

    fn want(&mut self, source: Option<Arc<BootImages>>) {
        let Some(source) = source.filter(|source| Some(source) != self.source.as_ref()) else { return };
        self.wanted.clear();
        for (name, spec) in source.by_name.iter().filter_map(|(name, spec)| Some((name, spec.as_ref().ok()?))) {
            for (architecture, files) in &spec.architectures {
                let release = Release { os: spec.os, version: spec.version.clone(), files: files.clone() };
                self.wanted.insert(format!("{name}/{architecture}"), release);
            }
        }
        let has_error =
            |key: &str| key.split('/').next().and_then(|name| source.by_name.get(name)).is_some_and(Result::is_err);
        self.in_service.retain(|key, _| self.wanted.contains_key(key) || has_error(key));
        self.source = Some(source);
    }

    fn transfer(&mut self, images: &Images) {
        let (mut old, mut seen) = (std::mem::take(&mut self.transfers), HashSet::new());
        let missing = Vec::from_iter(
            self.named().filter(|it| !self.verified.contains_key(&it.hash) && seen.insert(&it.hash)).cloned(),
        );
        let mut running = old.values().filter(|transfer| transfer.task.is_some()).count();
        for file in missing {
            let mut transfer =
                old.remove(&file.hash).filter(|it| it.source == file.source).unwrap_or_else(|| Transfer {
                    source: file.source.clone(),
                    progress: Arc::default(),
                    task: None,
                    failure: None,
                    retry_at: Instant::now(),
                    pause: FIRST_RETRY,
                });
            match transfer.task.take_if(|task| task.is_finished()).and_then(FutureExt::now_or_never) {
                Some(Ok(Ok(verified))) => {
                    self.verified.insert(file.hash, verified.into());
                    continue;
                }
                Some(Ok(Err(failure))) => {
                    (transfer.failure, transfer.retry_at) = (Some(failure), Instant::now() + transfer.pause);
                    // Someone may be copying a local one in.
                    transfer.pause =
                        (transfer.pause * 2).min(if file.is_local() { LONGEST_RETRY / 20 } else { LONGEST_RETRY });
                }
                _ => {}
            }
            let path = images.dir.join(&file.hash);
            if transfer.task.is_none()
                && transfer.retry_at <= Instant::now()
                && images.dir.exists()
                && (running < DOWNLOADS_AT_ONCE || path.exists())
            {
                let download = Download {
                    file: file.clone(),
                    path,
                    files_dir: images.files_dir.clone(),
                    progress: transfer.progress.clone(),
                };
                (transfer.task, running) = (Some(AbortOnDropHandle::new(tokio::spawn(download.run()))), running + 1);
            }
            self.transfers.insert(file.hash, transfer);
        }
    }

    fn put_in_service(&mut self) -> Releases {
        for (key, release) in &self.wanted {
            if self.is_whole(release) && self.in_service.get(key) != Some(release) {
                info!(version = release.version, "the image {key} is ready");
                self.in_service.insert(key.clone(), release.clone());
            }
        }
        self.in_service.clone()
    }

    /// Returns the hashes that are needed, once that is known.
    fn forget_unneeded(&mut self) -> Option<HashSet<String>> {
        self.source.as_ref()?;
        self.used_at.retain(|_, time| time.elapsed() < TICKET_LIFE.unsigned_abs());
        let needed: HashSet<_> = self.named().map(|file| &file.hash).chain(self.used_at.keys()).cloned().collect();
        self.verified.retain(|hash, _| needed.contains(hash));
        Some(needed)
    }
}
