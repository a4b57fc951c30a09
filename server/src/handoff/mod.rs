//! The bootstrap server's hand-off: prove the successors, drain, and only then close the port.

mod progress;
mod verify;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::task::block_in_place;
use url::Url;

pub use progress::{Phase, Problem, ProblemKind, Progress, Report};

use crate::cluster::Cluster;
use crate::instance::Instance;
use crate::{clock, names, source};
use verify::{Successor, Verification};

const ROUND: Duration = Duration::from_millis(500);
const ADDRESS_PATIENCE: Duration = Duration::from_secs(60);
const REST: Duration = Duration::from_secs(300);
const PROBLEMS_KEPT: usize = 100;

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Hand-off")]
pub struct HandoffFlags {
    /// Hand off to the cluster of this kubeconfig, once the file exists and that cluster's servers are verified
    #[arg(long, env = "MCS_HANDOFF_KUBECONFIG", value_name = "FILE")]
    pub handoff_kubeconfig: Option<PathBuf>,

    /// Create what the cluster lacks of the manifests in this directory
    #[arg(long, env = "MCS_HANDOFF_MANIFESTS", value_name = "DIR", requires = "handoff_kubeconfig")]
    pub handoff_manifests: Option<PathBuf>,

    /// A successor's address; repeatable [default: those of the ready server pods]
    #[arg(long, env = "MCS_HANDOFF_TO", value_name = "URL", value_delimiter = ',', requires = "handoff_kubeconfig")]
    #[arg(value_parser = crate::flags::parse_https_url)]
    pub handoff_to: Vec<Url>,

    /// The namespace of the cluster's servers and their revocations
    #[arg(long, env = "MCS_HANDOFF_NAMESPACE", value_name = "NAME", default_value = names::NAMESPACE)]
    pub handoff_namespace: String,

    /// How long /healthz fails before the port may close; longer than the load balancer takes to notice
    #[arg(long, env = "MCS_DRAIN", value_name = "DURATION", default_value = "30s", value_parser = clock::parse_duration)]
    pub drain: Duration,
}

pub struct Handoff {
    instance: Arc<Instance>,
    flags: HandoffFlags,
    kubeconfig: PathBuf,
    verification: Verification,
    /// Manifests are created once: what an operator deletes afterwards stays deleted.
    manifests_created: bool,
    drain_began: Option<Instant>,
    /// When a drain last ended for want of another server at the advertised address.
    gave_up: Option<Instant>,
}

impl Handoff {
    pub fn new(instance: Arc<Instance>, flags: HandoffFlags, kubeconfig: PathBuf) -> Result<Self> {
        let verification = Verification::new(instance.clone())?;
        Ok(Self {
            instance,
            flags,
            kubeconfig,
            verification,
            manifests_created: false,
            drain_began: None,
            gave_up: None,
        })
    }

    pub async fn run(mut self) {
        loop {
            let (started, before) = (Instant::now(), self.instance.handoff.report());
            if before.as_ref().is_none_or(|report| report.phase != Phase::Done) {
                let cluster = Cluster::reach(&self.kubeconfig, &self.flags.handoff_namespace).await;
                let (phase, problems) = self.round(cluster, &before.clone().unwrap_or_default()).await;
                self.instance.chores.report("hand-off", block_in_place(|| self.record(before, phase, problems)));
            }
            tokio::time::sleep(started.elapsed().clamp(ROUND, 10 * ROUND)).await;
        }
    }

    /// A round that began before `handoff accept` or `reset` is dropped, and the next one heeds it.
    fn record(&self, before: Option<Report>, phase: Phase, problems: Vec<Problem>) -> Result<()> {
        let cas = progress::ca_ids(&self.instance.keeper.current().keyring)?;
        self.instance.handoff.update(|report| {
            if *report == before {
                *report = Some(Report { phase, problems, cas, ..before.unwrap_or_default() });
            }
            Ok(())
        })
    }

    async fn round(&mut self, cluster: Result<Cluster>, report: &Report) -> (Phase, Vec<Problem>) {
        let unreachable = |error| vec![Problem::new(ProblemKind::Cluster, error)];
        if report.phase == Phase::Closing {
            // Read first, so that the carrying sees every fetch of a port that has closed.
            let closed = !self.instance.handoff.is_listening();
            let problems = async { self.carry_over(&cluster?).await }.await.err().map(unreachable).unwrap_or_default();
            return (if closed && problems.is_empty() { Phase::Done } else { Phase::Closing }, problems);
        }
        let (held_at, mut problems) = match cluster {
            Ok(cluster) => (Phase::Verifying, self.prove(&cluster).await),
            Err(error) => (Phase::Waiting, unreachable(error)),
        };
        let accepted =
            |difference: &String| report.accepted.as_ref().is_some_and(|accepted| accepted.contains(difference));
        problems.retain(|problem| !report.forced && !problem.difference.as_ref().is_some_and(accepted));
        problems.truncate(PROBLEMS_KEPT);
        if !problems.is_empty() {
            return (held_at, problems);
        }
        self.drain(report).await
    }

    /// For successors that are proved.
    async fn drain(&mut self, report: &Report) -> (Phase, Vec<Problem>) {
        if report.phase != Phase::Draining {
            self.drain_began = None;
            let resting = self.gave_up.is_some_and(|time| time.elapsed() < REST) && report.accepted.is_none();
            return match resting {
                true => self
                    .verification
                    .another_answers()
                    .await
                    .map_or_else(|problem| (Phase::Verifying, vec![problem]), |()| (Phase::Draining, Vec::new())),
                false => (Phase::Draining, Vec::new()),
            };
        }
        let Some(overdue) = self.drain_began.get_or_insert_with(Instant::now).elapsed().checked_sub(self.flags.drain)
        else {
            return (Phase::Draining, Vec::new());
        };
        match self.verification.another_answers().await {
            // A load balancer that knows no other server sends hosts nowhere while /healthz fails.
            Err(problem) if report.accepted.is_none() && overdue >= ADDRESS_PATIENCE => {
                self.gave_up = Some(Instant::now());
                (Phase::Verifying, vec![problem])
            }
            Err(problem) if report.accepted.is_none() => (Phase::Draining, vec![problem]),
            _ => (Phase::Closing, Vec::new()),
        }
    }

    /// What speaks against the successors. A failure to create or carry over does not hide a difference.
    async fn prove(&mut self, cluster: &Cluster) -> Vec<Problem> {
        let mut problems = Vec::new();
        if let Some(dir) = self.flags.handoff_manifests.as_ref().filter(|_| !self.manifests_created) {
            let failures = cluster.create_missing(dir, &block_in_place(|| source::read_snapshot(dir))).await;
            self.manifests_created = failures.is_empty();
            let acceptable = |failure: String| Problem {
                difference: Some(failure.clone()),
                ..Problem::new(ProblemKind::Manifests, failure)
            };
            problems.extend(failures.into_iter().map(acceptable));
        }
        problems.extend(self.carry_over(cluster).await.err().map(|error| Problem::new(ProblemKind::Cluster, error)));
        let successors = match self.flags.handoff_to.as_slice() {
            [] => cluster.ready_servers().await.map(|found| found.into_iter().map(Successor::from).collect()),
            named => Ok(named.iter().map(Successor::at).collect::<Vec<_>>()),
        };
        match successors {
            Ok(successors) => problems.extend(self.verification.compare(&successors).await),
            Err(error) => problems.push(Problem::new(ProblemKind::NoSuccessor, error)),
        }
        problems
    }

    /// Gives the cluster every rendered config that a host has fetched, and every revocation.
    async fn carry_over(&self, cluster: &Cluster) -> Result<()> {
        let instance = &self.instance;
        let (fetched, ledger) = block_in_place(|| {
            instance.recorder.flush();
            anyhow::Ok((instance.store.fetched()?, instance.store.ledger()?))
        })?;
        let of_pools =
            ledger.history.iter().filter(|(target, _)| target.pool().is_some()).flat_map(|(_, history)| history);
        for (stored, time) in of_pools.filter_map(|stored| Some((stored, fetched.get(&stored.name)?))) {
            if !cluster.note_fetch(&stored.name, *time).await? {
                let rendered = block_in_place(|| crate::publish::load_rendered(&instance.store, &stored.config))?;
                cluster.create_rendered(&rendered, Some(*time)).await?;
            }
        }
        cluster.revoke(&instance.keeper.current().keyring.revoked()).await
    }
}
