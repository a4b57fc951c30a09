//! Publishes a directory when it has settled, so that a half-made change is never served.
//!
//! It polls: that treats a rename, a swapped link, a network filesystem and a directory that comes back all alike.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use mcs_config::{Finding, Object, Snapshot};
use tokio_util::sync::CancellationToken;

use super::Directory;
use super::reading::Reading;
use crate::publish::Publisher;

const POLL: Duration = Duration::from_millis(100);
pub const SETTLE: Duration = Duration::from_millis(300);
pub const REMOVAL_WAIT: Duration = Duration::from_secs(5);
/// A directory that has not settled for this long is reported.
const RESTLESS: Duration = Duration::from_secs(5);
/// A large directory is polled less often, to cost at most about a tenth of a core.
const REST_PER_READ: u32 = 10;

pub struct Follower {
    directory: Directory,
    latest: Reading,
    /// How long `latest` had been unchanged at some instant.
    steady: (Instant, Duration),
    /// The last reading that the publisher was told of.
    handled: Option<Reading>,
    /// What it held then, or in the store's last publish.
    inputs: BTreeSet<String>,
    inputs_are_stored: bool,
    /// Whether `latest` is known to lack an object, and so must stand for longer.
    removes: bool,
    unsettled_since: Option<Instant>,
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
            inputs_are_stored: true,
            removes: false,
            unsettled_since: None,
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
        if let Some(changed) = reading.first_difference(&self.latest).map(Path::to_owned) {
            (self.steady, self.removes) = ((Instant::now(), Duration::ZERO), false);
            self.report_if_restless(&changed, publisher);
        }
        self.latest = reading;
        let steady = started.saturating_duration_since(self.steady.0) + self.steady.1;
        let known = self.handled.as_ref().is_some_and(|handled| handled.first_difference(&self.latest).is_none());
        let current =
            known || (steady >= if self.removes { REMOVAL_WAIT } else { SETTLE } && self.act(publisher, steady));
        if current {
            self.unsettled_since = None;
            publisher.set_current_at(started);
        }
        current
    }

    fn report_if_restless(&mut self, changed: &Path, publisher: &Publisher) {
        let since = self.unsettled_since.get_or_insert_with(Instant::now);
        if since.elapsed() >= RESTLESS {
            (*since, self.handled) = (Instant::now(), None);
            let cause = "it keeps changing, and nothing is published until the directory has been still for 300 ms";
            publisher.hold(vec![Finding::error(&changed.to_string_lossy(), cause)]);
        }
    }

    fn act(&mut self, publisher: &Publisher, steady: Duration) -> bool {
        let (outage, snapshot) = (self.directory.outage(&self.latest), self.latest.snapshot());
        publisher.set_reachable(outage.is_none());
        let mut inputs = inputs_of(&snapshot);
        let removes = self.inputs.difference(&inputs).any(|input| Path::new(input).is_relative());
        let holds: Vec<_> = outage.into_iter().chain(self.emptied(removes)).collect();
        if !holds.is_empty() {
            publisher.hold(holds);
        } else if removes && steady < REMOVAL_WAIT && !snapshot.is_incomplete() {
            self.removes = true;
            return false;
        } else {
            if snapshot.is_incomplete() {
                inputs.extend(self.inputs.iter().cloned());
            }
            self.directory.propose(&snapshot, &self.latest, inputs.clone(), publisher);
            (self.inputs, self.inputs_are_stored) = (inputs, false);
        }
        self.handled = Some(self.latest.clone());
        true
    }

    /// A redirect or an editor empties a file first, and may take any time to fill it.
    fn emptied(&self, removes: bool) -> impl Iterator<Item = Finding> {
        let cause = "it was emptied, so every pool is held; fill it again, or delete it to remove its manifests";
        // A rename changes no render, so the store may know the file by an older name.
        let any_could_be = removes && self.inputs_are_stored;
        let blank = self
            .latest
            .manifests
            .iter()
            .filter(|(_, contents)| contents.as_ref().is_ok_and(|bytes| bytes.trim_ascii().is_empty()));
        let files = blank.map(|(path, _)| path.to_string_lossy());
        files
            .filter(move |file| any_could_be || self.inputs.contains(&**file))
            .map(move |file| Finding::error(&file, cause))
    }
}

/// Each file that holds manifests, by its absolute path, and each object that goes into a render, as `KIND/NAME`.
fn inputs_of(snapshot: &Snapshot) -> BTreeSet<String> {
    let counts = |object: &&Object| match object.kind.as_str() {
        "MachineConfig" => !mcs_config::is_rendered(&object.value),
        kind => matches!(kind, "MachineConfigPool" | "ControllerConfig"),
    };
    let objects = snapshot.objects().filter(counts).map(|object| format!("{}/{}", object.kind, object.name));
    objects.chain(snapshot.objects().map(|object| object.file.to_string())).collect()
}
