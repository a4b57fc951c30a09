//! Publishes a directory when it has settled, so that a half-made change is never served.
//!
//! It polls: that treats a rename, a swapped link, a network filesystem and a directory that comes back all alike.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use mcs_config::Finding;
use tokio_util::sync::CancellationToken;

use super::Directory;
use super::reading::Reading;
use crate::publish::Publisher;

const POLL: Duration = Duration::from_millis(100);
pub const SETTLE: Duration = Duration::from_millis(300);
pub const REMOVAL_WAIT: Duration = Duration::from_secs(5);
/// A large directory is polled less often, to cost at most about a tenth of a core.
const REST_PER_READ: u32 = 10;

pub struct Follower {
    directory: Directory,
    latest: Reading,
    /// How long `latest` had been unchanged at some instant.
    steady: (Instant, Duration),
    /// The last reading that the publisher was told of.
    handled: Option<Reading>,
    /// The files that held manifests then, or in the store's last publish.
    inputs: BTreeSet<String>,
    read_time: Duration,
}

impl Follower {
    pub fn new(directory: Directory, publisher: &Publisher) -> Result<Self> {
        let latest = directory.read(&Reading::default());
        // Change times stand in for reads from before we started, so a quiet directory is served at once.
        let steady = (Instant::now(), latest.age());
        Ok(Self {
            directory,
            latest,
            steady,
            handled: None,
            inputs: publisher.stored_inputs()?,
            read_time: Duration::ZERO,
        })
    }

    /// Returns once the directory has been acted on, or the store can stand in while it keeps changing.
    pub fn settle(&mut self, publisher: &Publisher, stop: &CancellationToken) {
        let started = Instant::now();
        while !self.step(publisher) && !stop.is_cancelled() {
            if started.elapsed() > 3 * SETTLE && publisher.catalog().has_pools() {
                return;
            }
            std::thread::sleep(POLL / 4);
        }
    }

    pub fn follow(mut self, publisher: &Publisher, stop: &CancellationToken) {
        while !stop.is_cancelled() {
            let settling = !self.step(publisher);
            std::thread::sleep(if settling {
                POLL.max(self.read_time)
            } else {
                POLL.max(self.read_time * REST_PER_READ)
            });
        }
    }

    /// Returns whether the publisher knows of the directory as it is now.
    fn step(&mut self, publisher: &Publisher) -> bool {
        let started = Instant::now();
        let reading = self.directory.read(&self.latest);
        self.read_time = started.elapsed();
        if !reading.agrees_with(&self.latest) {
            self.steady = (Instant::now(), Duration::ZERO);
        }
        self.latest = reading;
        if self.handled.as_ref().is_some_and(|handled| handled.agrees_with(&self.latest)) {
            return true;
        }
        let steady = started.saturating_duration_since(self.steady.0) + self.steady.1;
        steady >= SETTLE && self.act(publisher, steady)
    }

    fn act(&mut self, publisher: &Publisher, steady: Duration) -> bool {
        let outage = self.directory.outage(&self.latest);
        publisher.set_reachable(outage.is_none());
        let holds: Vec<_> = outage.into_iter().chain(self.emptied()).collect();
        if !holds.is_empty() {
            publisher.hold(holds);
        } else if steady < REMOVAL_WAIT && self.file_removed() {
            return false;
        } else {
            let snapshot = self.latest.snapshot();
            let mut inputs: BTreeSet<String> = snapshot.objects().map(|object| object.file.to_string()).collect();
            if snapshot.is_incomplete() {
                inputs.extend(self.inputs.iter().cloned());
            } else if steady < REMOVAL_WAIT && self.inputs.iter().any(|file| !inputs.contains(file) && self.has(file)) {
                // A file cut short after its opening comment is a removal too.
                return false;
            }
            self.directory.propose(&snapshot, &self.latest, inputs.clone(), publisher);
            self.inputs = inputs;
        }
        self.handled = Some(self.latest.clone());
        true
    }

    fn has(&self, file: &str) -> bool {
        self.latest.manifests.contains_key(Path::new(file))
    }

    /// A redirect or an editor empties a file first, and may take any time to fill it.
    fn emptied(&self) -> impl Iterator<Item = Finding> {
        let blank = |file: &&String| matches!(self.latest.manifests.get(Path::new(file)), Some(Ok(bytes)) if bytes.trim_ascii().is_empty());
        let cause = "it was emptied, so every pool is held; fill it again, or delete it to remove its manifests";
        self.inputs.iter().filter(blank).map(move |file| Finding::error(file, cause))
    }

    /// Whether a file is gone whose contents have not turned up under another name.
    fn file_removed(&self) -> bool {
        let gone: Vec<_> = self.inputs.iter().filter(|file| !self.has(file)).collect();
        if gone.is_empty() {
            return false;
        }
        let present: HashSet<_> = self.latest.manifests.values().collect();
        let former = |file: &str| self.handled.as_ref()?.manifests.get(Path::new(file));
        gone.iter().any(|file| !former(file).is_some_and(|contents| present.contains(contents)))
    }
}
