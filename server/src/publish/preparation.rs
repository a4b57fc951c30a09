//! Makes the catalog that a plan asks for, from what the last one has already.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use mcs_config::{Additions, Finding, Packer, Rendered, Target};
use mcs_store::{Digest, Store};
use tracing::error;

use super::host_files::HostFiles;
use super::policy::{Choice, Plan};
use super::secrets::{Secrets, SharedAdditions};
use super::{Candidate, Catalog, CatalogEntry, PoolFilter, Render};

/// What the entries of one publish share.
pub struct Preparation<'a> {
    secrets: &'a Secrets,
    host_files: Option<HostFiles>,
    /// By pool.
    rollbacks: BTreeMap<String, Rendered>,
    with_secrets: SharedAdditions,
    last_additions: Option<(Arc<Additions>, Digest)>,
}

impl<'a> Preparation<'a> {
    pub fn new(secrets: &'a Secrets, host_files: Option<HostFiles>) -> Self {
        let (rollbacks, with_secrets, last_additions) = Default::default();
        Self { secrets, host_files, rollbacks, with_secrets, last_additions }
    }

    pub fn with_rollbacks(self, rollbacks: BTreeMap<String, Rendered>) -> Self {
        Self { rollbacks, ..self }
    }

    pub fn carry_out(mut self, plan: &Plan, old: &Catalog) -> Catalog {
        let mut catalog =
            Catalog { hosts: plan.hosts.clone(), held: plan.held.clone(), is_synced: true, ..Catalog::default() };
        catalog.images = Some(plan.images.clone());
        catalog.rolled_back.clone_from(&plan.rolled_back);
        for (pool, rendered) in &plan.desired {
            let errors = rendered.as_ref().ok().and_then(|rendered| self.secrets.check(rendered).err());
            catalog.held.extend(errors.map(|errors| (Target::Pool(pool.clone()), errors)));
        }
        for (target, choice) in &plan.targets {
            // A deleted Host's last config is not one that its successor may keep.
            let is_a_deleted_hosts = |entry: &CatalogEntry| {
                let declared = entry.candidate.render.overlay().and_then(|overlay| overlay.declared());
                declared.is_some_and(|declared| plan.has_deleted(target.name(), declared.uid.as_deref()))
            };
            let current = old.entries.get(target).filter(|entry| !is_a_deleted_hosts(entry));
            self.add(target, if let Choice::Serve(new) = choice { Some(new) } else { None }, current, &mut catalog);
        }
        if let Some(cause) = &plan.may_lack_hosts {
            for (name, _) in old.declared_hosts().filter(|(name, _)| plan.host(name).is_none()) {
                let target = Target::Host(name.to_owned());
                catalog.held.insert(target.clone(), vec![cause.clone()]);
                catalog.entries.remove(&target);
                self.add(&target, None, old.entries.get(&target), &mut catalog);
            }
        }
        // A tree that was filled in order is half empty.
        catalog.entries = catalog.entries.into_iter().collect();
        catalog.findings = mcs_config::distinct(plan.findings.iter().chain(catalog.held.values().flatten()));
        catalog
    }

    /// Everything keeps its render.
    pub fn hold_all(mut self, findings: &[Finding], old: &Catalog) -> Catalog {
        let errors = Vec::from_iter(findings.iter().filter(|finding| finding.is_error()).cloned());
        let held = old.pools().map(|(pool, _)| (Target::Pool(pool.to_owned()), errors.clone())).collect();
        let (hosts, findings) = (old.hosts.clone(), findings.to_vec());
        let mut catalog = Catalog { hosts, held, findings, all_held: true, is_synced: true, ..Catalog::default() };
        catalog.images.clone_from(&old.images);
        old.entries.iter().for_each(|(target, current)| self.add(target, None, Some(current), &mut catalog));
        catalog
    }

    /// The new candidate; failing that, the current one with today's secrets; failing that, the current one as it is.
    fn add(&mut self, target: &Target, new: Option<&Candidate>, current: Option<&CatalogEntry>, catalog: &mut Catalog) {
        let mut candidates = new.into_iter().chain(current.map(|entry| &entry.candidate)).peekable();
        let earlier = target.pool().and_then(|pool| self.rollbacks.get(pool)).zip(candidates.peek());
        let earlier = earlier.map(|(rendered, usual)| Candidate {
            render: Render::Pool(rendered.clone()),
            pinned: true,
            ..(*usual).clone()
        });
        // The render that was rolled back from is never the fallback.
        let mut candidates = earlier.iter().chain(candidates.filter(|_| earlier.is_none()));
        catalog.rolled_back.extend(earlier.as_ref().map(|_| target.name().to_owned()));
        let prepared = candidates.find_map(|candidate| {
            let prepared = self.update(target, candidate, current);
            prepared.map_err(|errors| catalog.held.entry(target.clone()).or_insert(errors)).ok()
        });
        catalog.entries.extend(prepared.or_else(|| current.cloned()).map(|entry| (target.clone(), entry)));
    }

    fn update(
        &mut self,
        target: &Target,
        new: &Candidate,
        current: Option<&CatalogEntry>,
    ) -> Result<CatalogEntry, Vec<Finding>> {
        match (self.secrets.give_to(new, &mut self.with_secrets)?, current) {
            (new, Some(current)) if new == current.candidate => {
                Ok(CatalogEntry { candidate: new, ready: current.ready.clone() })
            }
            (new, Some(current)) if only_lacks_origins(&new, &current.candidate) => Ok(current.clone()),
            (new, _) => self.prepare(target, new),
        }
    }

    pub fn prepare(&mut self, target: &Target, candidate: Candidate) -> Result<CatalogEntry, Vec<Finding>> {
        let served = candidate.as_served(&mut self.last_additions);
        CatalogEntry::prepare(target, candidate, served, self.host_files.as_ref())
    }

    /// What the store says was in service, with the secrets that it had then.
    pub fn load(mut self, store: &Store, filter: &PoolFilter) -> Result<BTreeMap<Target, CatalogEntry>> {
        let (mut entries, mut additions, mut packer) = (BTreeMap::new(), HashMap::new(), Packer::default());
        for (path, served) in store.served()? {
            let Some(target) = Target::from_path(&path).filter(|target| filter.admits(target)) else { continue };
            let prepare = |candidate| Ok(self.prepare(&target, candidate).map_err(mcs_config::Findings)?);
            match Candidate::load(store, &target, &served, &mut additions, &mut packer).and_then(prepare) {
                Ok(entry) => drop(entries.insert(target, entry)),
                Err(error) => error!("{target} from the store: {error:#}"),
            }
        }
        Ok(entries)
    }
}

/// Once the inputs have moved on, a replica has only the cluster's copy of the render that it still serves.
fn only_lacks_origins(new: &Candidate, current: &Candidate) -> bool {
    let (Render::Pool(bare), Render::Pool(full)) = (&new.render, &current.render) else { return false };
    bare.sources().is_empty()
        && Candidate { render: Render::Pool(bare.clone().with_origins(full.origins())), ..new.clone() } == *current
}
