//! Every metric, in a registry that the instance owns. Labels come from fixed sets or from known pools.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use mcs_store::Target;
use prometheus::core::Collector;
use prometheus::process_collector::ProcessCollector;
use prometheus::{
    Gauge, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder,
};

use crate::instance::Instance;
use crate::publish::Catalog;

pub struct Metrics {
    registry: Registry,
    pub requests: IntCounterVec,
    pub request_seconds: Histogram,
    pub response_bytes: IntCounter,
    pub open_connections: IntGauge,
    pub evicted_connections: IntCounter,
    pub handshake_failures: IntCounterVec,
    pub dropped_records: IntCounter,
    rendered: IntGaugeVec,
    pool_held: IntGaugeVec,
    overlays: IntGaugeVec,
    pub render_failures: IntCounter,
    source_stale_seconds: Gauge,
    certificate_expiry: IntGaugeVec,
    store_bytes: IntGauge,
    trouble: IntGaugeVec,
    ready: IntGauge,
    leader: IntGauge,
    handoff: IntGaugeVec,
    handoff_problems: IntGaugeVec,
    scraping: Mutex<()>,
}

impl Metrics {
    pub fn new(mode: &str, payload_version: &str) -> Result<Self> {
        let registry = Registry::new();
        registry.register(Box::new(ProcessCollector::for_self()))?;
        let counter = |name, help| register(&registry, IntCounter::new(name, help));
        let gauge = |name, help| register(&registry, IntGauge::new(name, help));
        let counters = |name, help, labels| register(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let gauges = |name, help, labels| register(&registry, IntGaugeVec::new(Opts::new(name, help), labels));
        gauges(
            "mcs_build_info",
            "Always 1; the labels describe this build and mode.",
            &["version", "mode", "payload_version"],
        )?
        .with_label_values(&[env!("CARGO_PKG_VERSION"), mode, payload_version])
        .set(1);
        let latency =
            HistogramOpts::new("mcs_request_duration_seconds", "From a request's headers to its body's hand-over.")
                .buckets(vec![0.0001, 0.0005, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0]);
        let stale =
            Gauge::new("mcs_source_stale_seconds", "How long the source has been unreadable; 0 while it is followed.");
        Ok(Self {
            requests: counters(
                "mcs_requests_total",
                "Requests, other than for /healthz.",
                &["pool", "spec", "outcome"],
            )?,
            request_seconds: register(&registry, Histogram::with_opts(latency))?,
            response_bytes: counter("mcs_response_bytes_total", "Bytes of config bodies.")?,
            open_connections: gauge("mcs_open_connections", "Connections open on the config ports.")?,
            evicted_connections: counter("mcs_evicted_connections_total", "Idle connections closed to make room.")?,
            handshake_failures: counters("mcs_tls_handshake_failures_total", "Failed TLS handshakes.", &["cause"])?,
            dropped_records: counter("mcs_dropped_records_total", "Fetch records that could not be kept.")?,
            rendered: gauges(
                "mcs_rendered_config_info",
                "Always 1; the config in service.",
                &["pool", "rendered", "pinned"],
            )?,
            pool_held: gauges(
                "mcs_pool_held",
                "1 while errors keep a pool's newest inputs out of service.",
                &["pool"],
            )?,
            overlays: gauges("mcs_overlays", "Per-host overlays that are served, and that errors hold.", &["state"])?,
            render_failures: counter("mcs_render_failures_total", "Changes of the source that brought errors.")?,
            source_stale_seconds: register(&registry, stale)?,
            certificate_expiry: gauges(
                "mcs_certificate_expiry_timestamp_seconds",
                "When the serving certificate and the newest CA expire.",
                &["certificate"],
            )?,
            store_bytes: gauge("mcs_store_size_bytes", "Size of the store's files.")?,
            trouble: gauges(
                "mcs_trouble",
                "1 while the store takes no writes, keys fail to load, the clock is wrong or a job fails.",
                &["part"],
            )?,
            ready: gauge("mcs_ready", "1 while /healthz answers 200.")?,
            leader: gauge("mcs_leader", "1 on the standalone replica that renders.")?,
            handoff: gauges("mcs_handoff_phase", "Always 1; how far the hand-off has come.", &["phase"])?,
            handoff_problems: gauges("mcs_handoff_problems", "What keeps the hand-off from going on.", &["kind"])?,
            scraping: Mutex::default(),
            registry,
        })
    }

    /// Reads the gauges off the instance, so that they can never lag behind it.
    pub fn scrape(&self, instance: &Instance) -> Result<String> {
        let _turn = self.scraping.lock().unwrap_or_else(PoisonError::into_inner);
        self.observe_catalog(&instance.publisher.catalog());
        let credentials = instance.keeper.current();
        let newest_ca = credentials.keyring.trusted().unwrap_or_default().iter().map(|ca| ca.not_after).max();
        let serving = credentials.serving.real.then_some(credentials.serving.facts.not_after);
        for (certificate, expiry) in [("serving", serving), ("ca", newest_ca)] {
            expiry.inspect(|expiry| self.certificate_expiry.with_label_values(&[certificate]).set(*expiry));
        }
        for (part, troubles) in instance.troubles() {
            self.trouble.with_label_values(&[part]).set((!troubles.is_empty()).into());
        }
        self.handoff.reset();
        self.handoff_problems.reset();
        if let Some(report) = instance.handoff.report() {
            self.handoff.with_label_values(&[report.phase.as_str()]).set(1);
            for problem in &report.problems {
                self.handoff_problems.with_label_values(&[problem.kind.as_str()]).inc();
            }
        }
        self.source_stale_seconds.set(instance.publisher.stale_for().unwrap_or_default().as_secs_f64());
        self.store_bytes.set(instance.store.size_bytes().try_into()?);
        self.ready.set(instance.unable_to_serve().is_none().into());
        self.leader.set(instance.leading.load(Relaxed).into());
        Ok(TextEncoder::new().encode_to_string(&self.registry.gather())?)
    }

    fn observe_catalog(&self, catalog: &Catalog) {
        [&self.rendered, &self.pool_held].iter().for_each(|gauges| gauges.reset());
        for (pool, entry) in catalog.pools() {
            self.rendered.with_label_values(&[pool, &entry.served.name, &entry.served.pinned.to_string()]).set(1);
            self.pool_held.with_label_values(&[pool]).set(0);
        }
        for pool in catalog.held.keys().filter_map(Target::pool) {
            self.pool_held.with_label_values(&[pool]).set(1);
        }
        let (served, held) = catalog.overlay_counts();
        for (state, count) in [("served", served), ("held", held)] {
            self.overlays.with_label_values(&[state]).set(count.try_into().unwrap_or(i64::MAX));
        }
    }
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, collector: prometheus::Result<C>) -> Result<C> {
    let collector = collector?;
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}
