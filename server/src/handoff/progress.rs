//! How far the hand-off has come. Each change is stored before it takes effect.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use mcs_store::Store;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};
use tokio::sync::watch;
use tracing::info;

use crate::pki::Keys;
use crate::platform::lock;

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Phase {
    /// For the kubeconfig or the API server.
    #[default]
    Waiting,
    Verifying,
    /// `/healthz` fails, and configs are still served.
    Draining,
    /// The port is closed, and the last fetched configs are being carried over.
    Closing,
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display, EnumIter)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ProblemKind {
    Cluster,
    Manifests,
    NoSuccessor,
    Certificate,
    Fetch,
    Differs,
    Address,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub kind: ProblemKind,
    pub message: String,
    /// Names a difference, so that accepting it does not accept the next one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub difference: Option<String>,
}

impl Problem {
    pub fn new(kind: ProblemKind, message: impl std::fmt::Display) -> Self {
        Self { kind, message: mcs_config::printable(&format!("{message:#}")).into_owned(), difference: None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub phase: Phase,
    pub problems: Vec<Problem>,
    /// The differences that the operator accepted, once they have.
    pub accepted: Option<BTreeSet<String>>,
    /// Whether the operator waived every check.
    pub forced: bool,
    /// The key ids of the CAs that it is for.
    pub cas: BTreeSet<String>,
}

impl Report {
    /// Returns the problems that no longer block the hand-off.
    pub(super) fn accept(&mut self, force: bool) -> Vec<Problem> {
        let differences = self.problems.iter().filter_map(|problem| problem.difference.clone());
        self.accepted.get_or_insert_default().extend(differences);
        self.forced |= force;
        self.problems.iter().filter(|problem| self.waives(problem)).cloned().collect()
    }

    pub(super) fn waives(&self, problem: &Problem) -> bool {
        let is_accepted = |accepted: &BTreeSet<_>| {
            problem.kind == ProblemKind::Address || problem.difference.as_ref().is_some_and(|it| accepted.contains(it))
        };
        self.forced || self.accepted.as_ref().is_some_and(is_accepted)
    }
}

pub struct Progress {
    store: Arc<Store>,
    /// `None` where no hand-off was ever asked for.
    report: watch::Sender<Option<Report>>,
    listening: watch::Sender<bool>,
    updating: Mutex<()>,
    /// Before this start.
    was_verifying: bool,
}

impl Progress {
    pub fn load(store: Arc<Store>) -> Result<Self> {
        let report = store.handoff()?.map(|text| serde_json::from_str(&text)).transpose();
        let report = watch::Sender::new(report.context("the stored hand-off state cannot be read")?.flatten());
        let was_verifying = report.borrow().as_ref().is_some_and(|report: &Report| report.phase >= Phase::Verifying);
        Ok(Self { store, report, was_verifying, listening: watch::Sender::new(false), updating: Mutex::default() })
    }

    /// For a server that starts. Much may have changed while it was down, so a drain is verified anew.
    pub fn resume(store: Arc<Store>) -> Result<Self> {
        let progress = Self::load(store)?;
        progress.report.send_modify(|report| {
            if let Some(report) = report.as_mut().filter(|report| report.phase <= Phase::Draining) {
                report.phase = Phase::Waiting;
            }
        });
        Ok(progress)
    }

    pub fn report(&self) -> Option<Report> {
        self.report.borrow().clone()
    }

    fn has_reached(&self, phase: Phase) -> bool {
        self.report.borrow().as_ref().is_some_and(|report| report.phase >= phase)
    }

    /// Whether a replica may have been started on this host.
    pub fn has_begun_in_cluster(&self) -> bool {
        self.was_verifying
    }

    pub fn is_draining(&self) -> bool {
        self.has_reached(Phase::Draining)
    }

    pub fn is_closed(&self) -> bool {
        self.has_reached(Phase::Closing)
    }

    /// Returns once the config ports should be open, or closed.
    pub async fn until_port_is(&self, wanted: bool) {
        let open = |report: &Option<Report>| report.as_ref().is_none_or(|report| report.phase < Phase::Closing);
        let _ = self.report.subscribe().wait_for(|report| open(report) == wanted).await;
    }

    /// True from the opening of the port until its last response is whole.
    pub fn set_listening(&self, listening: bool) {
        self.listening.send_replace(listening);
    }

    pub fn is_listening(&self) -> bool {
        *self.listening.borrow()
    }

    /// Blocks.
    pub fn update<T>(&self, change: impl FnOnce(&mut Option<Report>) -> Result<T>) -> Result<T> {
        let _updating = lock(&self.updating);
        let (old, mut new) = (self.report(), self.report());
        let result = change(&mut new)?;
        if new != old {
            self.store.set_handoff(&serde_json::to_string(&new)?).context("cannot store the hand-off's state")?;
            if let Some(new) = &new {
                log_change(old.as_ref(), new);
            }
            self.report.send_replace(new);
        }
        Ok(result)
    }

    /// A new CA means a new install, which has not handed off. Returns whether a hand-off was forgotten.
    pub fn forget_if_for_another_ca(&self, keys: &Keys) -> Result<bool> {
        let cas = ca_ids(keys)?;
        self.update(|report| Ok(report.take_if(|report| report.cas != cas && report.cas.is_disjoint(&cas)).is_some()))
    }

    pub fn accept(&self, force: bool) -> Result<Vec<Problem>> {
        let none = "no hand-off is under way; `bootstrap --handoff-kubeconfig` begins one";
        self.update(|report| Ok(report.as_mut().context(none)?.accept(force)))
    }

    pub fn reset(&self) -> Result<()> {
        self.update(|report| Ok(report.take())).map(drop)
    }
}

pub(super) fn ca_ids(keys: &Keys) -> Result<BTreeSet<String>> {
    Ok(keys.trusted()?.into_iter().map(|ca| ca.key_id).collect())
}

/// Every install passes through most problems, so they are no warnings until they last.
fn log_change(old: Option<&Report>, new: &Report) {
    if old.is_none_or(|old| old.phase != new.phase) {
        info!("hand-off: {}", new.phase);
    }
    for problem in new.problems.iter().filter(|problem| old.is_none_or(|old| !old.problems.contains(problem))) {
        info!(kind = problem.kind.to_string(), "hand-off waits: {}", problem.message);
    }
}
