//! Keeps the last result of everything that is retried for ever, for `status` and the metrics.

use std::sync::{Arc, Mutex};

use strum::{EnumIter, IntoStaticStr};

use super::{clock, lock};

/// The `part` label of `mcs_trouble`.
#[derive(Clone, Copy, Debug, PartialEq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Part {
    Store,
    Keys,
    Clock,
    Jobs,
}

#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<Vec<Check>>>);

/// Where one job reports its results.
#[derive(Clone)]
pub struct Check {
    part: Part,
    name: &'static str,
    error: Arc<Mutex<Option<String>>>,
}

impl Health {
    pub fn check(&self, part: Part, name: &'static str) -> Check {
        lock(&self.0).push_mut(Check { part, name, error: Arc::default() }).clone()
    }

    /// Returns what is failing now, though hosts may still be served.
    pub fn errors(&self) -> Vec<(Part, String)> {
        let mut errors = Vec::new();
        for check in lock(&self.0).iter() {
            if let Some(error) = lock(&check.error).as_ref() {
                errors.push((check.part, format!("{}: {error}", check.name)));
            }
        }
        if let Some(fault) = clock::fault() {
            errors.push((Part::Clock, fault));
        }
        errors
    }
}

impl Check {
    /// Logs a failure once, and its end once.
    pub fn report<T>(&self, result: anyhow::Result<T>) -> Option<T> {
        let error = result.as_ref().err().map(|error| mcs_config::printable(&format!("{error:#}")).into_owned());
        let mut last = lock(&self.error);
        if *last != error {
            if let Some(error) = &error {
                tracing::error!("{}: {error}", self.name);
            } else {
                tracing::info!("{}: working again", self.name);
            }
            *last = error;
        }
        result.ok()
    }
}
