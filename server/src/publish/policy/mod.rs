//! Decides when a source's changes are served, and what is served meanwhile, for directories and clusters alike.
//!
//! [`Policy::step`] is a pure function of the old state, a snapshot and the time. A host keeps what it was served for
//! good, so a change is accepted only once it has settled, and an error keeps the last good config in service.

#[cfg(test)]
mod cases;
mod plan;
mod settling;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use mcs_config::{Finding, RenderCache, Rendered, Renders, SecretName};

pub use plan::{Choice, Plan};
pub use settling::{REMOVAL_WAIT, SETTLE};

use super::{Contents, Desired, PoolFilter, SourceKind, SourceSnapshot};
use settling::Pending;

#[derive(Clone)]
pub struct Policy {
    kind: SourceKind,
    /// The path or URL, for findings.
    source: String,
    filter: PoolFilter,
    /// The files and objects that were last accepted.
    inputs: Arc<BTreeSet<String>>,
    /// Whether `inputs` are from before this start.
    inputs_are_stored: bool,
    had_controller: bool,
    cache: RenderCache,
    accepted: Option<Settled>,
    pending: Option<Pending>,
    /// The contents that the last action was for.
    acted_on: Option<Arc<Contents>>,
}

/// A source's contents, and what they render to.
#[derive(Clone)]
struct Settled {
    /// A cluster's first contents have no revision, as they are served at once but have not settled.
    revision: Option<u64>,
    contents: Arc<Contents>,
    /// The renders, or the errors that keep the whole source from being understood.
    renders: Result<Renders, Vec<Finding>>,
}

impl Settled {
    fn is_of(&self, snapshot: &SourceSnapshot) -> bool {
        self.revision == Some(snapshot.revision)
    }
}

#[derive(Default)]
pub struct PolicyStep {
    pub action: Option<Action>,
    /// When to look again, while a change is settling.
    pub settles_at: Option<Instant>,
    /// The objects whose removal has just begun to be waited for.
    pub missing: Vec<String>,
}

#[derive(Clone)]
pub enum Action {
    /// Everything keeps what it serves, for these reasons.
    HoldAll(Vec<Finding>),
    Publish(Arc<Plan>),
}

impl Action {
    /// Returns the secrets that the action's new renders use.
    pub fn secrets(&self) -> impl Iterator<Item = SecretName> {
        let secrets = match self {
            Self::HoldAll(_) => None,
            Self::Publish(plan) => Some(&plan.secrets),
        };
        secrets.into_iter().flatten().cloned()
    }
}

impl Policy {
    /// `inputs` and `had_controller` are what the store remembers of this source.
    pub fn new(
        kind: SourceKind,
        source: &str,
        filter: PoolFilter,
        inputs: BTreeSet<String>,
        had_controller: bool,
    ) -> Self {
        Self {
            kind,
            source: source.to_owned(),
            filter,
            inputs: inputs.into(),
            inputs_are_stored: true,
            had_controller,
            cache: RenderCache::default(),
            accepted: None,
            pending: None,
            acted_on: None,
        }
    }

    /// Moves the policy to its next state. `history` looks a stored render up by name, for a directory's pins.
    pub fn step(
        &mut self,
        snapshot: &SourceSnapshot,
        now: Instant,
        history: &dyn Fn(&str) -> Option<Rendered>,
    ) -> PolicyStep {
        let mut step = PolicyStep::default();
        let is_accepted = self.accepted.as_ref().is_some_and(|accepted| accepted.is_of(snapshot));
        if !is_accepted {
            let missing_before = self.missing_count();
            step.settles_at = self.settles_at(snapshot, now);
            if self.missing_count() > missing_before && step.settles_at.is_some() {
                step.missing = self.removed(&self.inputs_of(&snapshot.contents)).cloned().collect();
            }
            match step.settles_at {
                None => self.accept(snapshot, Some(snapshot.revision)),
                // What a cluster's pools name is whole at any moment, so it is served while the inputs settle.
                Some(_) if self.kind.is_cluster() && self.accepted.is_some() => {}
                Some(_) if self.kind.is_cluster() => self.accept(snapshot, None),
                Some(_) => return PolicyStep { action: self.report_endless_changes(snapshot, now), ..step },
            }
        }
        let has_acted = self.acted_on.as_ref().is_some_and(|last| Arc::ptr_eq(last, &snapshot.contents));
        if !has_acted {
            self.acted_on = Some(snapshot.contents.clone());
            let action = match self.plan(&snapshot.contents, history) {
                Ok(plan) => {
                    self.had_controller |= snapshot.contents.objects.controller_config().is_some();
                    Action::Publish(Arc::new(plan))
                }
                Err(findings) => Action::HoldAll(findings),
            };
            step.action = Some(action);
        }
        step
    }

    /// Returns what a cluster's leader should point each pool at, or `None` while a change is settling.
    pub fn desired(&self, snapshot: &SourceSnapshot) -> Option<Desired> {
        let accepted = self.accepted.as_ref().filter(|accepted| accepted.is_of(snapshot))?;
        let objects = &snapshot.contents.objects;
        match self.desired_from(accepted, objects, &|_| None) {
            Ok((desired, _)) => Some(desired),
            Err(findings) => Some(objects.pools().map(|pool| (pool.name.clone(), Err(findings.clone()))).collect()),
        }
    }

    fn accept(&mut self, snapshot: &SourceSnapshot, revision: Option<u64>) {
        let contents = snapshot.contents.clone();
        let inputs = self.inputs_of(&contents);
        let renders = match self.check_readable(&contents, &inputs) {
            Err(errors) => Err(errors),
            Ok(()) if self.kind.renders_pools() => Ok(self.cache.render(&contents.objects)),
            Ok(()) => Ok(self.cache.render_overlays(&contents.objects)),
        };
        if revision.is_some() {
            self.pending = None;
            if renders.is_ok() {
                self.inputs = Arc::new(inputs);
                self.inputs_are_stored = false;
            }
        }
        self.accepted = Some(Settled { revision, contents, renders });
        self.acted_on = None;
    }
}
