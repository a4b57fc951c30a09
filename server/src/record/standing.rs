//! A host's state and the reason for it, as `fleet` shows them.

use std::collections::BTreeSet;
use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};

use super::arming::MOST_ATTEMPTS;
use super::{Arming, End, Event, EventKind, InstallProgress, Record, TICKET_LIFE};

const OVERDUE_AFTER: SignedDuration = SignedDuration::from_mins(15);

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumIter,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Up,
    Fetched,
    Installed,
    Installing,
    Armed,
    #[default]
    Declared,
    Discovered,
    Refused,
    Overdue,
    Failed,
}

#[derive(Debug, Default)]
pub struct Standing {
    pub state: State,
    pub since: Option<Timestamp>,
    pub address: Option<IpAddr>,
    /// These say what is wrong, and what to do.
    pub reasons: Vec<String>,
    /// Whether its next boot from the network is allowed.
    pub is_armed: bool,
    /// Whether it was armed for a boot that has not happened, and has not been disarmed by hand.
    pub awaits_boot: bool,
    /// Whether it was disarmed by hand, and has not booted since it was armed.
    pub is_disarmed: bool,
    /// The pool's render that it booted with.
    pub rendered: Option<String>,
    pub overlay: Option<String>,
    /// The state of the host's own boot follows from this event.
    pub deciding: Option<Event>,
}

impl Standing {
    /// Finds the standing from events alone. The oldest must come first.
    pub fn of_events(events: &[Event], now: Timestamp) -> Self {
        let mut standing = Self::default();
        let Some(event) = deciding(events) else { return standing };
        standing.since = Some(event.time);
        standing.address = Some(event.address);
        standing.deciding = Some(event.clone());
        match &event.kind {
            EventKind::Discovered { .. } => standing.state = State::Discovered,
            EventKind::Refused { reason, .. } => standing.set(State::Refused, event.time, Some(reason)),
            EventKind::FetchedOverlay { has_check_in: true, .. } if now.duration_since(event.time) >= OVERDUE_AFTER => {
                let reason = "it got its config and has not checked in for 15 minutes; look at its console, and at \
                              whether it still reaches the server";
                let since = event.time.checked_add(OVERDUE_AFTER).unwrap_or(event.time);
                standing.set(State::Overdue, since, Some(reason));
            }
            EventKind::CheckedIn { failed_units, .. } if failed_units.is_empty() => standing.state = State::Up,
            EventKind::CheckedIn { failed_units, .. } => {
                let units = failed_units.join(", ");
                let reason = format!("these units failed: {units}; see `systemctl --failed` on the host");
                standing.set(State::Failed, event.time, Some(&reason));
            }
            _ => standing.state = State::Fetched,
        }
        for event in events {
            match &event.kind {
                EventKind::FetchedPool { rendered, .. } => standing.rendered = Some(rendered.clone()),
                EventKind::FetchedOverlay { rendered, .. } => standing.overlay = Some(rendered.clone()),
                _ => {}
            }
        }
        standing
    }

    fn set(&mut self, state: State, since: Timestamp, reason: Option<&str>) {
        self.state = state;
        self.since = Some(since);
        self.reasons = Vec::from_iter(reason.map(str::to_owned));
    }

    pub fn add_reason(&mut self, reason: &str) {
        if self.reasons.iter().all(|known| !known.ends_with(reason)) {
            self.reasons.push(reason.to_owned());
        }
    }

    pub fn reason(&self) -> Option<String> {
        (!self.reasons.is_empty()).then(|| self.reasons.join("; "))
    }

    /// Returns whether nothing that bears on the host's state has happened after that time.
    fn is_older_than(&self, time: Timestamp) -> bool {
        self.since.is_none_or(|since| since <= time)
    }
}

fn deciding(events: &[Event]) -> Option<&Event> {
    let last_boot = events.iter().rfind(|event| event.is_boot());
    // Whoever tries an old pointer from elsewhere does not bring a running machine down.
    let is_anothers = |event: &Event| last_boot.is_some_and(|boot| boot.is_check_in() && boot.address != event.address);
    events.iter().rfind(|event| match event.kind {
        EventKind::FetchedPool { has_more, .. } => !has_more,
        EventKind::Refused { .. } => !is_anothers(event),
        EventKind::NotBooted { .. } | EventKind::WasUpAs { .. } | EventKind::Probed => false,
        EventKind::Discovered { .. } | EventKind::FetchedOverlay { .. } | EventKind::CheckedIn { .. } => true,
    })
}

impl Record {
    /// The record must have caught up. `obstacle` is why the server would boot no machine, however it is armed.
    pub fn standing(&self, obstacle: Option<&str>, now: Timestamp) -> Standing {
        let mut standing = Standing::of_events(&self.latest, now);
        let last_event = standing.deciding.as_ref().map(|event| event.time);
        for install in &self.installs {
            match install.progress {
                InstallProgress::Finished(time) if last_event <= Some(time) => {
                    let reason = "it has not started from its disk; look at its console and its boot order";
                    let is_late = now.duration_since(time) >= OVERDUE_AFTER;
                    standing.set(State::Installed, time, is_late.then_some(reason));
                }
                InstallProgress::Finished(_) => {}
                _ if self.has_booted_since(install.began) => {}
                InstallProgress::Orphaned => {
                    let reason = "its row was removed, renamed or given other hardware during its install, which ended \
                                  its pointer; run `fleet arm` again";
                    standing.set(State::Failed, install.began, Some(reason));
                }
                _ if now.duration_since(install.began) < TICKET_LIFE => {
                    let reason = "it is no longer armed, but its installer has its config and is not stopped";
                    standing.set(State::Installing, install.began, Some(reason));
                }
                _ => {
                    let reason = "its installer did not finish; look at its console, and run `fleet arm` again";
                    standing.set(State::Failed, install.began, Some(reason));
                }
            }
        }
        if let Some(arming) = &self.arming {
            let is_unused = !self.has_booted_since(arming.at);
            match arming.ended {
                None => self.add_open_arming(arming, is_unused, obstacle, now, &mut standing),
                Some((end, time)) if is_unused => add_ended_arming(arming, end, time, now, &mut standing),
                Some(_) => {}
            }
            let holders = BTreeSet::from_iter(arming.attempts.iter().filter_map(|attempt| attempt.holder));
            if arming.until.is_some() && holders.len() > 1 {
                standing.add_reason("more than one address has booted as this host; see `fleet show`");
            }
        }
        if let Some(doubt) = self.doubt() {
            standing.add_reason(&doubt);
        }
        if let Some(last) = self.latest.last()
            && let EventKind::NotBooted { reason } = &last.kind
            && self.last_time() == Some(last.time)
            && matches!(standing.state, State::Declared | State::Armed | State::Installing)
        {
            standing.add_reason(reason);
        }
        standing
    }

    fn add_open_arming(
        &self,
        arming: &Arming,
        is_unused: bool,
        obstacle: Option<&str>,
        now: Timestamp,
        standing: &mut Standing,
    ) {
        let count = arming.attempts_used;
        let next_boot = self.next_boot(now);
        standing.is_armed = next_boot.is_ok() && obstacle.is_none();
        standing.awaits_boot = arming.until.is_some() || is_unused;
        match arming.attempt_under_way(now) {
            Some(attempt) if arming.terms.disk.is_some() => {
                let reason = format!("attempt {count} of {MOST_ATTEMPTS}");
                standing.set(State::Installing, attempt.at, (count > 1).then_some(&reason));
                standing.address = Some(attempt.from);
            }
            _ if !standing.is_armed => {}
            _ if !standing.awaits_boot => standing.add_reason("it is armed always, and runs from memory at each boot"),
            // Its next boot wipes it, whatever it has done since it was armed.
            under_way => {
                let reason = format!("attempt {count} of {MOST_ATTEMPTS} did not finish; look at its console");
                standing.set(State::Armed, arming.at, (count > 0 && under_way.is_none()).then_some(&reason));
            }
        }
        if let Some(obstacle) = obstacle {
            standing.add_reason(&format!("it is armed, but {obstacle}"));
        } else if let Err(reason) = next_boot
            && standing.state != State::Installing
        {
            standing.add_reason(&reason);
        }
    }
}

/// Adds an arming that has ended, and after which the host has not booted.
fn add_ended_arming(arming: &Arming, end: End, time: Timestamp, now: Timestamp, standing: &mut Standing) {
    let count = arming.attempts_used;
    standing.is_disarmed = end == End::Disarmed;
    if matches!(end, End::Exhausted | End::Lapsed) && count > 0 && standing.is_older_than(time) {
        let reason = format!(
            "{count} of {MOST_ATTEMPTS} boots from the network did not finish; look at its console, and run `fleet arm` again"
        );
        standing.set(State::Failed, time, Some(&reason));
        standing.address = arming.attempts.last().map(|attempt| attempt.from).or(standing.address);
    } else if let Some(explanation) = end.explain().filter(|_| standing.state != State::Installed) {
        standing.awaits_boot = true;
        standing.add_reason(&explanation);
    } else if end == End::Disarmed && arming.attempt_under_way(now).is_some_and(|attempt| attempt.holder.is_none()) {
        standing.add_reason("it was disarmed during a boot from the network, and nothing was written; reset it");
    }
}
