//! Lists the versions of Ignition's config specification.

use std::fmt;

use serde::{Serialize, Serializer};

/// A spec that can be served, oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Spec {
    V2_2,
    V3_0,
    V3_1,
    V3_2,
    V3_3,
    V3_4,
    V3_5,
    V3_6,
}

impl Spec {
    /// Every spec, oldest first.
    pub const ALL: [Self; 8] =
        [Self::V2_2, Self::V3_0, Self::V3_1, Self::V3_2, Self::V3_3, Self::V3_4, Self::V3_5, Self::V3_6];

    /// The version as a config states it, such as `3.2.0`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::V2_2 => "2.2.0",
            Self::V3_0 => "3.0.0",
            Self::V3_1 => "3.1.0",
            Self::V3_2 => "3.2.0",
            Self::V3_3 => "3.3.0",
            Self::V3_4 => "3.4.0",
            Self::V3_5 => "3.5.0",
            Self::V3_6 => "3.6.0",
        }
    }

    pub(crate) const fn version(self) -> Version {
        match self {
            Self::V2_2 => Version(2, 2),
            later => Version(3, later as u64 - Self::V3_0 as u64),
        }
    }

    pub(crate) fn of(version: Version) -> Option<Self> {
        Self::ALL.into_iter().find(|spec| spec.version() == version)
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(self.as_str())
    }
}

impl Serialize for Spec {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// A major and a minor version. Unlike a [`Spec`], it can be one that is only read, or not known at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(pub u64, pub u64);

impl Version {
    /// Reads `MAJOR.MINOR.PATCH`, and says whether that was all of it and the patch was 0.
    pub fn parse(text: &str) -> Option<(Self, bool)> {
        let numbers = text.split(['-', '+']).next()?;
        let mut parts = numbers.splitn(3, '.').map(|part| part.parse::<u64>().ok());
        let major = parts.next()??;
        let minor = parts.next()??;
        let patch = parts.next()??;
        let is_stable = patch == 0 && numbers == text.trim_end_matches(['-', '+']);
        Some((Self(major, minor), is_stable))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}.{}.0", self.0, self.1)
    }
}
