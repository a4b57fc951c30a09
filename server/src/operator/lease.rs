//! Leader election by Lease. Expiry is timed by our own monotonic clock, as new hosts' clocks are often wrong.
//!
//! It is a task of its own that touches no disk, so that nothing slow can delay a renewal.

use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use tokio::sync::watch::Sender;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::Leadership;
use crate::kubernetes::names::APP;
use crate::kubernetes::{Cluster, Objects, named};
use crate::pki::{self, Address};
use crate::platform::health::Check;

const DURATION: Duration = Duration::from_secs(8);
/// A leader that could not renew for this long steps down, before anyone may take over.
const RENEW_DEADLINE: Duration = Duration::from_secs(4);
const RENEW_EVERY: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Election {
    leases: Objects<Lease>,
    /// The host name alone would not do, as replicas may share one.
    identity: String,
    is_leader: Sender<bool>,
    last_seen: LeaseSpec,
    /// When the Lease's spec was first seen to be `last_seen`.
    unchanged_since: Instant,
    /// The Lease as our last renewal left it. Its resource version fails the next renewal if anyone else has written
    /// since.
    held: Option<Lease>,
}

impl Election {
    pub fn new(cluster: &Cluster) -> Result<Self> {
        let identity = format!("{}_{}", Address::of_this_machine().host, hex::encode(pki::random_bytes::<8>()?));
        Ok(Self {
            leases: cluster.own(),
            identity,
            is_leader: Sender::new(false),
            last_seen: LeaseSpec::default(),
            unchanged_since: Instant::now(),
            held: None,
        })
    }

    pub fn leadership(&self) -> Leadership {
        Leadership(self.is_leader.subscribe())
    }

    /// Campaigns until the stop, and then releases the Lease, so that another replica leads at once.
    pub async fn run(mut self, stop: CancellationToken, check: Check) -> Result<()> {
        stop.run_until_cancelled(self.campaign(&check)).await;
        if self.is_leader.send_replace(false) {
            let _ = timeout(CALL_TIMEOUT, self.release()).await;
        }
        Ok(())
    }

    async fn campaign(&mut self, check: &Check) {
        let mut renewed = None;
        loop {
            let began = Instant::now();
            let held = timeout(CALL_TIMEOUT, self.try_to_hold()).await.unwrap_or_else(|late| Err(late.into()));
            match check.report(held) {
                Some(true) => renewed = Some(began),
                Some(false) => renewed = None,
                // After a failed call, the last renewal counts until its deadline.
                None => {}
            }
            let is_leader = renewed.is_some_and(|time| time.elapsed() < RENEW_DEADLINE);
            if self.is_leader.send_replace(is_leader) != is_leader {
                info!(identity = self.identity, "{}", if is_leader { "leading" } else { "no longer leading" });
            }
            sleep(RENEW_EVERY).await;
        }
    }

    async fn try_to_hold(&mut self) -> Result<bool> {
        let now = Some(MicroTime(jiff::Timestamp::now()));
        let mut ours = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: DURATION.as_secs().try_into().ok(),
            acquire_time: now.clone(),
            renew_time: now,
            ..LeaseSpec::default()
        };
        if let Some(Lease { metadata, spec }) = self.held.take() {
            let spec = Some(LeaseSpec { acquire_time: spec.and_then(|spec| spec.acquire_time), ..ours.clone() });
            // If this fails for any reason, the Lease is read afresh below.
            self.held = self.leases.replaced(&Lease { metadata, spec }).await.ok().flatten();
            if self.held.is_some() {
                return Ok(true);
            }
        }
        let Some(Lease { metadata, spec }) = self.leases.get(APP).await? else {
            return self.leases.create(&Lease { metadata: named(APP), spec: Some(ours) }).await;
        };
        let present = spec.unwrap_or_default();
        if present != self.last_seen {
            self.last_seen = present.clone();
            self.unchanged_since = Instant::now();
        }
        match present.holder_identity.as_deref().unwrap_or_default() {
            holder if holder == self.identity => ours.acquire_time = present.acquire_time,
            holder if !holder.is_empty() && self.unchanged_since.elapsed() < DURATION => return Ok(false),
            _ => {}
        }
        self.held = self.leases.replaced(&Lease { metadata, spec: Some(ours) }).await?;
        Ok(self.held.is_some())
    }

    async fn release(&self) -> Result<()> {
        let mut lease = self.leases.get(APP).await?.unwrap_or_default();
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.as_ref() == Some(&self.identity) {
            spec.holder_identity = None;
            self.leases.replace(&lease).await?;
        }
        Ok(())
    }
}
