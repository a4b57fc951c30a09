//! Mistakes that Ignition's validator accepts, and that fail the boot or misfire on the host.
//!
//! One that is sure to fail on any image is an error. One that depends on what the image holds is a warning.

mod accounts;
mod contents;
mod disks;
mod homes;
mod image;
mod nested;
mod paths;
mod units;
mod wipes;

use std::collections::HashSet;

use serde_json::Value;

pub(crate) use image::Os;
pub use wipes::Wipes;

use crate::ignition::{self, Container};
use crate::schema::{At, Entry, Problems, entries, items};

/// What an overlay is merged over.
pub(crate) struct Base {
    /// The part of the pool's config that bears on the overlay.
    pub entries: Value,
    pub merges_others: bool,
}

/// A whole config, as a host applies it.
struct Host<'a> {
    config: At<'a>,
    os: Os,
    /// If not, a config that is fetched later may define whatever seems to be missing.
    is_whole: bool,
}

/// Takes a decoded config. With a base, only what involves the config's own entries is reported.
pub(crate) fn check(config: &Value, base: Option<&Base>, os: Os, problems: &mut Problems) {
    let nested = nested::read(config, problems);
    let is_whole = nested.is_whole && base.is_none_or(|base| !base.merges_others);
    if base.is_none() && nested.configs.is_empty() {
        return Host { config: At::root(config), os, is_whole }.check(problems);
    }
    let own = (!nested.replaces).then_some(config);
    let inner = nested.configs.iter().map(|inner| &inner.config);
    let merged = ignition::merge(&Vec::from_iter(base.map(|base| &base.entries).into_iter().chain(own).chain(inner)));
    let mut found = Problems::default();
    if !nested.configs.is_empty() {
        ignition::validate(&merged, crate::spec::Spec::V3_6, Container::Render, &mut found);
        found = found.only_errors();
    }
    Host { config: At::root(&merged), os, is_whole }.check(&mut found);
    if found.0.is_empty() {
        return;
    }

    let ids = |config: &Value| entries(config).iter().map(Entry::id).collect::<HashSet<_>>();
    let (own, inner) = (ids(config), Vec::from_iter(nested.configs.iter().map(|inner| (ids(&inner.config), inner))));
    for problem in found.0 {
        let involved = Vec::from_iter(problem.place.entry_id().into_iter().chain(problem.other.clone()));
        let involves = |ids: &HashSet<String>| involved.iter().any(|id| ids.contains(id));
        match inner.iter().rfind(|(ids, _)| involves(ids)) {
            Some((_, inner)) => inner.report(problem, problems),
            None if involves(&own) => problems.push(problem),
            None => {}
        }
    }
}

impl<'a> Host<'a> {
    fn check(&self, problems: &mut Problems) {
        let accounts = accounts::check(self, problems);
        paths::check(self, problems);
        homes::check(self, &accounts, problems);
        units::check(self, problems);
        contents::check(self, problems);
        disks::check(self, problems);
    }

    fn list(&self, section: &'a str, list: &'a str) -> impl Iterator<Item = At<'a>> + Clone + use<'a> {
        self.config.get(section).get(list).items()
    }
}

pub(crate) fn merges_others(config: &Value) -> bool {
    !items(&config["ignition"]["config"]["merge"]).is_empty()
}
