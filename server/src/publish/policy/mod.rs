//! When a source's changes are served, and what is served meanwhile. It is the same for directories and clusters.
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
    /// Whether those are from before this start.
    inputs_are_stored: bool,
    had_controller: bool,
    cache: RenderCache,
    accepted: Option<Settled>,
    pending: Option<Pending>,
    /// The pending change, if it has been rendered while it settles.
    ahead: Option<(Settled, Arc<BTreeSet<String>>)>,
    /// What the last action was for.
    acted_on: Option<Arc<Contents>>,
}

#[derive(Clone)]
struct Settled {
    /// `None` for a cluster's first contents, which are served at once but have not settled.
    revision: Option<u64>,
    contents: Arc<Contents>,
    /// Or the errors that keep the whole source from being understood.
    renders: Result<Renders, Vec<Finding>>,
}

#[derive(Default)]
pub struct Step {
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
    /// Those that its new renders use.
    pub fn secrets(&self) -> impl Iterator<Item = SecretName> {
        let plan = if let Self::Publish(plan) = self { Some(plan) } else { None };
        plan.into_iter().flat_map(|plan| plan.secrets.iter().cloned())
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
            ahead: None,
            acted_on: None,
        }
    }

    /// Makes this the next state. `history` looks a stored render up by name, for a directory's pins.
    pub fn step(
        &mut self,
        snapshot: &SourceSnapshot,
        now: Instant,
        history: &dyn Fn(&str) -> Option<Rendered>,
    ) -> Step {
        let mut step = Step::default();
        if self.accepted.as_ref().is_none_or(|accepted| accepted.revision != Some(snapshot.revision)) {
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
                Some(_) => return Step { action: self.report_endless_changes(snapshot, now), ..step },
            }
        }
        if self.acted_on.replace(snapshot.contents.clone()).is_none_or(|last| !Arc::ptr_eq(&last, &snapshot.contents)) {
            let plan = self.plan(&snapshot.contents, history);
            self.had_controller |= plan.is_ok() && snapshot.contents.objects.controller_config().is_some();
            step.action = Some(plan.map_or_else(Action::HoldAll, |plan| Action::Publish(plan.into())));
        }
        step
    }

    /// What a cluster's leader should point each pool at. `None` while a change is settling.
    pub fn desired(&self, snapshot: &SourceSnapshot) -> Option<Desired> {
        let accepted = self.accepted.as_ref().filter(|accepted| accepted.revision == Some(snapshot.revision))?;
        let objects = &snapshot.contents.objects;
        let all_held =
            |findings: Vec<_>| objects.pools().map(|pool| (pool.name.clone(), Err(findings.clone()))).collect();
        Some(self.desired_from(accepted, objects, &|_| None).map_or_else(all_held, |(desired, _)| desired))
    }

    /// Uses the wait for further changes, which would otherwise come on top of a large fleet's work.
    pub fn render_ahead(&mut self, snapshot: &SourceSnapshot) {
        self.ahead = None;
        self.ahead = Some(self.render(snapshot));
    }

    pub fn has_rendered(&self, snapshot: &SourceSnapshot) -> bool {
        self.ahead.as_ref().is_some_and(|(ahead, _)| ahead.revision == Some(snapshot.revision))
    }

    fn render(&mut self, snapshot: &SourceSnapshot) -> (Settled, Arc<BTreeSet<String>>) {
        let (contents, inputs) = (snapshot.contents.clone(), self.inputs_of(&snapshot.contents));
        let renders = self.check_readable(&contents, &inputs).map(|()| match self.kind.renders_pools() {
            true => self.cache.render(&contents.objects),
            false => self.cache.render_overlays(&contents.objects),
        });
        let inputs = if inputs == *self.inputs { self.inputs.clone() } else { inputs.into() };
        (Settled { revision: Some(snapshot.revision), contents, renders }, inputs)
    }

    fn accept(&mut self, snapshot: &SourceSnapshot, revision: Option<u64>) {
        let ahead = self.ahead.take().filter(|(ahead, _)| ahead.revision == Some(snapshot.revision));
        let (Settled { renders, .. }, inputs) = ahead.unwrap_or_else(|| self.render(snapshot));
        if revision.is_some() {
            self.pending = None;
            if renders.is_ok() {
                (self.inputs, self.inputs_are_stored) = (inputs, false);
            }
        }
        (self.accepted, self.acted_on) =
            (Some(Settled { revision, contents: snapshot.contents.clone(), renders }), None);
    }
}
