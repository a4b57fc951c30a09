//! Tells whether a pool or a host exists, for the commands that make or end its tokens.

use anyhow::Result;
use mcs_config::{Declared, Target};
use serde::{Deserialize, Serialize};

use super::View;

/// Whether the source has a pool or an overlay, even if errors hold it.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Presence {
    /// An overlay may name its pool.
    Present(Option<String>),
    /// The target is a Host of that pool.
    Declared(String, Declared),
    Absent,
    HiddenByErrors,
    /// No server has run yet.
    Unknown,
}

impl Presence {
    pub fn of(view: &dyn View, target: &Target) -> Result<Self> {
        let name = target.name();
        if target.pool().is_some() {
            let exists = view.pools()?.iter().any(|pool| pool.name == name);
            return Ok(if exists { Self::Present(None) } else { Self::Absent });
        }
        let Some(host) = view.host_view(name)? else { return Ok(Self::Absent) };
        Ok(match host.declaration() {
            Some((pool, declared)) => Self::Declared(pool, declared),
            None => Self::Present(host.annotated_pool),
        })
    }

    /// Returns the pool that a Host or an overlay names.
    pub fn pool(&self) -> Option<&str> {
        match self {
            Self::Declared(pool, _) | Self::Present(Some(pool)) => Some(pool),
            _ => None,
        }
    }
}
