//! Decides when a change is complete. One `rsync` or `kubectl apply` is many writes, and a move begins as a removal.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use mcs_config::Finding;

use super::{Action, Policy};
use crate::publish::{Contents, SourceSnapshot};

pub const SETTLE: Duration = Duration::from_millis(300);
pub const REMOVAL_WAIT: Duration = Duration::from_secs(5);
/// A cluster whose objects never stop changing is still rendered this often.
const LONGEST_CLUSTER_WAIT: Duration = Duration::from_secs(10);
/// A directory that has not settled for this long is reported.
const REPORT_AFTER: Duration = Duration::from_secs(5);

/// A change that has not settled.
#[derive(Clone)]
pub(super) struct Pending {
    since: Instant,
    /// The newest revision that was seen.
    revision: Option<u64>,
    /// How many objects that revision lacks.
    missing: usize,
    /// When an object last went missing.
    removed_at: Instant,
    is_reported: bool,
}

impl Policy {
    /// Returns when the change will have settled, or `None` if it has.
    pub(super) fn settles_at(&mut self, snapshot: &SourceSnapshot, now: Instant) -> Option<Instant> {
        let changed_at = now.checked_sub(snapshot.quiet_for).unwrap_or(now);
        let first = Pending { since: now, revision: None, missing: 0, removed_at: changed_at, is_reported: false };
        let mut pending = self.pending.take().unwrap_or(first);
        if pending.revision != Some(snapshot.revision) {
            let missing = self.awaited_removals(&snapshot.contents);
            if missing > pending.missing {
                pending.removed_at = changed_at;
            }
            pending.revision = Some(snapshot.revision);
            pending.missing = missing;
        }
        let wait = if pending.missing > 0 { REMOVAL_WAIT } else { SETTLE };
        let mut settles_at = changed_at + wait;
        if self.kind.is_cluster() {
            let latest = (pending.since + LONGEST_CLUSTER_WAIT).max(pending.removed_at + wait);
            settles_at = settles_at.min(latest);
        }
        self.pending = Some(pending);
        let may_be_partial = snapshot.is_being_written || (snapshot.is_stale && self.kind.is_cluster());
        if may_be_partial {
            settles_at = settles_at.max(now + SETTLE);
        }
        if settles_at > now { Some(settles_at) } else { None }
    }

    pub(super) fn report_endless_changes(&mut self, snapshot: &SourceSnapshot, now: Instant) -> Option<Action> {
        let pending = self.pending.as_mut().filter(|pending| !pending.is_reported)?;
        let changing_for = now.duration_since(pending.since).saturating_sub(snapshot.quiet_for);
        if changing_for < REPORT_AFTER {
            return None;
        }
        pending.is_reported = true;
        let cause = "it keeps changing, and nothing is published until the directory has been still for 300 ms";
        Some(Action::HoldAll(vec![Finding::error(&snapshot.last_changed, cause)]))
    }

    /// Counts the objects that are gone. None counts in a source that is held anyway, so that the cause is reported
    /// soon.
    fn awaited_removals(&self, contents: &Contents) -> usize {
        let inputs = self.inputs_of(contents);
        if self.check_readable(contents, &inputs).is_err() {
            return 0;
        }
        let mut missing = self.removed(&inputs).count();
        // A new replica has no store, and learns from the pools what they were last made of.
        let knows_nothing = self.inputs_are_stored && self.kind.is_cluster() && self.kind.renders_pools();
        if knows_nothing {
            let sources = contents.objects.pools().flat_map(|pool| pool.last_sources());
            missing += sources.filter(|name| !inputs.contains(&format!("MachineConfig/{name}"))).count();
        }
        missing
    }

    /// Returns the accepted objects that `inputs` lacks. A file's path is absolute, which tells it from an object.
    pub(super) fn removed<'a>(&'a self, inputs: &'a BTreeSet<String>) -> impl Iterator<Item = &'a String> {
        self.inputs.difference(inputs).filter(|input| !input.starts_with('/'))
    }

    pub fn missing_count(&self) -> usize {
        self.pending.as_ref().map_or(0, |pending| pending.missing)
    }

    /// Lists each object that goes into a render, as `KIND/NAME`, and each file that holds manifests or contents.
    pub(super) fn inputs_of(&self, contents: &Contents) -> BTreeSet<String> {
        let snapshot = &contents.objects;
        let objects = snapshot
            .objects()
            .filter(|object| object.is_input())
            .map(|object| format!("{}/{}", object.kind, object.name));
        let hosts = snapshot.hosts().map(|host| format!("Host/{}", host.name));
        let manifest_files: BTreeSet<&str> = if self.kind.is_cluster() {
            BTreeSet::new()
        } else {
            let of_objects = snapshot.objects().map(|object| &*object.file);
            let of_hosts = snapshot.unordered_hosts().iter().map(|host| &*host.file);
            of_objects.chain(of_hosts).collect()
        };
        let manifest_files = manifest_files.into_iter().map(str::to_owned);
        objects.chain(hosts).chain(manifest_files).chain(contents.local_files.iter().cloned()).collect()
    }

    /// Fails on what could concern any pool.
    pub(super) fn check_readable(&self, contents: &Contents, inputs: &BTreeSet<String>) -> Result<(), Vec<Finding>> {
        // A redirect or an editor empties a file first, and may take any time to fill it. One that was also renamed
        // while no server ran is not known by its name.
        let any_may_be_emptied = self.inputs_are_stored && self.removed(inputs).next().is_some();
        let emptied = contents.empty_files.iter().filter(|file| any_may_be_emptied || self.inputs.contains(*file));
        let turned_idle = contents.idle_files.iter().filter(|file| self.inputs.contains(*file));
        let cause =
            "it was emptied or cut short, so every pool is held; fill it again, or delete it to remove what it held";
        let file_errors = emptied.chain(turned_idle).map(|file| Finding::error(file, cause));
        let errors = Vec::from_iter(contents.outage.iter().cloned().chain(file_errors));
        if !errors.is_empty() {
            return Err(errors);
        }
        if contents.objects.is_incomplete() {
            return Err(contents.objects.findings());
        }
        Ok(())
    }
}
