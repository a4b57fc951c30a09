//! A host's state and the reason for it: a pure function of its timeline, its arming and the time.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};

use super::arming::MOST_ATTEMPTS;
use super::{Arming, End, Event, Row, TICKET_LIFE, What};
use crate::platform::clock;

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

/// The one that decides the state.
pub(super) fn deciding(events: &[Event]) -> Option<&Event> {
    let boot = events.iter().rfind(|event| event.is_boot());
    // Whoever tries an old pointer from elsewhere does not bring a running machine down.
    let is_anothers = |event: &Event| boot.is_some_and(|boot| boot.is_check_in() && boot.address != event.address);
    events.iter().rfind(|event| match event.what {
        What::FetchedPool { has_more, .. } => !has_more,
        What::Refused { .. } => !is_anothers(event),
        What::NotBooted { .. } | What::WasUpAs { .. } => false,
        _ => true,
    })
}

impl Row {
    /// All that follows from the events and the arming alone.
    pub(super) fn of_events(name: &str, events: &[Event], arming: Option<&Arming>, now: Timestamp) -> Self {
        let mut row = Self::of_boots(name, events, now);
        let last = deciding(events).map(|event| event.time);
        if let Some((state, since, reason)) = arming.and_then(|arming| of_arming(arming, last, now)) {
            (row.state, row.since, row.reason) = (state, Some(clock::show(since.as_second())), reason);
            row.address = arming.and_then(|arming| arming.attempts.last()).map(|attempt| attempt.from).or(row.address);
        }
        let asked = events.last().filter(|last| {
            arming.is_none_or(|arming| last.time > arming.attempts.last().map_or(arming.at, |it| it.at.max(arming.at)))
        });
        if let (State::Declared | State::Armed, Some(What::NotBooted { reason })) =
            (row.state, asked.map(|it| &it.what))
        {
            row.reason = Some(reason.clone());
        }
        let holders = arming.filter(|arming| arming.until.is_some()).into_iter().flat_map(|arming| &arming.attempts);
        if BTreeSet::from_iter(holders.filter_map(|attempt| attempt.holder)).len() > 1 {
            row.add_reason("more than one address has booted as this host; see `fleet show`");
        }
        row
    }

    pub(super) fn add_reason(&mut self, reason: &str) {
        self.reason = Some(self.reason.take().map_or(reason.to_owned(), |first| format!("{first}; {reason}")));
    }

    fn of_boots(name: &str, events: &[Event], now: Timestamp) -> Self {
        let mut row = Self { name: name.to_owned(), ..Self::default() };
        let Some(event) = deciding(events) else { return row };
        let mut since = event.time;
        (row.state, row.reason) = match &event.what {
            What::Discovered { mac, uuid, serial } => {
                [row.mac, row.uuid, row.serial] = [mac, uuid, serial].map(Clone::clone);
                (State::Discovered, Some(row_to_paste([mac, uuid, serial])))
            }
            What::Refused { reason, .. } | What::NotBooted { reason } => (State::Refused, Some(reason.clone())),
            What::WasUpAs { .. } => (State::Declared, None),
            What::FetchedOverlay { has_check_in: true, .. } if now.duration_since(since) >= OVERDUE_AFTER => {
                since = since.saturating_add(OVERDUE_AFTER).unwrap_or(since);
                let reason = "it got its config and has not checked in for 15 minutes; look at its console, and at whether it \
                              still reaches the server";
                (State::Overdue, Some(reason.to_owned()))
            }
            What::FetchedPool { .. } | What::FetchedOverlay { .. } => (State::Fetched, None),
            What::CheckedIn { os, version, failed_units, .. } => {
                row.os = Some(format!("{os} {version}").trim().to_owned());
                let reason =
                    format!("these units failed: {}; see `systemctl --failed` on the host", failed_units.join(", "));
                if failed_units.is_empty() { (State::Up, None) } else { (State::Failed, Some(reason)) }
            }
        };
        (row.since, row.address) = (Some(clock::show(since.as_second())), Some(event.address));
        row.pool = events.iter().rev().find_map(|event| event.pool.clone());
        row.rendered = events.iter().rev().find_map(|event| match &event.what {
            What::FetchedPool { rendered, .. } => Some(rendered.clone()),
            _ => None,
        });
        row
    }
}

/// `None` where the timeline has the last word. `last` is the time of that.
fn of_arming(arming: &Arming, last: Option<Timestamp>, now: Timestamp) -> Option<(State, Timestamp, Option<String>)> {
    let (attempt, count) = (arming.attempts.last(), arming.attempts_used());
    let is_under_way = attempt.is_some_and(|attempt| now.duration_since(attempt.at) < TICKET_LIFE);
    let began = attempt.map_or(arming.at, |attempt| attempt.at);
    let failed = |since| {
        let reason = format!(
            "{count} of {MOST_ATTEMPTS} boots from the network did not finish; look at its console, and run `fleet arm` again"
        );
        (State::Failed, since, Some(reason))
    };
    let (state, since, reason) = match arming.ended {
        Some((End::Booted | End::Disarmed, _)) => return None,
        Some((End::Installed, time)) => {
            let reason = "it has not started from its disk; look at its console and its boot order";
            (State::Installed, time, (now.duration_since(time) >= OVERDUE_AFTER).then(|| reason.to_owned()))
        }
        Some((End::Exhausted, time)) => failed(time),
        None if arming.until.is_none() => (State::Armed, arming.at, None),
        None if is_under_way && arming.disk.is_some() => {
            (State::Installing, began, (count > 1).then(|| format!("attempt {count} of {MOST_ATTEMPTS}")))
        }
        None if arming.is_open(now) && (count < MOST_ATTEMPTS || is_under_way) => {
            let reason = format!("attempt {count} of {MOST_ATTEMPTS} did not finish; look at its console");
            // Its next boot wipes it, whatever it has done since.
            return Some((State::Armed, arming.at, (count > 0 && !is_under_way).then_some(reason)));
        }
        None if count > 0 => failed(began),
        None => return None,
    };
    last.is_none_or(|last| last <= since).then_some((state, since, reason))
}

/// A serial that a table or a spreadsheet could take for something else is left out.
fn row_to_paste(identities: [&Option<String>; 3]) -> String {
    let is_plain = |text: &&str| {
        text.starts_with(char::is_alphanumeric)
            && text.chars().all(|it| it.is_ascii_alphanumeric() || ":-_. ".contains(it))
    };
    let cells = identities.map(|cell| cell.as_deref().filter(is_plain).unwrap_or_default()).join(",");
    format!("to declare it, add NAME,POOL,{cells},DISK to hosts.csv, under name,pool,mac,uuid,serial,disk")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_state_follows_the_last_event_that_bears_on_it() {
        let pool = |has_more| What::FetchedPool { rendered: "r".into(), has_more };
        let overlay = |has_check_in| What::FetchedOverlay { rendered: "o".into(), has_check_in };
        let refused = || What::Refused { reason: "why".into(), is_stranger: false };
        let checked_in = |units: &[&str]| What::CheckedIn {
            os: "os".into(),
            version: "1".into(),
            failed_units: units.iter().map(ToString::to_string).collect(),
            ends_token: None,
        };
        for (events, minutes_later, expected) in [
            (vec![(1, pool(true))], 0, State::Declared),
            (vec![(1, pool(true)), (1, refused())], 0, State::Refused),
            (vec![(1, pool(false))], 99, State::Fetched),
            (vec![(1, pool(true)), (1, overlay(true))], 14, State::Fetched),
            (vec![(1, pool(true)), (1, overlay(true))], 15, State::Overdue),
            (vec![(1, overlay(false))], 99, State::Fetched),
            (vec![(1, overlay(true)), (1, checked_in(&[]))], 99, State::Up),
            (vec![(1, checked_in(&["a.service"]))], 0, State::Failed),
            (vec![(1, checked_in(&[])), (2, refused())], 0, State::Up),
            (vec![(1, checked_in(&[])), (1, refused())], 0, State::Refused),
            (vec![(1, checked_in(&[])), (2, overlay(true))], 0, State::Fetched),
        ] {
            let time = Timestamp::UNIX_EPOCH;
            let event = |(last, what)| Event { time, address: [192, 0, 2, last].into(), pool: None, what };
            let events = Vec::from_iter(events.into_iter().map(event));
            let now = time + SignedDuration::from_mins(minutes_later);
            assert_eq!(Row::of_events("a", &events, None, now).state, expected, "{events:?}");
        }
    }
}
