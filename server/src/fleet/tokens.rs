//! What is known of a token. It never holds the token.

use serde::{Deserialize, Serialize};

use crate::identity::{Claims, Issued};
use crate::platform::clock::DAY_SECS;

/// The last use is kept this exact, so that many boots are few writes.
const PRECISION_SECS: i64 = 60;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TokenNote {
    pub claims: Claims,
    /// Unix seconds.
    pub made: Option<i64>,
    pub last_used: Option<i64>,
}

impl TokenNote {
    /// Returns whether that changed it.
    pub fn merge(&mut self, other: &Self) -> bool {
        let merged = (self.made.max(other.made), self.last_used.max(other.last_used));
        let is_news = merged != (self.made, self.last_used);
        (self.made, self.last_used) = merged;
        is_news
    }

    pub fn is_outdated_by(&self, used: i64) -> bool {
        self.last_used.is_none_or(|last| used - last >= PRECISION_SECS)
    }

    pub fn has_lapsed(&self, now: i64) -> bool {
        self.claims.expires.is_some_and(|expiry| now - expiry > 7 * DAY_SECS)
    }
}

impl From<Issued> for TokenNote {
    fn from(issued: Issued) -> Self {
        Self { claims: issued.claims, made: Some(issued.made), last_used: None }
    }
}
