//! Remembers that a machine has been up when its row is renamed or deleted, so that arming it still asks first.
//!
//! Hardware that no Host has is a timeline of its own, which is not listed, and lapses as others do.

use jiff::Timestamp;
use mcs_config::Host;

use super::{Event, Notes, Timeline, What};

pub(super) fn keys_of(host: &Host) -> Vec<String> {
    host.identities().map(|(noun, value)| format!("{noun} {}", value.to_ascii_lowercase())).collect()
}

impl Timeline {
    /// `host` is its Host as that is now. Returns a timeline for each piece of hardware that it no longer has.
    pub(super) fn follow_hardware(&mut self, name: &str, host: Option<&Host>, now: Timestamp) -> Vec<(String, Self)> {
        let Some(used) = self.events.iter().rfind(|event| event.shows_use()) else { return Vec::new() };
        let event = Event { time: now, pool: None, what: What::WasUpAs { name: name.to_owned() }, ..*used };
        let old = std::mem::replace(&mut self.hardware, host.map(keys_of).unwrap_or_default());
        let given_up = old.into_iter().filter(|key| !self.hardware.contains(key));
        given_up.map(|key| (key, Self { events: vec![event.clone()], ..Self::default() })).collect()
    }
}

impl Notes {
    /// What shows that its hardware has been up as another Host.
    pub fn earlier_use(&self, host: &Host) -> Option<&Event> {
        let own = self.hosts.get(&host.name).into_iter();
        let timelines = own.chain(keys_of(host).into_iter().filter_map(|key| self.hosts.get(&key)));
        timelines.flat_map(|timeline| &timeline.events).find(|event| matches!(event.what, What::WasUpAs { .. }))
    }
}
