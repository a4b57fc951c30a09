//! Lists the variants and versions of Butane's config specification.

use std::fmt;
use std::ops::RangeInclusive;

use strum::{Display, EnumString};

use crate::spec::{Spec, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Variant {
    Fcos,
    Flatcar,
    OpenShift,
}

impl Variant {
    /// The major version, and the minor ones that are stable.
    fn versions(self) -> (u64, RangeInclusive<u64>) {
        match self {
            Self::Fcos => (1, 0..=7),
            Self::Flatcar => (1, 0..=1),
            Self::OpenShift => (4, 8..=22),
        }
    }

    /// Returns the variant's stable specs, oldest first.
    pub fn specs(self) -> impl DoubleEndedIterator<Item = ButaneSpec> {
        let (major, minors) = self.versions();
        minors.map(move |minor| ButaneSpec { variant: self, version: Version(major, minor) })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ButaneSpec {
    pub variant: Variant,
    pub version: Version,
}

impl ButaneSpec {
    /// The minor version of the `fcos` spec that has the same fields in common.
    fn fcos_minor(self) -> u64 {
        match (self.variant, self.version.1) {
            (Variant::Fcos, minor) => minor,
            (Variant::Flatcar, minor) => minor + 4,
            (Variant::OpenShift, ..=13) => 3,
            (Variant::OpenShift, ..=18) => 5,
            (Variant::OpenShift, _) => 6,
        }
    }

    /// The Ignition spec that this spec translates to.
    pub fn ignition(self) -> Spec {
        match self.fcos_minor() {
            0 => Spec::V3_0,
            1 => Spec::V3_1,
            2 | 3 => Spec::V3_2,
            4 => Spec::V3_3,
            5 => Spec::V3_4,
            6 => Spec::V3_5,
            _ => Spec::V3_6,
        }
    }

    /// Whether this spec has what `fcos` 1.MINOR added for CoreOS alone.
    pub fn is_coreos_since(self, minor: u64) -> bool {
        self.variant != Variant::Flatcar && self.fcos_minor() >= minor
    }

    pub fn is_fcos_since(self, minor: u64) -> bool {
        self.variant == Variant::Fcos && self.version.1 >= minor
    }

    pub fn is_openshift_in(self, minors: RangeInclusive<u64>) -> bool {
        self.variant == Variant::OpenShift && minors.contains(&self.version.1)
    }
}

impl fmt::Display for ButaneSpec {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} {}", self.variant, self.version)
    }
}
