//! What each pool should be rendered to, and what is served for it: the config that the pool object names.

use std::collections::BTreeMap;
use std::sync::Arc;

use mcs_config::{Additions, Finding, Renders, Snapshot};
use mcs_store::Target;

use super::view::{Feed, Item, View};
use crate::cluster::objects::name_of;
use crate::cluster::rendered::is_render_of;
use crate::cluster::report::{pin_of, served_name};
use crate::instance::Mode;
use crate::names::NEEDS_CONTROLLER_ANNOTATION;
use crate::publish::{Candidate, Proposal};

const CONTROLLER_NAME: &str = "machine-config-controller";

/// What goes into a host's config from outside the view.
#[derive(PartialEq)]
pub struct Attachments {
    pub kubeconfig: Result<Option<String>, Finding>,
    /// By pool. `None` if they could not be looked up, when hosts get the base image, as upstream.
    pub images: Option<BTreeMap<String, String>>,
}

/// Each pool's render or pin, and each overlay.
pub fn wanted(view: &View, snapshot: &Snapshot, renders: Renders) -> Proposal {
    let find_pinned =
        |pool: &str, name: &str| view.get(Feed::Configs, name).filter(|_| is_render_of(name, pool))?.rendered().ok();
    let additions = Additions::for_controller(snapshot.controller_config());
    let mut wanted = Proposal::from_renders(snapshot, renders, &additions, find_pinned);
    if let Err(finding) = check_controller(view, &additions) {
        let pools = wanted.targets.iter_mut().filter(|(target, _)| target.pool().is_some());
        pools.for_each(|(_, candidate)| *candidate = Err(vec![finding.clone()]));
    }
    wanted
}

/// One pool that had a ControllerConfig shows that all of this cluster's hosts run the daemon.
fn check_controller(view: &View, additions: &Additions) -> Result<(), Finding> {
    let marked = |pool: &&Arc<Item>| pool.value["metadata"]["annotations"].get(NEEDS_CONTROLLER_ANNOTATION).is_some();
    let Some(pool) = view.all(Feed::Pools).find(marked).filter(|_| !additions.daemon) else { return Ok(()) };
    let message = format!(
        "pool {} is for hosts that run the daemon, and there is no ControllerConfig; create it, or remove the \
         annotation {NEEDS_CONTROLLER_ANNOTATION} from every pool",
        name_of(&pool.value)
    );
    Err(Finding::error(&pool.place(), message))
}

pub fn served(view: &View, wanted: &Proposal, mode: Mode, attachments: &Attachments) -> Result<Proposal, Finding> {
    let controller = view.get(Feed::Controllers, CONTROLLER_NAME).or_else(|| view.all(Feed::Controllers).next());
    let mut additions = Additions::for_controller(controller.and_then(|item| item.parsed().controller_config()));
    if mode == Mode::ReadOnly && !additions.daemon {
        let cause = "there is no usable ControllerConfig, which `start` requires without --standalone";
        return Err(Finding::error(&format!("controllerconfig/{CONTROLLER_NAME}"), cause));
    }
    check_controller(view, &additions)?;
    additions.kubeconfig = attachments.kubeconfig.clone()?;
    // A deleted pool stays among the wanted, and so in service, until its removal has settled.
    let keep_pools = |(target, candidate): (&Target, &Result<Candidate, _>)| {
        (target.clone(), if target.pool().is_some() { Err(Vec::new()) } else { candidate.clone() })
    };
    let mut proposal = Proposal {
        targets: wanted.targets.iter().map(keep_pools).collect(),
        findings: wanted.findings.clone(),
        ..Proposal::default()
    };
    for pool in view.all(Feed::Pools) {
        let (name, pin) = (name_of(&pool.value), pin_of(&pool.value));
        let target = Target::Pool(name.to_owned());
        let own = wanted.targets.get(&target);
        if let Some(Err(findings)) = own.filter(|_| mode == Mode::Standalone) {
            proposal.held.insert(target.clone(), findings.clone());
        }
        if mode == Mode::ReadOnly && pin.is_some() {
            proposal
                .findings
                .push(warning(pool, format!("pool {name} has a pin, which is ignored beside OpenShift's operator")));
        }
        let layered_image = attachments.images.as_ref().and_then(|images| images.get(name).cloned());
        let candidate = named_by(view, pool, own.and_then(|own| own.as_ref().ok())).map(|rendered| Candidate {
            pinned: mode == Mode::Standalone && pin == Some(rendered.name()),
            additions: Additions { layered_image, ..additions.clone() },
            rendered,
        });
        proposal.targets.insert(target, candidate);
    }
    Ok(proposal)
}

/// Our own render of that name is the same config, and also knows which MachineConfig set what.
fn named_by(view: &View, pool: &Item, own: Option<&Candidate>) -> Result<mcs_config::Rendered, Vec<Finding>> {
    let pool_name = name_of(&pool.value);
    let name = served_name(&pool.value)
        .ok_or_else(|| vec![warning(pool, format!("pool {pool_name} has not been rendered yet"))])?;
    match (own.filter(|own| own.rendered.name() == name), view.get(Feed::Configs, name)) {
        (Some(own), _) => Ok(own.rendered.clone()),
        (None, Some(item)) => item.rendered(),
        (None, None) => {
            Err(vec![warning(pool, format!("pool {pool_name} names {name:?}, which is not in the cluster"))])
        }
    }
}

/// For states that every change passes through.
fn warning(pool: &Item, message: String) -> Finding {
    Finding::warning(&pool.place(), message)
}
