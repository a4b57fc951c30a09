//! Plays the operator's part on a cluster that has none: it leads, renders, keeps the keys, admits nodes and answers
//! the webhook.

mod admission;
mod adoption;
mod lease;
mod node_requests;
mod openshift;
mod pools;
mod prune;
mod secret;
mod user_data;
mod webhook;

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::sync::watch::Receiver;

pub use admission::Reviewer;
pub use adoption::{NOT_ADOPTED, adopt_orphans, has_orphans};
pub use lease::Election;
pub use node_requests::approve_new_nodes;
pub use openshift::{rule_out_operator, watch_for_operator};
pub use prune::note_fetches;
pub use secret::KeySecret;
pub use user_data::{UserData, trouble_with_user_data};
pub use webhook::{WebhookRegistration, webhook_host};

use crate::kubernetes::{Cluster, Inputs, Watch, revoked_in};
use crate::pki::Revocations;
use crate::platform::health::Check;
use crate::publish::Desired;

/// Every loop looks again this often, so that a failed write is retried.
const RETRY: Duration = Duration::from_secs(1);
/// A goal that was reached is looked at again this often, since renders become old without any change.
const LOOK_AGAIN: Duration = Duration::from_secs(15);

/// Settled objects, and what they ask for.
pub struct Goal {
    pub inputs: Inputs,
    pub desired: Desired,
}

/// Whether this replica leads.
#[derive(Clone)]
pub struct Leadership(Receiver<bool>);

impl Leadership {
    pub fn is_leader(&self) -> bool {
        *self.0.borrow()
    }

    /// Waits for `news` or for the time to retry, and then until this replica leads.
    async fn next_turn(&mut self, news: impl Future, check: &Check) {
        if self.is_leader() {
            let _ = tokio::time::timeout(RETRY, news).await;
        }
        if !self.is_leader() {
            // What failed is now the next leader's to report.
            check.report(Ok(()));
            if self.0.wait_for(|is_leader| *is_leader).await.is_err() {
                // The election has ended, as the server is stopping.
                std::future::pending::<()>().await;
            }
        }
    }
}

/// Points each pool at its render, and prunes old ones. There is no goal while a change settles or the cluster is stale.
pub async fn reconcile(
    cluster: Cluster,
    mut goals: Receiver<Option<Arc<Goal>>>,
    mut leadership: Leadership,
    check: Check,
) -> Result<()> {
    let mut reached = Weak::new();
    let mut reached_at = Instant::now();
    loop {
        leadership.next_turn(goals.changed(), &check).await;
        let Some(goal) = goals.borrow_and_update().clone() else { continue };
        // A write that lost a race brings a new goal.
        if reached.ptr_eq(&Arc::downgrade(&goal)) && reached_at.elapsed() < LOOK_AGAIN {
            continue;
        }
        let written = pools::reconcile(&cluster, &goal).await;
        let pruned = prune::old_renders(&cluster, &goal.inputs).await;
        let is_reached = check.report(written.and(pruned)).is_some();
        reached = if is_reached { Arc::downgrade(&goal) } else { Weak::new() };
        reached_at = Instant::now();
    }
}

/// Each replica adds what only it has seen end, and puts back what a deletion or a restore has taken from the ConfigMap.
pub async fn restore_revocations(
    cluster: Cluster,
    mut list: Watch<ConfigMap>,
    revocations: Arc<Revocations>,
    check: Check,
) -> Result<()> {
    loop {
        tokio::time::sleep(RETRY).await;
        let Some(listed) = list.current_one() else { continue };
        let missing: BTreeSet<_> = &*revocations.all() - &revoked_in(listed.as_deref());
        check.report(cluster.revoke(&missing).await);
    }
}
