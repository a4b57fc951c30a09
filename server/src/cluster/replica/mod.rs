//! The cluster as a source: watches fill a view, and each whole view is published.

mod choice;
mod credential;
mod layered;
pub(super) mod view;
mod watch;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use mcs_config::{Purpose, Renders, Snapshot};
use tokio::sync::watch::{Receiver, Sender};
use tokio::task::block_in_place;
use tokio::time::{timeout, timeout_at};

pub(super) use choice::wanted;
pub use credential::HostCredential;

use super::Cluster;
use super::keys::revoked_in;
use crate::instance::{Instance, Mode};
use crate::names::REVOKED_CONFIG_MAP;
use crate::publish::Proposal;
use choice::Attachments;
use view::{Feed, View};

/// How often the bootstrap token's files are read again.
const TICK: Duration = Duration::from_secs(1);
/// How long a starting replica waits for the cluster before its store stands in.
const FIRST_LOOK: Duration = Duration::from_secs(2);

/// A whole view, and what its settled inputs ask for.
pub(super) struct Outcome {
    pub view: View,
    pub wanted: Proposal,
    /// From when the leader may act on it. `None` while newer inputs are settling.
    pub ripe_at: Option<Instant>,
}

#[derive(Clone)]
pub struct Replica {
    pub(super) cluster: Cluster,
    pub(super) instance: Arc<Instance>,
    pub(super) view: Sender<View>,
    pub(super) outcome: Sender<Option<Arc<Outcome>>>,
}

/// Inputs that have stopped changing.
struct Settled {
    edition: u64,
    snapshot: Snapshot,
    renders: Renders,
    ripe_at: Instant,
}

#[derive(Default)]
struct Settling {
    settled: Option<Settled>,
    waiting_since: Option<Instant>,
    /// When to look again.
    due: Option<Instant>,
}

impl Settling {
    /// Renders if the inputs have changed and have been quiet long enough. Returns whether it did.
    fn advance(&mut self, view: &View, render: impl FnOnce() -> Settled) -> bool {
        if let Some(settled) = &self.settled {
            if settled.edition == view.edition {
                return false;
            }
            let due = view.settles_at(*self.waiting_since.get_or_insert_with(Instant::now));
            if due > Instant::now() {
                self.due = Some(due);
                return false;
            }
        }
        *self = Self { settled: Some(render()), ..Self::default() };
        true
    }
}

impl Replica {
    pub fn start(cluster: Cluster, instance: Arc<Instance>, credential: Option<HostCredential>) -> Self {
        let replica = Self { cluster, instance, view: Sender::default(), outcome: Sender::default() };
        replica.feeds().iter().for_each(|feed| replica.watch(*feed));
        tokio::spawn(replica.clone().follow(credential));
        replica
    }

    /// Returns when the cluster has been published or found unreachable, so that the store is only a stand-in.
    pub async fn first_look(&self) {
        let (mut outcome, mut view) = (self.outcome.subscribe(), self.view.subscribe());
        let looked = async {
            tokio::select! {
                _ = outcome.wait_for(Option::is_some) => {}
                _ = view.wait_for(|view| !view.broken.is_empty()) => {}
            }
        };
        let _ = timeout(FIRST_LOOK, looked).await;
    }

    pub(super) fn watch(&self, feed: Feed) {
        tokio::spawn(watch::follow(self.cluster.clone(), feed, self.view.clone()));
    }

    fn renders_pools(&self) -> bool {
        self.instance.mode == Mode::Standalone
    }

    /// Those that must all be live for anything to be published.
    fn feeds(&self) -> &'static [Feed] {
        use Feed::*;
        let all = &[Configs, Pools, Controllers, Revoked, KubeconfigData, OsConfigs, OsBuilds];
        if self.renders_pools() { &all[..4] } else { all }
    }

    /// The view, if all of it is being followed.
    fn whole_view(&self, changes: &mut Receiver<View>) -> Option<View> {
        let view = changes.borrow_and_update().clone();
        let whole = self.feeds().iter().all(|feed| view.is_live(*feed));
        let cause = view.broken.values().next().map(|cause| anyhow!("{cause}; what is stored stays in service"));
        self.instance.chores.report("following the cluster", cause.map_or(Ok(()), Err));
        self.instance.publisher.set_reachable(whole);
        whole.then_some(view)
    }

    async fn follow(self, credential: Option<HostCredential>) {
        let (mut changes, mut settling, mut viewed) = (self.view.subscribe(), Settling::default(), true);
        let mut published: Option<(View, Attachments)> = None;
        loop {
            viewed |= changes.has_changed().unwrap_or(false);
            let whole = self.whole_view(&mut changes);
            let rendered =
                whole.as_ref().is_some_and(|view| settling.advance(view, || block_in_place(|| self.render(view))));
            let moved = whole.is_some() && (viewed || rendered);
            // The bootstrap token rotates while the API server is down too.
            let view = whole.or_else(|| Some(published.as_ref()?.0.clone()));
            if let (Some(view), Some(settled)) = (view, &settling.settled) {
                let images = match &published {
                    Some((_, Attachments { images: Some(known), .. })) if !moved => Some(known.clone()),
                    _ => self.instance.chores.report("layered images", layered::images(&self.cluster, &view).await),
                };
                let attachments = Attachments {
                    kubeconfig: credential.as_ref().map(|files| files.kubeconfig(&view)).transpose(),
                    images,
                };
                if moved || published.as_ref().is_none_or(|(_, before)| *before != attachments) {
                    block_in_place(|| self.publish(&view, settled, &attachments));
                }
                published = Some((view, attachments));
            }
            let wake = settling.due.take().unwrap_or_else(|| Instant::now() + TICK);
            viewed = timeout_at(wake.into(), changes.changed()).await.is_ok();
        }
    }

    fn render(&self, view: &View) -> Settled {
        // Beside OpenShift's operator only overlays are ours to render, and its other MachineConfigs are not even read.
        let snapshot = view.snapshot(|item| self.renders_pools() || item.overlay_host().is_some());
        let is_first = self.outcome.borrow().is_none();
        let ripe_at = Instant::now() + if is_first { view.unseen_wait() } else { Duration::ZERO };
        Settled { edition: view.edition, renders: mcs_config::render(&snapshot, Purpose::Serve), snapshot, ripe_at }
    }

    fn publish(&self, view: &View, settled: &Settled, attachments: &Attachments) {
        let instance = &self.instance;
        if let Some(list) = view.get(Feed::Revoked, REVOKED_CONFIG_MAP) {
            instance.keeper.adopt_revoked(revoked_in(&list.value));
        }
        let wanted = wanted(view, &settled.snapshot, settled.renders.clone());
        match choice::served(view, &wanted, instance.mode, attachments) {
            Ok(proposal) => instance.publisher.publish(proposal),
            Err(finding) => instance.publisher.hold(vec![finding]),
        }
        self.outcome.send_replace(Some(Arc::new(Outcome {
            view: view.clone(),
            wanted,
            ripe_at: (settled.edition == view.edition).then_some(settled.ripe_at),
        })));
    }
}
