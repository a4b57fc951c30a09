//! Chooses which render a pool should have, and which one it serves.

use std::collections::BTreeMap;
use std::sync::Arc;

use mcs_config::{
    Additions, Finding, NEEDS_CONTROLLER_ANNOTATION, Overlay, Pool, Rendered, Renders, SecretName, Severity, Snapshot,
    Unreadable,
};

use super::SourceKind;

#[derive(Clone, PartialEq)]
pub enum Render {
    Pool(Rendered),
    Overlay(Overlay),
}

impl Render {
    pub fn name(&self) -> &str {
        match self {
            Self::Pool(rendered) => rendered.name(),
            Self::Overlay(overlay) => overlay.name(),
        }
    }

    pub fn overlay(&self) -> Option<&Overlay> {
        match self {
            Self::Pool(_) => None,
            Self::Overlay(overlay) => Some(overlay),
        }
    }

    pub fn rendered(&self) -> Result<Rendered, Unreadable> {
        match self {
            Self::Pool(rendered) => Ok(rendered.clone()),
            Self::Overlay(overlay) => overlay.rendered(),
        }
    }

    pub fn secrets(&self) -> Vec<SecretName> {
        match self {
            Self::Pool(rendered) => rendered.secrets(),
            Self::Overlay(overlay) => overlay.secrets().to_vec(),
        }
    }
}

/// A render with all else that goes into its bytes.
#[derive(Clone, PartialEq)]
pub struct Candidate {
    pub render: Render,
    pub additions: Arc<Additions>,
    pub pinned: bool,
}

/// Maps each pool to the render that its manifests ask for, or to the errors that keep it at its last good config.
pub type Desired = BTreeMap<String, Result<Rendered, Vec<Finding>>>;

/// Returns each pool's render, or the one that it is pinned to. `find_render` looks an earlier render up by name.
pub fn desired(objects: &Snapshot, renders: &Renders, find_render: impl Fn(&str) -> Option<Rendered>) -> Desired {
    let mut desired = Desired::new();
    for pool in objects.pools() {
        let Some(newest) = renders.pools.get(&pool.name) else { continue };
        let render = match pool.pin() {
            Some(pin) if !objects.is_incomplete() => pinned_render(pool, pin, &find_render),
            _ => newest.clone(),
        };
        desired.insert(pool.name.clone(), render);
    }
    desired
}

fn pinned_render(
    pool: &Pool,
    pin: &str,
    find_render: impl Fn(&str) -> Option<Rendered>,
) -> Result<Rendered, Vec<Finding>> {
    let name = &pool.name;
    let is_of_this_pool = mcs_config::pool_of_render(pin) == Some(name);
    if is_of_this_pool && let Some(rendered) = find_render(pin) {
        return Ok(rendered);
    }
    let cause =
        format!("pool {name} is pinned to {pin:?}, which is not one of its renders; `history {name}` lists them");
    Err(vec![pool.error(cause)])
}

/// Returns the render that the pool object names.
///
/// If `our_render` has that name it is preferred: it is the same, and also knows which MachineConfig set what.
pub(super) fn named(
    kind: SourceKind,
    objects: &Snapshot,
    pool: &Pool,
    our_render: Option<&Rendered>,
) -> Result<Rendered, Vec<Finding>> {
    let name = if kind.is_cluster() { pool.named_render() } else { pool.status_configuration.as_deref() };
    if let Some(our_render) = our_render
        && Some(our_render.name()) == name
    {
        return Ok(our_render.clone());
    }
    // In a cluster every change passes through a state where the pool names none, or one that has yet to arrive.
    let severity = if kind.is_cluster() { Severity::Warning } else { Severity::Error };
    match objects.render_named_by(pool, name) {
        Ok(render) => render,
        Err(missing) => Err(vec![Finding { severity, ..missing }]),
    }
}

/// Fails if hosts run OpenShift's daemon and there is no ControllerConfig, as they would boot without its files.
///
/// A directory's server remembers that it had one. A cluster's leader notes that on the pools, for every replica to
/// see.
pub(super) fn check_controller(
    kind: SourceKind,
    objects: &Snapshot,
    had_controller: bool,
    source: &str,
) -> Result<(), Finding> {
    if objects.controller_config().is_some() {
        return Ok(());
    }
    let marked_pool = objects.pools().find(|pool| pool.annotations.contains_key(NEEDS_CONTROLLER_ANNOTATION));
    let cause = match (kind, marked_pool) {
        (SourceKind::BaseDir, _) => "controller-config/ has no ControllerConfig, which --server-basedir requires",
        (SourceKind::ReadOnly, _) => "there is no usable ControllerConfig, which `start` requires without --standalone",
        (_, Some(pool)) => {
            return Err(pool.error(format!(
                "pool {} is for hosts that run the daemon, and there is no ControllerConfig; create it, or remove the \
                 annotation {NEEDS_CONTROLLER_ANNOTATION} from every pool",
                pool.name
            )));
        }
        (SourceKind::Manifests, None) if had_controller => {
            "the ControllerConfig is gone, and hosts would boot without the daemon's files; put it back, or use a new \
             --state-dir for hosts that run no daemon"
        }
        _ => return Ok(()),
    };
    Err(Finding::error(source, cause))
}
