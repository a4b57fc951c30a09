//! The operator's part, on a cluster that has none: leading, rendering, keeping the keys, and the webhook.

mod admission;
mod lease;
mod pools;
mod prune;
mod secret;
mod webhook;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::sync::watch::Sender;
use tokio::time::{sleep, timeout};

pub use webhook::Webhook;

use super::Replica;
use super::kind::Kind;
use super::replica::view::Feed;
use crate::names::{OPENSHIFT_DEPLOYMENTS, OPENSHIFT_LEASES, OPENSHIFT_NAMESPACE};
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
        let outcome =
            outcome.filter(|outcome| is_leader && outcome.current && replica.instance.publisher.stale_for().is_none());
        let mut written = Ok(());
        if let Some(outcome) = outcome {
            written = pools::reconcile(&replica.cluster, &outcome)
                .await
                .and(prune::old_renders(&replica.cluster, &outcome.view).await);
        }
        chores.report("rendering", written);
        chores.report("webhook", if is_leader { registration.repair(replica).await } else { Ok(()) });
        tokio::select! {
            _ = outcomes.changed() => {}
            _ = leadership.changed() => {}
            () = sleep(RETRY) => {}
        }
    }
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
