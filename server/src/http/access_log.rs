//! What a request leaves behind: a log line, metrics and a fetch record. None holds a query, and so none a token.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use mcs_config::{Spec, Target, printable};
use mcs_store::{Authentication, Record};
use prometheus::{Histogram, HistogramOpts, IntCounter, IntCounterVec};
use strum::IntoEnumIterator;
use tracing::{info, warn};

use super::response::Refused;
use crate::fleet::{Fleet, Recorder};
use crate::identity::Claims;
use crate::platform::metrics::Metrics;
use crate::platform::{clock, lock};
use crate::protocol::{HandshakeFault, Outcome, PROBE_AGENT, Refusal};
use crate::publish::Ready;
use crate::record::{Event, EventKind};

const MAX_AGENT_BYTES: usize = 64;
const LOG_WINDOW: Duration = Duration::from_secs(10);
/// For each outcome, so that a flood of one kind hides no other.
const LINES_PER_WINDOW: u64 = 10;

/// What has been learnt of a request so far.
pub(super) struct Exchange<'a> {
    pub peer: SocketAddr,
    pub agent: Option<&'a [u8]>,
    pub target: Option<Target>,
    /// Whether the source has the target. Only then may its name become a metric's label.
    pub is_known: bool,
    /// Of a token that we signed.
    pub claims: Option<Claims>,
    pub spec: Option<Spec>,
    /// The config, and the bytes of its body.
    pub sent: Option<(Arc<Ready>, u64)>,
    /// The host's, if that is known.
    pub pool: Option<String>,
    /// Whether what was sent has the check-in.
    pub has_check_in: bool,
    pub has_checked_in: bool,
}

impl Exchange<'_> {
    pub fn with(peer: SocketAddr) -> Self {
        let (agent, target, claims, spec, sent, pool) = Default::default();
        Self {
            peer,
            agent,
            target,
            is_known: false,
            claims,
            spec,
            sent,
            pool,
            has_check_in: false,
            has_checked_in: false,
        }
    }

    /// Anyone can send the name of `probe`, so it counts only for a token that `probe` would be given.
    pub fn is_probe(&self) -> bool {
        let is_a_pointers = |claims: &Claims| claims.arming.is_none() && !claims.is_for_check_in;
        self.agent.is_some_and(|agent| agent.starts_with(PROBE_AGENT.as_bytes()))
            && self.claims.as_ref().is_none_or(is_a_pointers)
    }

    /// What it adds to a host's timeline. A request for nothing of ours is no host's.
    fn event(&mut self, outcome: Outcome, reason: Option<&str>) -> Option<Event> {
        use HandshakeFault::{Clock, UnknownCa, WrongName};
        let claims = self.claims.as_ref();
        let reason = reason.map(|reason| printable(reason).into_owned());
        let rendered = self.sent.as_ref().map(|(ready, _)| ready.served.name.to_string());
        let what = match (outcome, &self.target, rendered) {
            // That is the server's trouble. The host tries again, and is in the state that it was.
            (Outcome::Refused(Refusal::ArmingUnknown), ..) => return None,
            (Outcome::Refused(Refusal::Overload), ..) if claims.is_some_and(|claims| claims.is_for_check_in) => {
                return None;
            }
            (Outcome::Refused(_), Some(_), _) if claims.is_some_and(|claims| claims.ticket.is_some()) => {
                EventKind::NotBooted { reason: reason? }
            }
            (Outcome::Refused(_), Some(_), _) | (Outcome::HandshakeFailed(Clock | UnknownCa | WrongName), ..) => {
                EventKind::Refused { reason: reason?, is_stranger: claims.is_none() }
            }
            (Outcome::Probe, _, Some(_)) if claims.is_some_and(|claims| !claims.is_probe) => EventKind::Probed,
            (Outcome::Served, Some(Target::Host(_)), Some(rendered)) => {
                EventKind::FetchedOverlay { rendered, has_check_in: self.has_check_in }
            }
            (Outcome::Served, _, Some(rendered)) => {
                EventKind::FetchedPool { rendered, has_more: claims.is_some_and(|claims| claims.pool.is_none()) }
            }
            _ => return None,
        };
        Some(Event::now(self.peer.ip(), self.pool.take(), what))
    }

    /// Cut short, since a client may put anything there, its token too.
    fn printable_agent(&self) -> Option<String> {
        let text = String::from_utf8_lossy(self.agent.map(|bytes| bytes.get(..MAX_AGENT_BYTES).unwrap_or(bytes))?);
        Some(printable(&text).into_owned())
    }

    fn into_record(self, outcome: Outcome, reason: Option<&str>) -> Record {
        let authentication = match (&self.claims, &self.sent) {
            (Some(_), _) if reason != Some(Refusal::Revoked.reason()) => Authentication::Token,
            (_, Some(_)) => Authentication::Anonymous,
            (_, None) => Authentication::Failed,
        };
        let (client, now) = (self.printable_agent(), clock::now());
        let (token_id, host) = self.claims.map(|claims| (claims.id, claims.host)).unzip();
        Record {
            authentication,
            address: self.peer.ip(),
            first: now,
            last: now,
            count: 1,
            outcome: outcome.name().to_owned(),
            reason: reason.map(str::to_owned),
            path: self.target.filter(|target| mcs_config::is_valid_name(target.name())).map(|target| target.path()),
            rendered: self.sent.filter(|(_, bytes)| *bytes > 0).map(|(ready, _)| ready.served.name.to_string()),
            spec: self.spec.map(|spec| spec.as_str().to_owned()),
            client,
            token_id,
            host: host.flatten(),
        }
    }
}

pub struct AccessLog {
    recorder: Arc<Recorder>,
    fleet: Arc<Fleet>,
    /// Whether the server stands in for OpenShift's.
    is_drop_in: bool,
    /// For each outcome: when its window began, and how many came in it.
    windows: Mutex<HashMap<Outcome, (Instant, u64)>>,
    requests: IntCounterVec,
    durations: Histogram,
    response_bytes: IntCounter,
    handshake_failures: IntCounterVec,
}

impl AccessLog {
    pub fn new(recorder: Arc<Recorder>, fleet: Arc<Fleet>, is_drop_in: bool, metrics: &Metrics) -> Result<Self> {
        let durations =
            HistogramOpts::new("mcs_request_duration_seconds", "From a request's headers to its body's hand-over.")
                .buckets(vec![0.0001, 0.0005, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0]);
        let handshake_failures =
            metrics.counters("mcs_tls_handshake_failures_total", "Failed TLS handshakes.", &["cause"])?;
        HandshakeFault::iter().for_each(|fault| drop(handshake_failures.with_label_values(&[<&str>::from(fault)])));
        Ok(Self {
            recorder,
            fleet,
            is_drop_in,
            windows: Mutex::default(),
            requests: metrics.counters(
                "mcs_requests_total",
                "Requests, other than for /healthz.",
                &["pool", "spec", "outcome"],
            )?,
            durations: metrics.register(Histogram::with_opts(durations))?,
            response_bytes: metrics.counter("mcs_response_bytes_total", "Bytes of config bodies.")?,
            handshake_failures,
        })
    }

    pub(super) fn observe_duration(&self, duration: Duration) {
        self.durations.observe(duration.as_secs_f64());
    }

    /// OpenShift's assisted installer searches the log for this line, to learn which hosts have asked.
    pub(super) fn as_upstream(&self, exchange: &Exchange) {
        if let Some(pool) = exchange.target.as_ref().and_then(Target::pool).filter(|_| self.is_drop_in) {
            let agent = exchange.printable_agent().unwrap_or_default();
            if agent.starts_with("Ignition") && mcs_config::is_valid_name(pool) {
                info!("Pool {pool:?} requested by address:\"{}\" User-Agent:{agent:?}", exchange.peer);
            }
        }
    }

    pub(super) fn request(&self, mut exchange: Exchange, refused: Option<&Refused>) {
        let (ready, bytes) = exchange.sent.clone().unzip();
        let outcome = match refused {
            _ if exchange.is_probe() => Outcome::Probe,
            Some(refused) => Outcome::Refused(refused.refusal),
            None if exchange.has_checked_in => Outcome::CheckedIn,
            None if bytes.is_none() => Outcome::Install,
            None if bytes == Some(0) => Outcome::Head,
            None => Outcome::Served,
        };
        let pool = exchange.target.as_ref().filter(|_| exchange.is_known).and_then(Target::pool).unwrap_or("");
        self.requests.with_label_values(&[pool, exchange.spec.map_or("", Spec::as_str), outcome.name()]).inc();
        self.response_bytes.inc_by(bytes.unwrap_or(0));
        if let Some(event) = exchange.event(outcome, refused.map(Refused::reason)) {
            self.note(exchange.claims.as_ref(), event);
        }
        let record = exchange.into_record(outcome, refused.map(Refused::reason));
        if outcome == Outcome::Install {
            info!(peer = %record.address, host = record.host, token_id = record.token_id, "answered an installer");
        }
        if refused.is_none() && ready.is_none() {
            return self.recorder.add(record);
        }
        let Some(ready) = ready else {
            return self.refusal(outcome, refused.map(|refused| refused.refusal.status().as_u16()), record);
        };
        info!(
            peer = %record.address,
            path = record.path,
            rendered = &*ready.served.name,
            spec = record.spec,
            bytes,
            client = record.client,
            token_id = record.token_id,
            host = record.host,
            "{}",
            outcome.name()
        );
        self.recorder.add(record);
        if outcome == Outcome::Served && !ready.was_fetched.load(Relaxed) && !ready.was_fetched.swap(true, Relaxed) {
            self.recorder.flush_soon();
        }
    }

    /// `claims` are those of a token that we signed.
    fn note(&self, claims: Option<&Claims>, event: Event) {
        if let Some(claims) = claims.filter(|claims| !claims.is_for_check_in && claims.ticket.is_none()) {
            self.fleet.note_use(claims, event.time.as_second());
        }
        match claims.and_then(|claims| claims.host.as_deref()) {
            Some(host) => self.fleet.note(host, event),
            None => self.fleet.note(&event.address.to_string(), event),
        }
    }

    pub(super) fn failed_handshake(&self, peer: SocketAddr, fault: HandshakeFault, reason: &str) {
        let outcome = Outcome::HandshakeFailed(fault);
        self.handshake_failures.with_label_values(&[outcome.name()]).inc();
        let mut exchange = Exchange::with(peer);
        if let Some(event) = exchange.event(outcome, Some(reason)) {
            self.note(None, event);
        }
        self.refusal(outcome, None, exchange.into_record(outcome, Some(reason)));
    }

    fn refusal(&self, outcome: Outcome, status: Option<u16>, record: Record) {
        if let Some(skipped) = self.may_log(outcome) {
            warn!(
                peer = %record.address,
                path = record.path,
                status,
                outcome = outcome.name(),
                client = record.client,
                token_id = record.token_id,
                host = record.host,
                similar_unlogged = (skipped > 0).then_some(skipped),
                "refused: {}",
                printable(record.reason.as_deref().unwrap_or_default())
            );
        }
        self.recorder.add(record);
    }

    /// If a line may be written, how many were skipped before it.
    fn may_log(&self, outcome: Outcome) -> Option<u64> {
        let mut windows = lock(&self.windows);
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
