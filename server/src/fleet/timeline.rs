//! What one host did, in order.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

const EVENTS_KEPT: usize = 12;
/// Ignition may fetch twice in one boot.
const SAME_BOOT: SignedDuration = SignedDuration::from_mins(1);
const STILL_ASKING: SignedDuration = SignedDuration::from_hours(12);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Event {
    pub time: Timestamp,
    pub address: IpAddr,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    #[serde(flatten)]
    pub what: What,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum What {
    /// An unknown machine asked to boot from the network.
    Discovered {
        mac: Option<String>,
        uuid: Option<String>,
        serial: Option<String>,
    },
    /// A Host did, and was not booted.
    NotBooted {
        reason: String,
    },
    /// Its hardware was that Host's, and may hold what that stored.
    WasUpAs {
        name: String,
    },
    Refused {
        reason: String,
        /// Whether it showed no token of ours, and so may be anyone.
        is_stranger: bool,
    },
    FetchedPool {
        rendered: String,
        /// Whether its pointer is sure to fetch an overlay next.
        has_more: bool,
    },
    FetchedOverlay {
        rendered: String,
        has_check_in: bool,
    },
    CheckedIn {
        os: String,
        version: String,
        failed_units: Vec<String>,
        /// The id of a token that was made with `--once`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        ends_token: Option<String>,
    },
}

impl Event {
    pub fn now(address: IpAddr, pool: Option<String>, what: What) -> Self {
        Self { time: Timestamp::now(), address, pool, what }
    }

    /// Whether a host got a config, or checked in.
    pub fn is_boot(&self) -> bool {
        matches!(self.what, What::FetchedPool { .. } | What::FetchedOverlay { .. } | What::CheckedIn { .. })
    }

    /// Whether the machine may since hold something.
    pub fn shows_use(&self) -> bool {
        self.is_boot() || matches!(self.what, What::WasUpAs { .. })
    }

    /// Whether anyone at all can have caused it.
    pub fn is_a_strangers(&self) -> bool {
        matches!(self.what, What::Refused { is_stranger: true, .. } | What::Discovered { .. })
    }

    pub fn is_check_in(&self) -> bool {
        matches!(self.what, What::CheckedIn { .. })
    }

    pub fn describe(&self) -> String {
        match &self.what {
            What::Discovered { .. } => "asked to boot from the network, and is not declared".to_owned(),
            What::NotBooted { reason } => format!("asked to boot from the network: {reason}"),
            What::WasUpAs { name } => format!("its hardware has been up as {name}"),
            What::Refused { reason, .. } => format!("refused: {reason}"),
            What::FetchedPool { rendered, .. } | What::FetchedOverlay { rendered, .. } => format!("fetched {rendered}"),
            What::CheckedIn { os, version, failed_units, .. } => match &failed_units[..] {
                [] => format!("checked in: {os} {version}, with no failed unit"),
                units => format!("checked in: {os} {version}, with the failed units {}", units.join(", ")),
            },
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timeline {
    /// For a declared Host: its uid, which is empty outside a cluster. A later Host of its name starts anew.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// Oldest first.
    pub events: Vec<Event>,
    /// For a declared Host that has booted: what its hardware is known by, which outlives an edit of its row.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hardware: Vec<String>,
}

impl Timeline {
    /// Returns whether it is news. A host that retries every few seconds makes one event, and so one write.
    pub fn add(&mut self, mut event: Event) -> bool {
        let is_same = |old: &Event| (&old.what, old.address) == (&event.what, event.address);
        let recent = self.events.iter().rev().take(2).take_while(|old| old.is_boot() && !old.is_check_in());
        let is_repeat = match event.what {
            What::FetchedPool { .. } | What::FetchedOverlay { .. } => {
                recent.filter(|old| event.time.duration_since(old.time) < SAME_BOOT).any(is_same)
            }
            // So that a machine which keeps asking does not lapse.
            _ => self.events.last().is_some_and(|last| {
                is_same(last) && (last.is_boot() || event.time.duration_since(last.time) < STILL_ASKING)
            }),
        };
        // A clock that is behind, or was set back, must not put it before what it follows.
        if let Some(last) = self.events.last().filter(|last| last.time >= event.time) {
            event.time = last.time.saturating_add(SignedDuration::from_millis(1)).unwrap_or(last.time);
        }
        !is_repeat && self.merge(&[event])
    }

    /// Returns whether that changed it.
    pub fn merge(&mut self, events: &[Event]) -> bool {
        let mut all = [&self.events, events].concat();
        all.sort();
        all.dedup();
        // Refusals go first, so that whoever has a dead token cannot push a boot out.
        while all.len() > EVENTS_KEPT {
            all.remove(all[..all.len() - 2].iter().position(|event| !event.shows_use()).unwrap_or(0));
        }
        all.shrink_to_fit();
        std::mem::replace(&mut self.events, all) != self.events
    }

    pub fn is_a_strangers(&self) -> bool {
        self.events.iter().all(Event::is_a_strangers)
    }

    /// A Host's lasts as long as the Host.
    pub fn has_lapsed(&self, now: Timestamp) -> bool {
        let days = if self.is_a_strangers() { 1 } else { 30 };
        let is_old = |last: &Event| now.duration_since(last.time) > SignedDuration::from_hours(24 * days);
        self.host.is_none() && self.events.last().is_none_or(is_old)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(second: i64) -> Event {
        let what = What::Refused { reason: second.to_string(), is_stranger: false };
        Event { time: Timestamp::from_second(second).unwrap(), address: [127, 0, 0, 1].into(), pool: None, what }
    }

    #[test]
    fn two_timelines_merge_alike_in_either_order_and_refusals_push_no_boot_out() {
        let boot = Event { what: What::FetchedPool { rendered: "r".into(), has_more: false }, ..refusal(0) };
        let [mut a, mut b] = [1, 2]
            .map(|first| Timeline { events: (first..24).step_by(2).map(refusal).collect(), ..Timeline::default() });
        a.events[0] = boot.clone();
        let before = a.clone();
        assert!(a.merge(&b.events) && b.merge(&before.events) && !a.merge(&b.events));
        assert_eq!((&a, a.events.len(), &a.events[0]), (&b, EVENTS_KEPT, &boot));
    }
}
