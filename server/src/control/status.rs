//! What `status` knows about a server, running or not.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use mcs_config::Finding;
use mcs_store::{Served, Store, Target};
use serde::{Deserialize, Serialize};

use crate::clock;
use crate::handoff::{Progress, Report};
use crate::instance::{Instance, Mode};
use crate::pki::keyring::HOST_FILES;
use crate::pki::{Facts, Home, Keyring, Rotation};
use crate::state::StateDir;

#[derive(Default, Serialize, Deserialize)]
pub struct Status {
    /// A server's mode; `stopped` where none runs, and `cluster` for what the API server says.
    pub mode: String,
    pub leader: Option<bool>,
    /// Why `/healthz` fails.
    pub unable_to_serve: Option<String>,
    pub address: Option<String>,
    pub source: String,
    pub source_stale_seconds: Option<u64>,
    pub pools: Vec<PoolStatus>,
    pub overlays: usize,
    pub findings: Vec<Finding>,
    pub certificate_names: Vec<String>,
    pub certificate_expires: Option<String>,
    pub ca_expires: Option<String>,
    pub ca_rotation: Option<String>,
    /// Whether control-plane hosts receive keys in their config.
    pub host_files: bool,
    pub revoked_tokens: usize,
    pub troubles: Vec<String>,
    pub handoff: Option<Report>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct PoolStatus {
    pub name: String,
    pub rendered: Option<String>,
    pub pinned: bool,
    /// What keeps its newest inputs out of service.
    pub errors: Vec<String>,
}

impl PoolStatus {
    fn serving(name: &str, served: Option<&Served>) -> Self {
        let (rendered, pinned) = served.map(|served| (served.name.clone(), served.pinned)).unzip();
        Self { name: name.to_owned(), rendered, pinned: pinned.unwrap_or(false), errors: Vec::new() }
    }
}

impl Status {
    pub fn of_keys(keyring: &Keyring, serving: Option<&Facts>) -> Result<Self> {
        Ok(Self {
            address: keyring.pointer_address()?.map(|address| format!("https://{address}")),
            certificate_names: serving.iter().flat_map(|facts| facts.names.iter().cloned()).collect(),
            certificate_expires: serving.map(|facts| clock::show(facts.not_after)),
            ca_expires: keyring.trusted()?.iter().map(|ca| ca.not_after).max().map(clock::show),
            ca_rotation: match keyring.rotation() {
                Rotation::Idle => None,
                Rotation::TrustingBoth => Some("trusting both CAs; next: ca rotate switch".into()),
                Rotation::Switched => Some("switched to the new CA; next: ca rotate retire".into()),
            },
            host_files: keyring.has(HOST_FILES),
            revoked_tokens: keyring.revoked().len(),
            ..Self::default()
        })
    }

    pub(super) fn of_running(instance: &Instance) -> Result<Self> {
        let (catalog, credentials) = (instance.publisher.catalog(), instance.keeper.current());
        let mut pools: BTreeMap<_, _> =
            catalog.pools().map(|(pool, entry)| (pool, PoolStatus::serving(pool, Some(&entry.served)))).collect();
        for (pool, findings) in catalog.held.iter().filter_map(|(target, findings)| Some((target.pool()?, findings))) {
            let status = pools.entry(pool).or_insert_with(|| PoolStatus::serving(pool, None));
            status.errors = findings.iter().filter(|finding| finding.is_error()).map(Finding::to_string).collect();
        }
        Ok(Self {
            mode: instance.mode.as_str().to_owned(),
            leader: (instance.mode == Mode::Standalone).then(|| instance.leading.load(Relaxed)),
            unable_to_serve: instance.unable_to_serve().map(str::to_owned),
            source: instance.publisher.source().to_owned(),
            source_stale_seconds: instance.publisher.stale_for().map(|time| time.as_secs()),
            pools: pools.into_values().collect(),
            overlays: catalog.overlay_counts().0,
            findings: catalog.findings.clone(),
            troubles: instance.troubles().into_iter().flat_map(|(_, troubles)| troubles).collect(),
            handoff: instance.handoff.report(),
            ..Self::of_keys(&credentials.keyring, credentials.serving.real.then_some(&credentials.serving.facts))?
        })
    }

    pub(super) fn of_stopped(state: &StateDir, store: &Arc<Store>) -> Result<Self> {
        let (ledger, keyring) = (store.ledger()?, Home::of(state).in_use(None)?);
        let pools =
            ledger.served.iter().filter_map(|(target, served)| Some(PoolStatus::serving(target.pool()?, Some(served))));
        Ok(Self {
            mode: "stopped".to_owned(),
            unable_to_serve: Some("no server is running; this is what the store holds".to_owned()),
            pools: pools.collect(),
            overlays: ledger.served.keys().filter(|target| matches!(target, Target::Host(_))).count(),
            source: ledger.source,
            handoff: Progress::load(store.clone())?.report(),
            ..Self::of_keys(&keyring, keyring.serving_pair().ok().map(|pair| pair.facts).as_ref())?
        })
    }
}
