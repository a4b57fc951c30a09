//! What a machine did at one of the server's ports.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Event {
    pub time: Timestamp,
    pub address: IpAddr,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    #[serde(flatten)]
    pub kind: EventKind,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum EventKind {
    /// An unknown machine asked to boot from the network.
    Discovered {
        mac: Option<String>,
        uuid: Option<String>,
        serial: Option<String>,
    },
    /// A Host asked to boot from the network, and was sent to its disk, told to wait, or refused its ticket.
    NotBooted {
        reason: String,
    },
    /// The machine's hardware was that Host's. Only 0.3.0 stored this as an event.
    WasUpAs {
        name: String,
    },
    Refused {
        reason: String,
        /// A stranger showed no token of ours, and so may be anyone.
        is_stranger: bool,
    },
    /// A client that calls itself `probe` was given its config.
    Probed,
    FetchedPool {
        rendered: String,
        /// This is true if the host's pointer is sure to fetch an overlay next.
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
    },
}

impl Event {
    pub fn now(address: IpAddr, pool: Option<String>, kind: EventKind) -> Self {
        Self { time: Timestamp::now(), address, pool, kind }
    }

    /// Returns whether a host got a config, or checked in.
    pub fn is_boot(&self) -> bool {
        matches!(
            self.kind,
            EventKind::FetchedPool { .. } | EventKind::FetchedOverlay { .. } | EventKind::CheckedIn { .. }
        )
    }

    /// Returns whether anyone at all can have caused the event.
    pub fn is_a_strangers(&self) -> bool {
        matches!(self.kind, EventKind::Refused { is_stranger: true, .. } | EventKind::Discovered { .. })
    }

    pub fn is_check_in(&self) -> bool {
        matches!(self.kind, EventKind::CheckedIn { .. })
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.kind == other.kind && self.address == other.address
    }

    pub fn describe(&self) -> String {
        match &self.kind {
            EventKind::Discovered { .. } => "asked to boot from the network, and is not declared".to_owned(),
            EventKind::NotBooted { reason } => format!("asked to boot from the network: {reason}"),
            EventKind::WasUpAs { name } => format!("its hardware has been up as {name}"),
            EventKind::Refused { reason, .. } => format!("refused: {reason}"),
            EventKind::Probed => "its config was fetched by a client that calls itself `probe`".to_owned(),
            EventKind::FetchedPool { rendered, .. } | EventKind::FetchedOverlay { rendered, .. } => {
                format!("fetched {rendered}")
            }
            EventKind::CheckedIn { os, version, failed_units } => match &failed_units[..] {
                [] => format!("checked in: {os} {version}, with no failed unit"),
                units => format!("checked in: {os} {version}, with the failed units {}", units.join(", ")),
            },
        }
    }
}
