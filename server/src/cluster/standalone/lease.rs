//! Leader election by Lease. Expiry is judged by our own monotonic clock, as new hosts' clocks are often wrong.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};
use tokio::sync::watch::Sender;
use tokio::time::{sleep, timeout};
use tracing::info;

use crate::cluster::Replica;
use crate::cluster::kind::Kind;
use crate::cluster::objects::Objects;
use crate::names::APP;
use crate::pki::{self, Address};

const DURATION: Duration = Duration::from_secs(8);
/// A leader that could not renew for this long stands down, before anyone may take over.
const RENEW_DEADLINE: Duration = Duration::from_secs(4);
const ROUND: Duration = Duration::from_secs(1);
const CALL_DEADLINE: Duration = Duration::from_secs(2);

pub struct Candidate<'a> {
    replica: &'a Replica,
    leases: Objects,
    /// Not the host name alone: replicas may share one.
    identity: String,
}

impl<'a> Candidate<'a> {
    pub fn new(replica: &'a Replica) -> Result<Self> {
        let identity = format!("{}_{}", Address::of_this_machine().host, pki::random_id()?);
        Ok(Self { replica, leases: replica.cluster.objects(Kind::Lease), identity })
    }

    pub async fn campaign(&self, leading: &Sender<bool>) {
        let (mut last_seen, mut renewed) = ((Value::Null, Instant::now()), None);
        loop {
            let began = Instant::now();
            let held =
                timeout(CALL_DEADLINE, self.try_to_hold(&mut last_seen)).await.unwrap_or_else(|late| Err(late.into()));
            if let Some(held) = self.replica.instance.chores.report("leader election", held) {
                renewed = held.then_some(began);
            }
            let is_leader = renewed.is_some_and(|time| time.elapsed() < RENEW_DEADLINE);
            if self.replica.instance.leading.swap(is_leader, Relaxed) != is_leader {
                info!(identity = self.identity, "{}", if is_leader { "leading" } else { "no longer leading" });
                leading.send_replace(is_leader);
            }
            sleep(ROUND).await;
        }
    }

    /// `last_seen` is the Lease's spec, and since when it has been so.
    async fn try_to_hold(&self, last_seen: &mut (Value, Instant)) -> Result<bool> {
        let now = format!("{:.6}", jiff::Timestamp::now());
        let mut spec = json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": DURATION.as_secs(),
            "acquireTime": now,
            "renewTime": now,
        });
        let Some(mut lease) = self.leases.get(APP).await? else {
            let lease = json!({
                "apiVersion": "coordination.k8s.io/v1",
                "kind": "Lease",
                "metadata": {"name": APP},
                "spec": spec,
            });
            return self.leases.create(&lease).await;
        };
        if lease["spec"] != last_seen.0 {
            *last_seen = (lease["spec"].clone(), Instant::now());
        }
        match lease["spec"]["holderIdentity"].as_str().unwrap_or_default() {
            holder if holder == self.identity => spec["acquireTime"] = lease["spec"]["acquireTime"].take(),
            holder if !holder.is_empty() && last_seen.1.elapsed() < DURATION => return Ok(false),
            _ => {}
        }
        lease["spec"] = spec;
        self.leases.replace(&lease).await
    }

    /// Lets another replica lead at once.
    pub async fn resign(&self) -> Result<()> {
        if let Some(mut lease) =
            self.leases.get(APP).await?.filter(|lease| lease["spec"]["holderIdentity"] == self.identity)
        {
            lease["spec"]["holderIdentity"] = "".into();
            self.leases.replace(&lease).await?;
        }
        Ok(())
    }
}
