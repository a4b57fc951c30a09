//! The fleet as it is listed: a row for each host, and one host's timeline.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;

use jiff::Timestamp;
use mcs_config::Host;
use serde::{Deserialize, Serialize};

use super::state::deciding;
use super::{Arming, Event, Notes, State, Timeline, Today, What};
use crate::platform::clock;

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
    /// These three are a discovered machine's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mac: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Detail {
    #[serde(flatten)]
    pub row: Row,
    pub failed_units: Vec<String>,
    /// Whether its next boot from the network is allowed.
    pub armed: bool,
    /// Oldest first.
    pub timeline: Vec<Step>,
}

#[derive(Serialize, Deserialize)]
pub struct Step {
    pub time: String,
    pub address: Option<IpAddr>,
    pub event: String,
}

impl Row {
    /// An arming does not count for a Host that has changed since.
    pub fn of_host(name: &str, events: &[Event], arming: Option<&Arming>, host: Option<&Host>, now: Timestamp) -> Self {
        let mismatch = arming.filter(|it| it.is_open(now)).zip(host).and_then(|(it, host)| it.mismatch(host, &[]));
        let mut row = Self::of_events(name, events, arming.filter(|_| mismatch.is_none()), now);
        if let Some(mismatch) = mismatch.filter(|mismatch| row.reason.as_deref() != Some(mismatch)) {
            row.add_reason(mismatch);
        }
        row
    }

    fn of(name: &str, notes: &Notes, today: &Today, now: Timestamp) -> Self {
        let (events, expected) = (events_of(name, &notes.hosts, today), today.hosts.get(name));
        let host = expected.and_then(|expected| expected.host.as_ref());
        let arming = notes.armings.get(name).filter(|_| expected.is_some());
        let mut row = Self::of_host(name, events, arming, host.map(|host| &**host), now);
        let overlay = events.iter().rev().find_map(|event| match &event.what {
            What::FetchedOverlay { rendered, .. } => Some(rendered),
            _ => None,
        });
        if let Some(expected) = expected {
            (row.pool, row.declared, row.checks_in) =
                (Some(expected.pool.clone()), true, !expected.declared.skips_check_in);
            expected.error.iter().for_each(|error| row.add_reason(&format!("it is held: {error}")));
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
pub fn rows(notes: &Notes, today: &Today, now: Timestamp) -> Vec<Row> {
    let (timelines, mut last_served) = (&notes.hosts, HashMap::new());
    for event in timelines.values().flat_map(|timeline| &timeline.events).filter(|event| event.is_boot()) {
        let last = last_served.entry(event.address).or_insert(event.time);
        *last = event.time.max(*last);
    }
    // A machine that was refused under its address may since have booted under its name.
    let is_superseded = |timeline: &Timeline| {
        let was_served_later = |last: &Event| {
            matches!(last.what, What::Refused { .. })
                && last_served.get(&last.address).is_some_and(|time| *time > last.time)
        };
        timeline.is_a_strangers() && timeline.events.last().is_some_and(was_served_later)
    };
    let others = timelines.iter().filter(|(name, timeline)| {
        !today.hosts.contains_key(*name)
            && timeline.host.is_none()
            && !timeline.has_lapsed(now)
            && !is_superseded(timeline)
    });
    let names = today.hosts.keys().chain(others.map(|(name, _)| name));
    let mut rows = Vec::from_iter(names.map(|name| Row::of(name, notes, today, now)));
    rows.retain(|row| row.declared || row.state != State::Declared);
    if rows.iter().any(|row| row.state == State::Discovered) {
        let hosts = today.hosts.values().filter_map(|expected| expected.host.as_ref());
        let declared: HashSet<_> =
            hosts.flat_map(|host| host.identities()).map(|(_, value)| value.to_ascii_lowercase()).collect();
        rows.retain(|row| {
            ![&row.mac, &row.uuid, &row.serial]
                .into_iter()
                .flatten()
                .any(|it| declared.contains(&it.to_ascii_lowercase()))
        });
    }
    rows.sort_by(|a, b| order(a).cmp(&order(b)));
    rows
}

pub fn detail(name: &str, notes: &Notes, today: &Today, now: Timestamp) -> Option<Detail> {
    let (events, arming) = (events_of(name, &notes.hosts, today), notes.armings.get(name));
    let failed_units = match deciding(events).map(|event| &event.what) {
        Some(What::CheckedIn { failed_units, .. }) => failed_units.clone(),
        _ => Vec::new(),
    };
    let steps = events.iter().map(|event| (event.time, Some(event.address), event.describe()));
    let mut steps = Vec::from_iter(steps.chain(arming.into_iter().flat_map(|arming| arming.steps())));
    steps.sort_by_key(|(time, ..)| *time);
    let timeline =
        steps.into_iter().map(|(time, address, event)| Step { time: clock::show(time.as_second()), address, event });
    let (row, armed) = (Row::of(name, notes, today, now), arming.is_some_and(|arming| arming.is_open(now)));
    (row.declared || !events.is_empty()).then(|| Detail { row, failed_units, armed, timeline: timeline.collect() })
}
