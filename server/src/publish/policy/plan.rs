//! From the accepted renders to what each pool and host is served.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use mcs_config::{Additions, BootImages, Finding, Host, Rendered, Renders, SecretName, Severity, Snapshot, Target};

use super::{Policy, Settled};
use crate::publish::catalog::host_named;
use crate::publish::choice::{self, Candidate, Render};
use crate::publish::{Contents, Desired, SourceKind};

pub struct Plan {
    /// A target that is absent is withdrawn.
    pub targets: BTreeMap<Target, Choice>,
    /// The targets that do not serve their newest inputs, and why.
    pub held: BTreeMap<Target, Vec<Finding>>,
    /// Every other warning and error.
    pub findings: Vec<Finding>,
    pub inputs: Arc<BTreeSet<String>>,
    /// By name.
    pub hosts: Arc<[Arc<Host>]>,
    pub images: Arc<BootImages>,
    /// Why a Host that is not among those may exist all the same.
    pub may_lack_hosts: Option<Finding>,
    /// The pools that have the annotation of `rollback`.
    pub rolled_back: BTreeSet<String>,
    /// What a cluster's leader points each pool at, unless a secret is missing.
    pub desired: Desired,
    /// Those of every render that is to be served, or that a cluster's pool is to name.
    pub secrets: BTreeSet<SecretName>,
}

pub enum Choice {
    Serve(Candidate),
    /// Its last good config, if it has one.
    Keep,
}

impl Plan {
    pub fn host(&self, name: &str) -> Option<&Arc<Host>> {
        host_named(&self.hosts, name)
    }

    /// Whether that Host is gone, even if another has its name.
    pub fn has_deleted(&self, name: &str, uid: Option<&str>) -> bool {
        self.host(name).map_or(self.may_lack_hosts.is_none(), |host| host.uid.as_deref() != uid)
    }

    fn choose(&mut self, target: Target, candidate: Result<Candidate, Vec<Finding>>) {
        self.secrets.extend(candidate.iter().flat_map(|candidate| candidate.render.secrets()));
        let choice = candidate.map(Choice::Serve).unwrap_or_else(|findings| {
            self.held.entry(target.clone()).or_insert(findings);
            Choice::Keep
        });
        self.targets.insert(target, choice);
    }
}

impl Policy {
    /// `current` is newer than the accepted contents only in a cluster whose inputs are settling.
    pub(super) fn desired_from<'a>(
        &self,
        accepted: &'a Settled,
        current: &Snapshot,
        history: &dyn Fn(&str) -> Option<Rendered>,
    ) -> Result<(Desired, &'a Renders), Vec<Finding>> {
        let renders = accepted.renders.as_ref().map_err(Clone::clone)?;
        if current.is_incomplete() {
            return Err(current.findings());
        }
        choice::check_controller(self.kind, current, self.had_controller, &self.source).map_err(|error| vec![error])?;
        let find_render =
            |name: &str| if self.kind.is_cluster() { current.rendered(name)?.ok() } else { history(name) };
        Ok((choice::desired(&accepted.contents.objects, renders, find_render), renders))
    }

    pub(super) fn plan(
        &self,
        contents: &Contents,
        history: &dyn Fn(&str) -> Option<Rendered>,
    ) -> Result<Plan, Vec<Finding>> {
        let (accepted, objects) = (self.accepted.as_ref().ok_or_else(Vec::new)?, &contents.objects);
        let (desired, renders) = self.desired_from(accepted, objects, history)?;
        let Additions { kubeconfig, kubeconfig_expires, registry_certs, .. } =
            contents.additions.clone().map_err(|error| vec![error])?;
        let additions = Arc::new(Additions {
            kubeconfig,
            kubeconfig_expires,
            registry_certs,
            ..Additions::for_controller(objects.controller_config())
        });

        // A deleted pool stays in service until its removal has settled.
        let known = accepted.contents.objects.pools().map(|pool| (Target::Pool(pool.name.clone()), Choice::Keep));
        let (findings, inputs) = (renders.findings.clone(), self.inputs.clone());
        let mut plan = Plan {
            targets: known.collect(),
            held: BTreeMap::new(),
            findings,
            inputs,
            hosts: accepted.contents.objects.hosts().cloned().collect(),
            images: accepted.contents.objects.boot_images().clone(),
            may_lack_hosts: self.may_lack_hosts(accepted),
            rolled_back: objects
                .pools()
                .filter(|pool| pool.rollback().is_some() && self.kind.renders_pools())
                .map(|pool| pool.name.clone())
                .collect(),
            desired: if self.kind == SourceKind::Standalone { desired.clone() } else { Desired::new() },
            secrets: desired.values().flatten().flat_map(Rendered::secrets).collect(),
        };
        for pool in objects.pools() {
            let (target, own) = (Target::Pool(pool.name.clone()), desired.get(&pool.name));
            plan.held.extend(own.and_then(|own| own.as_ref().err()).map(|errors| (target.clone(), errors.clone())));
            let rendered = match own {
                Some(own) if self.kind == SourceKind::Manifests => own.clone(),
                _ => choice::named(self.kind, objects, pool, own.and_then(|own| own.as_ref().ok())),
            };
            if self.kind == SourceKind::ReadOnly && pool.pin().is_some() {
                let ignored =
                    pool.error(format!("pool {} has a pin, which is ignored beside OpenShift's operator", pool.name));
                plan.findings.push(Finding { severity: Severity::Warning, ..ignored });
            }
            let additions = match contents.layered_images.get(&pool.name).cloned() {
                None => additions.clone(),
                layered_image => Arc::new(Additions { layered_image, ..Additions::clone(&additions) }),
            };
            let is_pin = |rendered: &Rendered| self.kind.renders_pools() && pool.pin() == Some(rendered.name());
            plan.choose(
                target,
                rendered.map(|rendered| Candidate {
                    pinned: is_pin(&rendered),
                    render: Render::Pool(rendered),
                    additions,
                }),
            );
        }
        let nothing_added = Arc::<Additions>::default();
        for (host, overlay) in &renders.overlays {
            let candidate = overlay.as_ref().map_err(Clone::clone).map(|overlay| Candidate {
                render: Render::Overlay(overlay.clone()),
                additions: nothing_added.clone(),
                pinned: false,
            });
            plan.choose(Target::Host(host.clone()), candidate);
        }
        self.without_withheld_pools(plan)
    }

    fn may_lack_hosts(&self, accepted: &Settled) -> Option<Finding> {
        let cause = if accepted.contents.objects.has_unnamed_host() {
            "no Host is removed while the name of one is unusable, as it may be a slip"
        } else if accepted.contents.hides_hosts {
            "Hosts cannot be listed, so none is removed; install their CRD, and the RBAC rules of this version"
        } else if accepted.revision.is_none() {
            "no Host is removed until the cluster's objects have settled"
        } else {
            return None;
        };
        Some(Finding::error(&self.source, cause))
    }

    /// A source with no pool to serve is taken for an outage, not for a wish to serve nothing.
    fn without_withheld_pools(&self, mut plan: Plan) -> Result<Plan, Vec<Finding>> {
        let has_pool = |plan: &Plan| plan.targets.keys().any(|target| target.pool().is_some());
        let cause = match has_pool(&plan) {
            true => "all of its pools are withheld; with a bootstrap kubeconfig, --pools defaults to master,arbiter",
            false => "it has no MachineConfigPool, and no file in pools/POOL/",
        };
        plan.targets.retain(|target, _| self.filter.admits(target));
        plan.held.retain(|target, _| self.filter.admits(target));
        if has_pool(&plan) {
            return Ok(plan);
        }
        if !plan.findings.iter().any(Finding::is_error) {
            plan.findings.push(Finding::error(&self.source, cause));
        }
        Err(plan.findings)
    }
}
