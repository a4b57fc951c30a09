//! `probe --host` tries the sources of a Host's config, as its live system does before it writes anything.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use mcs_config::{Needs, RemoteSource};
use reqwest::StatusCode;
use serde_json::Value;

use crate::client::{FetchFailure, FetchStep};
use crate::netboot::http_client;

const TIME_LIMIT: Duration = Duration::from_secs(5);

/// Adds a line for each source that would not stop an install. Only a 4xx would, as a host retries after anything else.
pub async fn try_sources(configs: &[Bytes], lines: &mut Vec<String>) -> Result<(), FetchFailure> {
    // Each config has been checked by now.
    let configs: Vec<Value> = configs.iter().filter_map(|config| serde_json::from_slice(config).ok()).collect();
    let sources = Needs::of_configs(&Vec::from_iter(&configs)).sources;
    let statuses = join_all(sources.iter().map(|source| status_of(&source.url))).await;
    for (RemoteSource { purpose, .. }, status) in sources.iter().zip(statuses) {
        match status {
            Ok(status) if status.is_client_error() => {
                let problem = format!("the source of {purpose} answers {status}");
                return Err(FetchFailure::new(
                    FetchStep::Config,
                    problem,
                    "correct its URL, as Ignition gives up at a 4xx",
                ));
            }
            Ok(status) if status.is_success() => lines.push(format!("ok: the source of {purpose} answers {status}")),
            Ok(status) => {
                lines
                    .push(format!("warning: the source of {purpose} answers {status}, and the host would wait for it"));
            }
            Err(_) => lines.push(format!("warning: the source of {purpose} does not answer this machine")),
        }
    }
    Ok(())
}

/// The config may bring a CA of its own, and nothing is sent or used but the status, so the certificate is not checked.
async fn status_of(url: &str) -> reqwest::Result<StatusCode> {
    let client = http_client().danger_accept_invalid_certs(true).timeout(TIME_LIMIT).build()?;
    Ok(client.get(url).send().await?.status())
}
