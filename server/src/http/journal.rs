//! What a visit leaves behind: a log line, metrics and a fetch record. None holds a query, and so none a token.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use mcs_config::Spec;
use mcs_store::{Record, Standing, Target};
use tracing::{info, warn};

use super::handshake::Failure;
use super::refusal::Refusal;
use crate::clock;
use crate::instance::Instance;
use crate::pki::Claims;
use crate::publish::Entry;

/// The outcome of a request that got its config.
pub const SERVED: &str = "served";
const MAX_CLIENT_BYTES: usize = 64;
const LOG_WINDOW: Duration = Duration::from_secs(10);
/// For each outcome, so that a flood of one kind hides no other.
const LINES_PER_WINDOW: u64 = 10;

pub(super) struct Visit<'a> {
    pub peer: IpAddr,
    pub client: Option<&'a [u8]>,
    pub target: Option<Target>,
    pub claims: Option<Claims>,
    pub spec: Option<Spec>,
    /// The config, and the bytes of its body.
    pub sent: Option<(Arc<Entry>, u64)>,
}

impl From<IpAddr> for Visit<'_> {
    fn from(peer: IpAddr) -> Self {
        Self { peer, client: None, target: None, claims: None, spec: None, sent: None }
    }
}

impl Visit<'_> {
    fn into_record(self, outcome: &str, reason: Option<&str>) -> Record {
        let standing = match (&self.claims, &self.sent) {
            (Some(_), _) if outcome != Refusal::Revoked.parts().1 => Standing::Token,
            (_, Some(_)) => Standing::Anonymous,
            (_, None) => Standing::Stranger,
        };
        // Cut short, since a client may put anything there, its token too.
        let client = self.client.map(|bytes| String::from_utf8_lossy(bytes.get(..MAX_CLIENT_BYTES).unwrap_or(bytes)));
        let (token_id, host) = self.claims.map(|claims| (claims.id, claims.host)).unzip();
        let now = clock::now();
        Record {
            standing,
            address: self.peer,
            first: now,
            last: now,
            count: 1,
            outcome: outcome.to_owned(),
            reason: reason.map(str::to_owned),
            target: self.target.filter(|target| mcs_config::is_valid_name(target.name())),
            rendered: self.sent.filter(|(_, bytes)| *bytes > 0).map(|(entry, _)| entry.served.name.clone()),
            spec: self.spec.map(|spec| spec.as_str().to_owned()),
            client: client.map(|text| mcs_config::printable(&text).into_owned()),
            token_id,
            host: host.flatten(),
        }
    }
}

#[derive(Default)]
pub struct Journal {
    /// For each outcome: when its window began, and how many came in it.
    windows: Mutex<HashMap<&'static str, (Instant, u64)>>,
}

impl Journal {
    pub(super) fn served(&self, instance: &Instance, visit: Visit) {
        let Some((entry, bytes)) = visit.sent.clone() else { return };
        let (pool, spec) = (visit.target.as_ref().and_then(Target::pool), visit.spec.map_or("", Spec::as_str));
        // A HEAD gave no host a config, so it must not read as one that booted.
        let outcome = if bytes > 0 { SERVED } else { "head" };
        instance.metrics.requests.with_label_values(&[pool.unwrap_or(""), spec, outcome]).inc();
        instance.metrics.response_bytes.inc_by(bytes);
        let record = visit.into_record(outcome, None);
        info!(
            peer = %record.address,
            path = record.target.as_ref().map(Target::path),
            rendered = entry.served.name,
            spec,
            bytes,
            client = record.client,
            token_id = record.token_id,
            host = record.host,
            "{outcome}"
        );
        instance.recorder.add(record);
        if bytes > 0 && !entry.fetched.load(Relaxed) && !entry.fetched.swap(true, Relaxed) {
            instance.recorder.urgent.notify_one();
        }
    }

    pub(super) fn refused(&self, instance: &Instance, visit: Visit, refusal: &Refusal) {
        let ((status, outcome, reason), catalog) = (refusal.parts(), instance.publisher.catalog());
        let known = visit
            .target
            .as_ref()
            .filter(|target| catalog.entries.contains_key(target) || catalog.held.contains_key(target));
        let labels = [known.and_then(Target::pool).unwrap_or(""), visit.spec.map_or("", Spec::as_str), outcome];
        instance.metrics.requests.with_label_values(&labels).inc();
        self.note(instance, outcome, Some(status), visit.into_record(outcome, Some(reason)));
    }

    pub(super) fn failed_handshake(&self, instance: &Instance, peer: IpAddr, failure: Failure) {
        instance.metrics.handshake_failures.with_label_values(&[failure.cause]).inc();
        self.note(instance, failure.cause, None, Visit::from(peer).into_record(failure.cause, Some(&failure.reason)));
    }

    fn note(&self, instance: &Instance, outcome: &'static str, status: Option<u16>, record: Record) {
        if let Some(skipped) = self.may_log(outcome) {
            warn!(
                peer = %record.address,
                path = record.target.as_ref().map(Target::path),
                status,
                outcome,
                client = record.client,
                token_id = record.token_id,
                host = record.host,
                similar_unlogged = (skipped > 0).then_some(skipped),
                "refused: {}",
                record.reason.as_deref().unwrap_or_default()
            );
        }
        instance.recorder.add(record);
    }

    /// If a line may be written, how many were skipped before it.
    fn may_log(&self, outcome: &'static str) -> Option<u64> {
        let mut windows = self.windows.lock().unwrap_or_else(PoisonError::into_inner);
        let (began, count) = windows.entry(outcome).or_insert_with(|| (Instant::now(), 0));
        let mut skipped = 0;
        if began.elapsed() >= LOG_WINDOW {
            skipped = count.saturating_sub(LINES_PER_WINDOW);
            (*began, *count) = (Instant::now(), 0);
        }
        *count += 1;
        (*count <= LINES_PER_WINDOW).then_some(skipped)
    }
}
