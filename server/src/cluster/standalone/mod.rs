//! The operator's part, on a cluster that has none: leading, rendering, keeping the keys, and the webhook.

mod admission;
mod lease;
mod pools;
mod prune;
mod secret;
mod webhook;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use tokio::sync::watch::Sender;
use tokio::time::{sleep, timeout};

pub use webhook::Webhook;

use super::Replica;
use super::keys::revoked_in;
use super::kind::Kind;
use super::replica::Outcome;
use super::replica::view::{Feed, View};
use crate::names::{OPENSHIFT_DEPLOYMENTS, OPENSHIFT_LEASES, OPENSHIFT_NAMESPACE, REVOKED_CONFIG_MAP};
use lease::Candidate;

const RETRY: Duration = Duration::from_secs(1);
const LOOK_FOR_OPERATOR: Duration = Duration::from_secs(15);

pub struct Standalone {
    pub webhook: Webhook,
    /// False with `--pki-dir`.
    pub keys_in_secret: bool,
    pub may_create_keys: bool,
    /// The names from `--advertise`, with the port that we listen on where they give none.
    pub advertise: Vec<crate::pki::Address>,
}

impl Standalone {
    /// Runs until the server stops, or fails on finding OpenShift's operator. Nothing is written before that is ruled out.
    pub async fn run(self, replica: Replica) -> Result<()> {
        let stop = &replica.instance.stop;
        let (candidate, leading) = (Candidate::new(&replica)?, Sender::new(false));
        let registration = self.webhook.serve(&replica)?;
        let work = async {
            while !rule_out_operator(&replica).await? {
                sleep(RETRY).await;
            }
            replica.watch(Feed::Webhook);
            let keys = async {
                match self.keys_in_secret {
                    true => secret::keep(&replica, self.may_create_keys, &self.advertise).await,
                    false => std::future::pending().await,
                }
            };
            tokio::select! {
                found = watch_for_operator(&replica) => found,
                () = candidate.campaign(&leading) => Ok(()),
                () = lead(&replica, &leading, &registration) => Ok(()),
                () = prune::note_fetches(&replica) => Ok(()),
                () = keys => Ok(()),
            }
        };
        let ended = stop.run_until_cancelled(work).await.unwrap_or(Ok(()));
        stop.cancel();
        if replica.instance.leading.swap(false, Relaxed) {
            let _ = timeout(2 * RETRY, candidate.resign()).await;
        }
        ended
    }
}

async fn lead(replica: &Replica, leading: &Sender<bool>, registration: &webhook::Registration) {
    let (mut outcomes, mut leadership) = (replica.outcome.subscribe(), leading.subscribe());
    loop {
        let (outcome, chores) = (outcomes.borrow_and_update().clone(), &replica.instance.chores);
        let is_leader = *leadership.borrow_and_update();
        let ripe_at = outcome.as_ref().and_then(|outcome| outcome.ripe_at).filter(|time| *time > Instant::now());
        let ripe = |outcome: &Arc<Outcome>| outcome.ripe_at.is_some_and(|time| time <= Instant::now());
        let outcome =
            outcome.filter(|outcome| is_leader && ripe(outcome) && replica.instance.publisher.stale_for().is_none());
        let mut written = Ok(());
        if let Some(outcome) = outcome {
            written = pools::reconcile(&replica.cluster, &outcome)
                .await
                .and(prune::old_renders(&replica.cluster, &outcome.view).await)
                .and(restore_revocations(replica, &outcome.view).await);
        }
        chores.report("rendering", written);
        chores.report("webhook", if is_leader { registration.repair(replica).await } else { Ok(()) });
        tokio::select! {
            _ = outcomes.changed() => {}
            _ = leadership.changed() => {}
            () = sleep(ripe_at.map_or(RETRY, |time| RETRY.min(time - Instant::now()))) => {}
        }
    }
}

/// A new replica has no memory of what a deleted ConfigMap held.
async fn restore_revocations(replica: &Replica, view: &View) -> Result<()> {
    let listed = view.get(Feed::Revoked, REVOKED_CONFIG_MAP).map(|list| revoked_in(&list.value)).unwrap_or_default();
    replica.cluster.revoke(&(&replica.instance.keeper.current().keyring.revoked() - &listed)).await
}

async fn watch_for_operator(replica: &Replica) -> Result<()> {
    loop {
        sleep(LOOK_FOR_OPERATOR).await;
        rule_out_operator(replica).await?;
    }
}

/// Returns false if the cluster cannot say.
async fn rule_out_operator(replica: &Replica) -> Result<bool> {
    let signs = OPENSHIFT_DEPLOYMENTS
        .map(|name| (Kind::Deployment, name))
        .into_iter()
        .chain(OPENSHIFT_LEASES.map(|name| (Kind::Lease, name)));
    for (kind, name) in signs {
        let found = replica.cluster.objects_in(kind, OPENSHIFT_NAMESPACE).get_metadata(name).await;
        match replica.instance.chores.report("looking for OpenShift's operator", found) {
            None => return Ok(false),
            Some(None) => {}
            Some(Some(_)) => {
                return Err(anyhow!(
                    "OpenShift's machine-config-operator is here ({kind:?} {OPENSHIFT_NAMESPACE}/{name}), and both would write \
                     the pools; run `start` without --standalone"
                ));
            }
        }
    }
    Ok(true)
}
