//! Says who fetched a config or was refused one, and which such requests are repeats of one another.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// What a client proved. One that proved less can never evict the records of one that proved more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Authentication {
    /// The client showed a token that we signed.
    Token,
    /// The client was served without one.
    Anonymous,
    #[serde(rename = "stranger")]
    Failed,
}

impl Authentication {
    pub const ALL: [Self; 3] = [Self::Token, Self::Anonymous, Self::Failed];

    /// The most records that are kept.
    pub fn quota(self) -> usize {
        match self {
            Self::Token | Self::Anonymous => 20_000,
            Self::Failed => 2_000,
        }
    }

    pub(crate) fn prefix(self) -> &'static str {
        match self {
            Self::Token => "record/token/",
            Self::Anonymous => "record/anonymous/",
            Self::Failed => "record/stranger/",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FetchRecord {
    #[serde(rename = "standing")]
    pub authentication: Authentication,
    pub address: IpAddr,
    /// The times of the first and the last request are in Unix seconds.
    pub first: i64,
    pub last: i64,
    pub count: u64,
    pub outcome: String,
    pub reason: Option<String>,
    #[serde(rename = "target")]
    pub path: Option<String>,
    pub rendered: Option<String>,
    pub spec: Option<String>,
    /// The client's `User-Agent`.
    pub client: Option<String>,
    pub token_id: Option<String>,
    /// The host that the token names.
    pub host: Option<String>,
}

impl FetchRecord {
    /// Returns a key that is equal for records that fold into one.
    ///
    /// It holds nothing that a refused client can choose, so one address makes few records.
    pub fn identity(&self) -> String {
        let was_refused = self.reason.is_some();
        let path = if was_refused { "" } else { self.path.as_deref().unwrap_or_default() };
        let token = self.token_id.as_deref().unwrap_or_default();
        let rendered = self.rendered.as_deref().unwrap_or_default();
        format!("{}{} {} {path} {token} {rendered}", self.authentication.prefix(), self.address, self.outcome)
    }

    /// Folds an earlier record of the same identity into this one.
    pub fn absorb(&mut self, earlier: &Self) {
        self.first = earlier.first;
        self.count = self.count.saturating_add(earlier.count);
    }
}
