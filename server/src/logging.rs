//! Log lines on standard error, as text or JSON.

use std::sync::{Mutex, PoisonError};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// Upstream's operator passes 0 to 2 by default, and 4 when asked to debug.
const DEBUG_VERBOSITY: u8 = 4;

pub fn start(format: LogFormat, verbosity: u8) {
    let level = if verbosity >= DEBUG_VERBOSITY { Level::DEBUG } else { Level::INFO };
    // Only our own lines: libraries log the bodies that they fail to parse, and those hold secrets.
    let registry = tracing_subscriber::registry().with(Targets::new().with_target(env!("CARGO_CRATE_NAME"), level));
    // Reporting a failed write would panic, and a full disk or a closed pipe must not stop the server.
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false).with_target(false);
    match format {
        LogFormat::Text => registry.with(lines).init(),
        LogFormat::Json => registry.with(lines.json().flatten_event(true)).init(),
    }
}

/// The outcome of something that is retried for ever, so that a failure is logged once and its end once.
#[derive(Default)]
pub struct Trouble(Mutex<Option<String>>);

impl Trouble {
    pub fn report<T>(&self, subject: &str, result: anyhow::Result<T>) -> Option<T> {
        let cause = result.as_ref().err().map(|error| mcs_config::printable(&format!("{error:#}")).into_owned());
        let mut current = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if *current != cause {
            match &cause {
                Some(cause) => tracing::error!("{subject}: {cause}"),
                None => tracing::info!("{subject}: working again"),
            }
            *current = cause;
        }
        result.ok()
    }

    pub fn current(&self) -> Option<String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
