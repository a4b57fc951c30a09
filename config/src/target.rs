//! Names what a host can ask for.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A pool's config, or one host's overlay.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Target {
    Pool(String),
    Host(String),
}

impl Target {
    pub fn name(&self) -> &str {
        match self {
            Self::Pool(name) | Self::Host(name) => name,
        }
    }

    pub fn pool(&self) -> Option<&str> {
        match self {
            Self::Pool(name) => Some(name),
            Self::Host(_) => None,
        }
    }

    /// The URL path that serves it.
    pub fn path(&self) -> String {
        match self {
            Self::Pool(name) => format!("/config/{name}"),
            Self::Host(name) => format!("/hosts/{name}"),
        }
    }

    pub fn from_path(path: &str) -> Option<Self> {
        let (folder, name) = path.strip_prefix('/')?.trim_end_matches('/').split_once('/')?;
        if name.contains('/') {
            return None;
        }
        match folder {
            "config" => Some(Self::Pool(name.to_owned())),
            "hosts" => Some(Self::Host(name.to_owned())),
            _ => None,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pool(name) => write!(f, "pool {name}"),
            Self::Host(name) => write!(f, "overlay {name}"),
        }
    }
}

impl From<Target> for String {
    fn from(target: Target) -> Self {
        target.path()
    }
}

impl TryFrom<String> for Target {
    type Error = &'static str;

    fn try_from(path: String) -> Result<Self, Self::Error> {
        Self::from_path(&path).ok_or("expected /config/POOL or /hosts/NAME")
    }
}
