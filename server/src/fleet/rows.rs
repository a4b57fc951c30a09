//! A host's state and the reason for it: a pure function of its timeline and the time.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};

use super::{Event, Timeline, Today, What};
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
    #[default]
    Declared,
    Refused,
    Overdue,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// A host that came with a pool's pointer is named by its address.
    pub name: String,
    pub pool: Option<String>,
    pub state: State,
    pub since: Option<String>,
    pub address: Option<IpAddr>,
    /// The pool's render that it booted with.
    pub rendered: Option<String>,
    /// What is wrong, and what to do.
    pub reason: Option<String>,
    /// Whether it would get another config today.
    pub outdated: bool,
    pub declared: bool,
    /// Whether it can get any further than `fetched`.
    pub checks_in: bool,
    pub os: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Detail {
    #[serde(flatten)]
    pub row: Row,
    pub failed_units: Vec<String>,
    /// Oldest first.
    pub timeline: Vec<Step>,
}

#[derive(Serialize, Deserialize)]
pub struct Step {
    pub time: String,
    pub address: IpAddr,
    pub event: String,
}

/// The one that decides the state.
fn deciding(events: &[Event]) -> Option<&Event> {
    let boot = events.iter().rfind(|event| !event.is_refusal());
    // Whoever tries an old pointer from elsewhere does not bring a running machine down.
    let is_anothers = |event: &Event| boot.is_some_and(|boot| boot.is_check_in() && boot.address != event.address);
    events.iter().rfind(|event| match event.what {
        What::FetchedPool { has_more, .. } => !has_more,
        What::Refused { .. } => !is_anothers(event),
        _ => true,
    })
}

impl Row {
    /// All that follows from the events alone.
    pub fn of_events(name: &str, events: &[Event], now: Timestamp) -> Self {
        let mut row = Self { name: name.to_owned(), ..Self::default() };
        let Some(event) = deciding(events) else { return row };
        let mut since = event.time;
        (row.state, row.reason) = match &event.what {
            What::Refused { reason, .. } => (State::Refused, Some(reason.clone())),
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

    fn of(name: &str, events: &[Event], today: &Today, now: Timestamp) -> Self {
        let (mut row, expected) = (Self::of_events(name, events, now), today.hosts.get(name));
        let overlay = events.iter().rev().find_map(|event| match &event.what {
            What::FetchedOverlay { rendered, .. } => Some(rendered),
            _ => None,
        });
        if let Some(expected) = expected {
            (row.pool, row.declared, row.checks_in) =
                (Some(expected.pool.clone()), true, !expected.declared.skips_check_in);
            let held = expected.error.as_ref().map(|error| format!("it is held: {error}"));
            row.reason =
                Some(Vec::from_iter(row.reason.into_iter().chain(held)).join("; ")).filter(|it| !it.is_empty());
        }
        let differs = |had: Option<&String>, has: Option<&String>| had.zip(has).is_some_and(|(had, has)| had != has);
        row.outdated = differs(row.rendered.as_ref(), row.pool.as_ref().and_then(|pool| today.pools.get(pool)))
            || differs(overlay, expected.and_then(|expected| expected.overlay.as_ref()));
        row
    }
}

/// None where they are of a Host that has been deleted.
fn events_of<'a>(name: &str, timelines: &'a BTreeMap<String, Timeline>, today: &Today) -> &'a [Event] {
    let uid = today.hosts.get(name).map(|expected| expected.declared.uid.as_deref().unwrap_or_default());
    let is_its_own = |timeline: &&Timeline| timeline.host.is_none() || timeline.host.as_deref() == uid;
    timelines.get(name).filter(is_its_own).map_or(&[], |timeline| &timeline.events)
}

/// So that node-2 comes before node-10.
fn order(row: &Row) -> impl Ord {
    (&row.pool, row.name.trim_end_matches(|letter: char| letter.is_ascii_digit()), row.name.len(), &row.name)
}

/// By pool, and then by name.
pub fn rows(timelines: &BTreeMap<String, Timeline>, today: &Today, now: Timestamp) -> Vec<Row> {
    let mut last_served = HashMap::new();
    for event in timelines.values().flat_map(|timeline| &timeline.events).filter(|event| !event.is_refusal()) {
        let last = last_served.entry(event.address).or_insert(event.time);
        *last = event.time.max(*last);
    }
    // A machine that was refused under its address may since have booted under its name.
    let is_superseded = |timeline: &Timeline| {
        let was_served_later = |last: &Event| last_served.get(&last.address).is_some_and(|time| *time > last.time);
        timeline.is_a_strangers() && timeline.events.last().is_some_and(was_served_later)
    };
    let others = timelines.iter().filter(|(name, timeline)| {
        !today.hosts.contains_key(*name)
            && timeline.host.is_none()
            && !timeline.has_lapsed(now)
            && !is_superseded(timeline)
    });
    let names = today.hosts.keys().chain(others.map(|(name, _)| name));
    let mut rows = Vec::from_iter(names.map(|name| Row::of(name, events_of(name, timelines, today), today, now)));
    rows.retain(|row| row.declared || row.state != State::Declared);
    rows.sort_by(|a, b| order(a).cmp(&order(b)));
    rows
}

pub fn detail(name: &str, timelines: &BTreeMap<String, Timeline>, today: &Today, now: Timestamp) -> Option<Detail> {
    let events = events_of(name, timelines, today);
    let failed_units = match deciding(events).map(|event| &event.what) {
        Some(What::CheckedIn { failed_units, .. }) => failed_units.clone(),
        _ => Vec::new(),
    };
    let step = |event: &Event| Step {
        time: clock::show(event.time.as_second()),
        address: event.address,
        event: event.describe(),
    };
    let (row, timeline) = (Row::of(name, events, today, now), events.iter().map(step).collect());
    (row.declared || !events.is_empty()).then_some(Detail { row, failed_units, timeline })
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
            assert_eq!(Row::of_events("a", &events, now).state, expected, "{events:?}");
        }
    }
}
