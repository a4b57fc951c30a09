//! Carries out the policy's plans. A publish is on disk before any host can see it, and costs only what changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use mcs_config::{Finding, Rendered, SecretName, Target};
use mcs_store::{Publication, Publishable, Source, Store};
use prometheus::IntCounter;
use tracing::{info, warn};

use super::announce::announce;
use super::host_files::HostFiles;
use super::policy::{Action, Plan, Policy, PolicyStep};
use super::preparation::Preparation;
use super::secrets::Secrets;
use super::{Catalog, Desired, Published, SecretSource, SourceKind, SourceSnapshot, stored};
use crate::pki::{HostTokens, KeyManager, Revocations};
use crate::platform::clock;
use crate::platform::health::{Check, Health, Part};
use crate::platform::metrics::Metrics;

const STORE_RETRY: Duration = Duration::from_millis(500);

/// One thread owns the publisher, and its methods block. Other threads read [`Published`].
pub struct Publisher {
    store: Arc<Store>,
    keys: Arc<KeyManager>,
    revocations: Arc<Revocations>,
    published: Arc<Published>,
    kind: SourceKind,
    secrets: Secrets,
    /// The render that each pool is rolled back to. A cluster has its rollbacks on its pools instead.
    rollbacks: BTreeMap<String, Rendered>,
    is_ending_a_rollback: bool,
    /// The last action is carried out again when a secret or a rollback changes.
    last_action: Option<Action>,
    /// The store stands in for this source only.
    source: Source,
    /// The Hosts that were declared when the store was last written, from whichever source, each with its uid.
    stored_hosts: BTreeMap<String, Option<String>>,
    /// The id of the cluster that `stored_hosts` came from.
    stored_cluster: Option<String>,
    policy: Policy,
    unstored: Option<Unstored>,
    failures: IntCounter,
    storing: Check,
}

/// The newest catalog, while the store does not take it.
struct Unstored {
    catalog: Catalog,
    inputs: Arc<BTreeSet<String>>,
    tried_at: Instant,
}

impl Publisher {
    /// Starts with what the store holds for this source.
    pub fn start(
        store: Arc<Store>,
        keys: Arc<KeyManager>,
        revocations: Arc<Revocations>,
        published: Arc<Published>,
        kind: SourceKind,
        metrics: &Metrics,
        health: &Health,
    ) -> Result<Self> {
        let mut source = store.source()?;
        let secrets = Secrets::default();
        let stored_cluster = source.id.clone();
        let is_same_source = source.location == published.location;
        // A directory's Hosts are not deleted by a cluster that has yet to get them, nor the other way round.
        let is_same_kind = source.location.starts_with('/') != kind.is_cluster();
        let stored_hosts =
            if is_same_kind { stored::declared_hosts(&store, !is_same_source)? } else { BTreeMap::new() };

        let mut catalog = Catalog::default();
        let mut inputs = BTreeSet::new();
        if is_same_source {
            let host_files = HostFiles::of(&keys.current().keys);
            catalog.entries = Preparation::new(&secrets, host_files).load(&store, &published.filter)?;
            inputs = store.inputs()?;
        } else {
            source = Source { location: published.location.clone(), id: None };
        }
        let had_controller = catalog.served_pools().any(|(_, entry)| entry.candidate.additions.daemon);
        published.swap(catalog);
        Ok(Self {
            policy: Policy::new(kind, &source.location, published.filter.clone(), inputs, had_controller),
            failures: metrics.counter("mcs_render_failures_total", "Changes of the source that brought errors.")?,
            storing: health.check(Part::Store, "publishing"),
            unstored: None,
            stored_hosts,
            stored_cluster,
            rollbacks: BTreeMap::new(),
            is_ending_a_rollback: false,
            last_action: None,
            secrets,
            store,
            keys,
            revocations,
            published,
            kind,
            source,
        })
    }

    /// Takes the renders that pools are rolled back to, where a rebuilt store lacks them.
    pub fn resume_rollbacks(&mut self, renders: BTreeMap<String, Rendered>) {
        self.rollbacks = renders;
    }

    pub fn take_secrets_from(&mut self, source: Box<dyn SecretSource>) {
        self.secrets.source = Some(source);
    }

    /// Notes which cluster answers. If that is not the stored one, nothing of the old one stays in service.
    pub fn set_cluster_id(&mut self, id: Option<String>) {
        if id.is_none() || id == self.source.id {
            return;
        }
        let old_id = std::mem::replace(&mut self.source.id, id);
        if old_id.is_some() {
            warn!("another cluster answers at {}, so the old one's configs and keys are dropped", self.source.location);
            self.keys.forget_cluster();
            self.last_action = None;
            self.policy =
                Policy::new(self.kind, &self.source.location, self.published.filter.clone(), BTreeSet::new(), false);
            self.put_in_service(Catalog::default());
            self.store_then_serve(Catalog::default(), Arc::default());
        }
    }

    /// Changes nothing that hosts see until [`Self::apply`] is given the result.
    pub fn decide(&mut self, snapshot: &SourceSnapshot, now: Instant) -> PolicyStep {
        let mut step = self.policy.step(snapshot, now, &|name| stored_render(&self.store, name));
        let rollbacks_changed = self.follow_rollbacks(step.settles_at.is_none());
        if rollbacks_changed && step.action.is_none() {
            step.action.clone_from(&self.last_action);
        }
        if let Some(action) = &step.action {
            self.secrets.wanted = self.secrets_needed_for(action);
            self.last_action = Some(action.clone());
        }
        if self.secrets.refresh() {
            step.action.clone_from(&self.last_action);
        }
        step
    }

    /// Returns the secrets of all that is in service, of the action's new renders and of the rollbacks.
    fn secrets_needed_for(&self, action: &Action) -> BTreeSet<SecretName> {
        let catalog = self.published.catalog();
        let in_service = catalog.entries.values().flat_map(|entry| entry.candidate.additions.secrets.keys().cloned());
        let of_rollbacks = self.rollbacks.values().flat_map(Rendered::secrets);
        in_service.chain(action.secrets()).chain(of_rollbacks).collect()
    }

    /// Takes up the rollbacks that the store has now, and returns whether they have changed.
    fn follow_rollbacks(&mut self, has_settled: bool) -> bool {
        if self.kind.is_cluster() {
            return false;
        }
        let Ok(render_names) = self.store.rollbacks() else { return false };
        let mut wanted = BTreeMap::new();
        for (pool, name) in render_names {
            let known = self.rollbacks.get(&pool).filter(|known| known.name() == name).cloned();
            if let Some(rendered) = known.or_else(|| stored_render(&self.store, &name)) {
                wanted.insert(pool, rendered);
            }
        }

        // A rollback ends only after a later read has settled. An edit just before the undo is the cure for the bad
        // config.
        let may_end = self.is_ending_a_rollback && has_settled;
        self.is_ending_a_rollback = self.rollbacks.keys().any(|pool| !wanted.contains_key(pool));
        if !may_end {
            wanted = self.rollbacks.clone().into_iter().chain(wanted).collect();
        }
        let has_changed = wanted.values().map(Rendered::name).ne(self.rollbacks.values().map(Rendered::name));
        self.rollbacks = wanted;
        has_changed
    }

    /// Returns what a cluster's leader should point each pool at, once the snapshot has settled.
    ///
    /// A render whose secret is missing becomes an error, as no replica could serve it.
    pub fn desired(&self, snapshot: &SourceSnapshot) -> Option<Desired> {
        let mut desired = self.policy.desired(snapshot)?;
        for render in desired.values_mut() {
            if let Ok(rendered) = render
                && let Err(errors) = self.secrets.check(rendered)
            {
                *render = Err(errors);
            }
        }
        Some(desired)
    }

    /// Carries out the step. It also takes up what an earlier call could not store, and follows the keys that hosts
    /// receive.
    pub fn apply(&mut self, step: PolicyStep) {
        if !step.missing.is_empty() {
            self.published.set_removal_pending(true);
            let names = mcs_config::listed(step.missing.iter().map(String::as_str));
            let wait = super::REMOVAL_WAIT;
            warn!("gone from the source: {names}; the whole change is published in {wait:?}, unless that is undone");
        }
        match step.action {
            Some(Action::HoldAll(findings)) => self.hold_all(&findings),
            Some(Action::Publish(plan)) => {
                self.end_deleted_hosts(&plan);
                let catalog = self.preparation().carry_out(&plan, &self.published.catalog());
                self.store_then_serve(catalog, plan.inputs.clone());
            }
            None => {
                if let Some(unstored) = self.unstored.take_if(|unstored| unstored.tried_at.elapsed() >= STORE_RETRY) {
                    self.store_then_serve(unstored.catalog, unstored.inputs);
                }
            }
        }
        self.published.set_removal_pending(self.policy.missing_count() > 0);
        self.refresh_host_files();
    }

    fn preparation(&self) -> Preparation<'_> {
        Preparation::new(&self.secrets, HostFiles::of(&self.keys.current().keys)).with_rollbacks(self.rollbacks.clone())
    }

    fn hold_all(&mut self, findings: &[Finding]) {
        let old = self.published.catalog();
        let catalog = self.preparation().hold_all(findings, &old);
        if old.entries.keys().any(|target| old.served(target) != catalog.served(target)) {
            let inputs = match self.store.inputs() {
                Ok(inputs) => Arc::new(inputs),
                // The write below meets a store that cannot be read too, and reports it.
                Err(_) => Arc::default(),
            };
            self.store_then_serve(catalog, inputs);
            return;
        }
        self.unstored = None;
        self.storing.report(Ok(()));
        self.put_in_service(catalog);
    }

    /// Revokes the tokens of the Hosts that the plan deletes.
    ///
    /// This comes before the store forgets them, so that no crash can leave their tokens for a later Host of the same
    /// name.
    fn end_deleted_hosts(&mut self, plan: &Plan) {
        let old = self.published.catalog();
        let revoked = self.revocations.all();
        let mut deleted = Vec::from_iter(old.declared_hosts().filter(|(name, uid)| plan.has_deleted(name, *uid)));
        let is_known_whole = plan.may_lack_hosts.is_none();
        let stored_hosts = if is_known_whole { std::mem::take(&mut self.stored_hosts) } else { BTreeMap::new() };
        if self.stored_cluster == self.source.id {
            for (name, uid) in &stored_hosts {
                if plan.host(name).is_none() && !old.declares(name) {
                    deleted.push((name.as_str(), uid.as_deref()));
                }
            }
        }
        let ids = deleted.iter().flat_map(|&(name, uid)| HostTokens { name, uid }.ids_for_deletion(&revoked));
        self.revocations.save_and_add(&ids.collect());
        match deleted[..] {
            [] => {}
            [(name, _)] => info!("the Host {name} is deleted, and its tokens are revoked"),
            _ => info!("{} Hosts are deleted, and their tokens are revoked", deleted.len()),
        }
    }

    fn store_then_serve(&mut self, catalog: Catalog, inputs: Arc<BTreeSet<String>>) {
        let stored =
            self.store(&catalog, &inputs).context("cannot write to the store, so the last configs stay in service");
        let error = stored.as_ref().err().map(|error| Finding::error(&self.source.location, format!("{error:#}")));
        self.storing.report(stored);
        self.unstored = None;
        let Some(error) = error else {
            self.put_in_service(catalog);
            // The next write reports a store that has failed.
            let _ = self.store.tidy();
            return;
        };

        // The old entries stay in service, and those that should have changed are held by the store's error.
        let old = self.published.catalog();
        let mut waiting = Catalog { entries: old.entries.clone(), ..catalog.clone() };
        let differs = |target: &&Target| old.served(target) != catalog.served(target);
        for target in old.entries.keys().chain(catalog.entries.keys()).filter(differs) {
            waiting.held.entry(target.clone()).or_insert_with(|| vec![error.clone()]);
        }
        self.put_in_service(waiting);
        self.unstored = Some(Unstored { catalog, inputs, tried_at: Instant::now() });
    }

    fn store(&self, catalog: &Catalog, inputs: &BTreeSet<String>) -> Result<()> {
        // With nothing good of its own, a mistyped source must not cost the store what it holds for another.
        if !catalog.has_pools() && self.store.source()?.location != self.source.location {
            return Ok(());
        }
        let configs = catalog.entries.iter().map(|(target, entry)| (target.path(), entry as &dyn Publishable));
        let publication = Publication { source: &self.source, inputs, configs: configs.collect() };
        self.store.publish(&publication, clock::now())?;
        Ok(())
    }

    /// Prepares the control plane's entry again if the keys that its hosts receive have changed.
    fn refresh_host_files(&self) {
        let old = self.published.catalog();
        let host_files = HostFiles::of(&self.keys.current().keys);
        let target = HostFiles::target();
        let Some(entry) = old.entries.get(&target) else { return };
        if entry.ready.host_files() == host_files.as_ref() {
            return;
        }
        if let Ok(entry) = Preparation::new(&self.secrets, host_files).prepare(&target, entry.candidate.clone()) {
            let mut catalog = Catalog::clone(&old);
            catalog.entries.insert(target, entry);
            self.published.swap(catalog);
        }
    }

    fn put_in_service(&self, catalog: Catalog) {
        let brought_an_error = announce(&self.published.swap(catalog), &self.published.catalog());
        if brought_an_error {
            self.failures.inc();
        }
    }
}

fn stored_render(store: &Store, name: &str) -> Option<Rendered> {
    let Ok(Some(text)) = stored::text_by_name(store, name) else { return None };
    Rendered::from_stored(&text).ok()
}
