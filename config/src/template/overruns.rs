//! Keeps a template that passes its limits from costing those limits again for each of thousands of hosts.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::budget::Cost;

/// After this many hosts the fault lies with the template, and not with a few rows.
pub const MOST_OVERRUNS: usize = 32;
/// Each further host may still spend this. It is enough for most templates, and costs no more than the rest of a render.
const LEAST_RATION: Cost = Cost { steps: 500, work_bytes: 32 << 10 };

/// What the hosts of one template have cost so far.
#[derive(Default)]
pub struct Overruns(Mutex<Tally>);

#[derive(Default)]
struct Tally {
    /// The hosts that passed a limit when they were last filled in.
    hosts: HashSet<String>,
    /// The most that any other host has needed.
    costliest_success: Cost,
}

impl Overruns {
    /// Returns what the host may spend, if that is less than the limits.
    pub fn ration(&self, host: &str) -> Option<Cost> {
        let tally = self.tally();
        // A host that has passed a limit keeps its whole budget, so that a mended row can clear its name.
        if tally.hosts.len() < MOST_OVERRUNS || tally.hosts.contains(host) {
            return None;
        }
        let needed = tally.costliest_success;
        Some(Cost {
            steps: (2 * needed.steps).clamp(LEAST_RATION.steps, Cost::LIMIT.steps),
            work_bytes: (2 * needed.work_bytes).clamp(LEAST_RATION.work_bytes, Cost::LIMIT.work_bytes),
        })
    }

    pub fn note_overrun(&self, host: &str) {
        self.tally().hosts.insert(host.to_owned());
    }

    pub fn note_success(&self, host: &str, cost: Cost) {
        let mut tally = self.tally();
        tally.hosts.remove(host);
        let costliest = &mut tally.costliest_success;
        costliest.steps = costliest.steps.max(cost.steps);
        costliest.work_bytes = costliest.work_bytes.max(cost.work_bytes);
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
