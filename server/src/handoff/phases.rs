//! Decides which phase follows which, purely from what a round found and the time.

use std::time::{Duration, Instant};

use super::{HandoffProblem, HandoffReport, Phase};

/// How long after the drain another server may take to answer at the advertised address.
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(60);
/// How long the server stays healthy after that, before it drains again.
const DRAIN_BACKOFF: Duration = Duration::from_secs(300);
const PROBLEMS_KEPT: usize = 100;

/// What one round found.
pub(super) enum Round {
    NoCluster(HandoffProblem),
    /// The successors were checked, and these problems speak against them.
    Verified(Vec<HandoffProblem>),
    /// They were checked likewise, and one of them is on this host and waits for our port.
    PortAwaited(Vec<HandoffProblem>),
}

pub(super) struct Phases {
    drain: Duration,
    drain_began: Option<Instant>,
    /// When a drain last ended because no other server answered at the advertised address.
    gave_up: Option<Instant>,
}

impl Phases {
    pub fn new(drain: Duration) -> Self {
        Self { drain, drain_began: None, gave_up: None }
    }

    /// Whether [`Self::next`] would heed what answers at the advertised address.
    pub fn depends_on_address(&self, report: &HandoffReport, now: Instant) -> bool {
        let has_drained = report.phase == Phase::Draining && self.drain_began.unwrap_or(now) + self.drain <= now;
        let is_backing_off =
            report.phase != Phase::Draining && self.gave_up.is_some_and(|time| now < time + DRAIN_BACKOFF);
        report.accepted.is_none() && (has_drained || is_backing_off)
    }

    /// Returns the next phase, until the port closes. `at_address` is why no other server answers at the advertised
    /// address.
    pub fn next(
        &mut self,
        report: &HandoffReport,
        round: Round,
        at_address: Option<HandoffProblem>,
        now: Instant,
    ) -> (Phase, Vec<HandoffProblem>) {
        let is_port_awaited = matches!(round, Round::PortAwaited(_));
        let (held_in, mut problems) = match round {
            Round::NoCluster(problem) => (Phase::Waiting, vec![problem]),
            Round::Verified(problems) | Round::PortAwaited(problems) => (Phase::Verifying, problems),
        };
        problems.retain(|problem| !report.waives(problem));
        problems.truncate(PROBLEMS_KEPT);
        let at_address = if self.depends_on_address(report, now) { at_address } else { None };
        let (phase, problems) = if !problems.is_empty() {
            (held_in, problems)
        } else if is_port_awaited {
            // This address goes on serving, and a drain could leave the load balancer with no server.
            (Phase::Closing, Vec::new())
        } else if report.phase == Phase::Draining {
            self.next_in_drain(at_address, now)
        } else if let Some(problem) = at_address {
            (Phase::Verifying, vec![problem])
        } else {
            (Phase::Draining, Vec::new())
        };
        // The drain is timed from the first round in which /healthz is known to fail.
        if report.phase == Phase::Draining && phase == Phase::Draining {
            self.drain_began.get_or_insert(now);
        } else {
            self.drain_began = None;
        }
        (phase, problems)
    }

    fn next_in_drain(&mut self, at_address: Option<HandoffProblem>, now: Instant) -> (Phase, Vec<HandoffProblem>) {
        let drained_for = now.duration_since(self.drain_began.unwrap_or(now));
        let Some(overdue) = drained_for.checked_sub(self.drain) else { return (Phase::Draining, Vec::new()) };
        let Some(problem) = at_address else { return (Phase::Closing, Vec::new()) };
        if overdue < ADDRESS_TIMEOUT {
            return (Phase::Draining, vec![problem]);
        }
        // A load balancer that knows no other server sends hosts nowhere while /healthz fails.
        self.gave_up = Some(now);
        (Phase::Verifying, vec![problem])
    }
}

#[cfg(test)]
mod tests {
    use super::Phase::{Closing, Draining, Verifying, Waiting};
    use super::*;
    use crate::handoff::ProblemKind;

    #[derive(Clone, Copy, PartialEq)]
    enum Found {
        NoCluster,
        Failing,
        Differing(&'static str),
        /// The successors are good, and only this server answers at the advertised address.
        Alone,
        Good,
        /// A successor on this host waits for the port, and is good or not.
        Standby(bool),
        /// The operator runs `handoff accept` before the round, with or without `--force`.
        Accept(bool),
    }
    use Found::*;

    /// Each round is a second, what it finds, and the phase that must follow. The drain is 30 s.
    fn follow(rounds: &[(u64, Found, Phase)]) {
        let mut phases = Phases::new(Duration::from_secs(30));
        let mut report = HandoffReport::default();
        let start = Instant::now();
        let mut last = Good;
        for (second, found, expected) in rounds {
            match found {
                Accept(force) => drop(report.accept(*force)),
                found => last = *found,
            }
            let problem = |kind| HandoffProblem::new(kind, "");
            let round = match last {
                NoCluster => Round::NoCluster(problem(ProblemKind::Cluster)),
                Failing => Round::Verified(vec![problem(ProblemKind::Fetch)]),
                Differing(name) => Round::Verified(vec![HandoffProblem {
                    difference: Some(name.into()),
                    ..problem(ProblemKind::Differs)
                }]),
                Standby(is_good) => Round::PortAwaited(Vec::from_iter((!is_good).then(|| problem(ProblemKind::Fetch)))),
                _ => Round::Verified(Vec::new()),
            };
            let at_address = (last != Good).then(|| problem(ProblemKind::Address));
            (report.phase, report.problems) =
                phases.next(&report, round, at_address, start + Duration::from_secs(*second));
            assert_eq!(report.phase, *expected, "at {second} s");
        }
    }

    #[test]
    fn the_port_closes_after_a_whole_drain_with_good_successors() {
        follow(&[
            (0, NoCluster, Waiting),
            (1, Failing, Verifying),
            (2, Good, Draining),
            (3, Good, Draining),
            (32, Good, Draining),
            (33, Good, Closing),
        ]);
    }

    #[test]
    fn a_good_successor_on_this_host_gets_the_port_with_no_drain() {
        follow(&[(0, Standby(false), Verifying), (1, Standby(true), Closing)]);
        follow(&[(0, Alone, Draining), (1, Standby(true), Closing)]);
    }

    #[test]
    fn a_successor_that_fails_during_the_drain_restarts_it() {
        follow(&[
            (0, Good, Draining),
            (1, Good, Draining),
            (20, Failing, Verifying),
            (21, Good, Draining),
            (22, Good, Draining),
            (51, Good, Draining),
            (52, Good, Closing),
        ]);
    }

    #[test]
    fn with_nobody_else_at_the_address_it_turns_healthy_and_tries_again_later() {
        let gives_up = [(0, Alone, Draining), (0, Alone, Draining), (89, Alone, Draining), (90, Alone, Verifying)];
        follow(&[&gives_up[..], &[(389, Alone, Verifying), (390, Alone, Draining)]].concat());
        follow(&[&gives_up[..], &[(91, Good, Draining)]].concat());
        follow(
            &[&gives_up[..], &[(91, Accept(false), Draining), (91, Alone, Draining), (121, Alone, Closing)]].concat(),
        );
    }

    #[test]
    fn accepting_waives_the_differences_that_were_shown_and_only_force_a_failure() {
        follow(&[(0, Differing("a"), Verifying), (1, Accept(false), Draining), (2, Differing("b"), Verifying)]);
        follow(&[
            (0, Failing, Verifying),
            (1, Accept(false), Verifying),
            (2, Accept(true), Draining),
            (3, NoCluster, Draining),
            (33, NoCluster, Closing),
        ]);
    }
}
