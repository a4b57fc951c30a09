//! Decides, for each pool and overlay, whether its merge may be served, and gathers the reasons.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rayon::prelude::*;

use super::cache::{self, Key, Outcome, Renderings};
use super::merged::{Merged, stated_os};
use super::selection::{Members, grouped};
use super::{Purpose, plain_host, size};
use crate::finding::{Finding, Severity, listed, quoted_word};
use crate::hazards::Os;
use crate::manifest::{MachineConfig, Pool, Rendered, Snapshot};
use crate::names::{
    BOOTSTRAP_ROLE, EXPECTS_ANNOTATION, MACHINE_CONFIG, NAME_RULE, OPENSHIFT_POOLS, POOL, RENDER_PREFIX, is_valid_name,
};
use crate::packing::Packer;
use crate::rule::Rule;
use crate::schema::Problems;
use crate::secret::{self, SecretLookup};

/// One bad MachineConfig can hold thousands of pools. All of its errors are still among the findings, once.
const MOST_ERRORS_A_TARGET: usize = 100;

/// A render costs much more memory as a tree than as text, and few of many pools have hosts at one time.
const MOST_POOLS_UNPACKED: usize = 8;

/// Of the jobs that one thread takes together. Longer ones would leave the other cores idle at the end.
const LONGEST_RUN: usize = 256;

pub type Pools = BTreeMap<String, Outcome<Rendered>>;

pub struct Renderer<'a> {
    pub snapshot: &'a Snapshot,
    purpose: Purpose,
    pub without_daemon: Severity,
    /// Given only where a missing secret is to be reported.
    secrets: Option<&'a SecretLookup<'a>>,
    /// By pool.
    systems: Arc<HashMap<&'a str, Os>>,
    pub findings: Vec<Finding>,
}

impl<'a> Renderer<'a> {
    pub fn new(snapshot: &'a Snapshot, purpose: Purpose, secrets: Option<&'a SecretLookup<'a>>) -> Self {
        let without_daemon = if purpose == Purpose::Serve { Severity::Error } else { Severity::Warning };
        let (systems, findings) = (Arc::default(), snapshot.index().findings.clone());
        Self { snapshot, purpose, without_daemon, secrets, systems, findings }
    }

    /// One with findings of its own, for another thread.
    pub fn fork(&self) -> Self {
        Self { systems: self.systems.clone(), findings: Vec::new(), ..*self }
    }

    pub fn awaited(&mut self, members: Members<'a>) -> Outcome<Vec<&'a MachineConfig>> {
        members.map_err(|waiting| vec![self.findings.push_mut(waiting).clone()])
    }

    fn note_os(&mut self, pool: &'a Pool, members: &[&MachineConfig]) {
        Arc::make_mut(&mut self.systems).insert(&pool.name, pool.os.or_else(|| stated_os(members)).unwrap_or_default());
    }

    pub fn os_of(&self, pool: &str) -> Os {
        self.systems.get(pool).copied().unwrap_or_default()
    }

    /// Whether it is a pool that the cluster has, though the manifests do not.
    pub fn is_implied(&self, pool: &str) -> bool {
        self.purpose == Purpose::AddToOpenShift && OPENSHIFT_POOLS.contains(&pool)
    }

    /// Takes from `earlier` those whose inputs are as they were, and keeps every outcome in `kept`.
    pub fn pools(
        &mut self,
        all: Vec<(&'a Pool, Members<'a>)>,
        mut earlier: Renderings<Rendered>,
        kept: &mut Renderings<Rendered>,
    ) -> Pools {
        let packs = self.purpose == Purpose::Serve && all.len() > MOST_POOLS_UNPACKED;
        let (mut pools, mut done, mut jobs) = (Pools::new(), Vec::new(), Vec::new());
        for (pool, members) in all {
            let Ok(members) = self.awaited(members).map_err(|errors| pools.insert(pool.name.clone(), Err(errors)))
            else {
                continue;
            };
            self.note_os(pool, &members);
            let key = self.pool_key(pool, &members);
            match key.and_then(|key| earlier.remove(&key)) {
                Some(known) => done.push((pool, key, known)),
                None => jobs.push((pool, key, members)),
            }
        }
        drop(earlier);
        done.extend(run_all(jobs, MOST_POOLS_UNPACKED, |packer, (pool, key, members)| {
            let mut own = self.fork();
            let outcome =
                own.pool(pool, members).map(|rendered| if packs { rendered.packed(packer) } else { rendered });
            (pool, key, (outcome, own.findings))
        }));
        for (pool, key, known) in done {
            self.findings.extend_from_slice(&known.1);
            pools.insert(pool.name.clone(), known.0.clone());
            kept.extend(key.map(|key| (key, known)));
        }
        pools
    }

    fn pool_key(&self, pool: &Pool, members: &[&MachineConfig]) -> Option<Key> {
        let controller = self.snapshot.controller_config().map(|controller| &*controller.object);
        let objects = [&*pool.object].into_iter().chain(controller).chain(members.iter().map(|member| &*member.object));
        let context = || format!("{} {}", pool.has_folder, Vec::from_iter(self.snapshot.awaited_by(pool)).join(","));
        self.may_cache().then(|| cache::key(objects, &context()))
    }

    pub fn may_cache(&self) -> bool {
        self.purpose == Purpose::Serve && self.snapshot.index().has_only_local_errors()
    }

    fn pool(&mut self, pool: &Pool, members: Vec<&'a MachineConfig>) -> Outcome<Rendered> {
        let controller = self.snapshot.controller_config();
        let merged = Merged::new(members, controller);
        let mut findings = pool.findings.clone();
        findings.extend(self.snapshot.index().clash(POOL, &pool.name).cloned());
        findings.extend(self.lacks_members(pool, &merged));
        findings.extend(self.weigh(&merged, merged.hazards(None, self.os_of(&pool.name))));
        if controller.is_none() && self.purpose != Purpose::AddToOpenShift {
            findings.extend(plain_host::findings(&merged, self.without_daemon, "there is no ControllerConfig"));
        }
        if controller.is_some() {
            findings.extend(merged.trace(secrets_for_daemon(&merged)));
        }
        self.judge(&merged, findings)?;
        let refuse = |cause: &str| pool.object.finding(Severity::Error, &["metadata"], cause);
        let rendered = self.finish(merged, &format!("{RENDER_PREFIX}{}", pool.name), &refuse, Some(pool))?;
        let too_large = size::too_large_for_etcd(&rendered);
        self.findings.extend(
            too_large.map(|cause| pool.object.finding(Severity::Warning, &[], &cause).with_id(Rule::RenderSize)),
        );
        Ok(rendered)
    }

    pub fn role(&mut self, role: &str, members: Vec<&'a MachineConfig>) -> Outcome<Rendered> {
        let merged = Merged::new(members, self.snapshot.controller_config());
        self.judge(&merged, Vec::new())?;
        self.finish(merged, &format!("{RENDER_PREFIX}{role}"), &|cause| Finding::error(role, cause), None)
    }

    /// To replace OpenShift's renderer, ours must render the accounts that it does. Folders are ours alone.
    pub fn weigh(&self, merged: &Merged, mut hazards: Problems) -> Vec<Finding> {
        let has_folder = merged.members.iter().any(|member| member.object.folder_file().is_some());
        if matches!(self.purpose, Purpose::Serve | Purpose::Offline) && !has_folder {
            let of_accounts =
                hazards.0.iter_mut().filter(|it| matches!(it.rule, Rule::DuplicateId | Rule::InvalidAccount));
            of_accounts.for_each(|hazard| hazard.severity = Severity::Warning);
        }
        merged.trace(hazards)
    }

    /// Those of one role would meet in a pool, so they are checked together.
    pub fn check_unselected(&mut self, machine_configs: Vec<&'a MachineConfig>) {
        let has_pools = self.snapshot.pools().next().is_some() && !self.snapshot.is_incomplete();
        let group =
            |config: &'a MachineConfig| config.role().ok_or((!config.object.is_common()).then(|| config.name()));
        for (role, members) in grouped(machine_configs, group) {
            let warning = match role {
                Ok(role) if role == BOOTSTRAP_ROLE || self.is_implied(role) => None,
                Err(None) => Some((Rule::NotServed, "it is not served, as no pool has a folder in pools/".to_owned())),
                _ if !has_pools => None,
                Ok(role) => Some((Rule::Unselected, format!("no pool selects it; its role is {}", quoted_word(role)))),
                Err(_) => Some((Rule::Unselected, "no pool selects it; it has no role label".to_owned())),
            };
            if let Some((rule, cause)) = warning {
                let at_labels =
                    |it: &&MachineConfig| it.object.finding(Severity::Warning, &["metadata", "labels"], &cause);
                self.findings.extend(members.iter().map(|member| at_labels(member).with_id(rule)));
            }
            let merged = Merged::new(members, None);
            self.findings.extend(merged.host_findings());
            self.findings.extend(self.missing_secrets(&merged));
            let hazards = merged.hazards(None, stated_os(&merged.members).unwrap_or_default());
            self.findings.extend(self.weigh(&merged, hazards));
            if self.errors_of_members(&merged).next().is_none() {
                // MachineConfigs that are not here could still fix these.
                let doubts = merged.validation_errors().into_iter();
                self.findings.extend(doubts.map(|doubt| Finding { severity: Severity::Warning, ..doubt }));
            }
        }
    }

    fn lacks_members(&self, pool: &Pool, merged: &Merged) -> Option<Finding> {
        let absent = Vec::from_iter(self.snapshot.awaited_by(pool));
        let selector = ["spec", "machineConfigSelector"];
        let (fields, cause) = if !absent.is_empty() {
            (
                ["metadata", "annotations"],
                format!(
                    "it waits for the MachineConfigs {}, which {EXPECTS_ANNOTATION} lists",
                    listed(absent.into_iter())
                ),
            )
        } else if pool.has_folder
            || OPENSHIFT_POOLS
                .iter()
                .any(|own| self.is_implied(own) && (pool.selector.takes_role(own) || pool.name == *own))
        {
            return None;
        } else if pool.selector.is_empty() {
            (selector, "spec.machineConfigSelector is empty, so it selects no MachineConfig".to_owned())
        } else if merged.members.is_empty() && !self.snapshot.is_incomplete() {
            (selector, "spec.machineConfigSelector selects no MachineConfig".to_owned())
        } else {
            return None;
        };
        Some(pool.object.finding(Severity::Error, &fields, &cause).with_id(Rule::EmptyPool))
    }

    fn errors_of_members<'m>(&'m self, merged: &'m Merged) -> impl Iterator<Item = &'m Finding> {
        let index = self.snapshot.index();
        let of = |member: &&'m MachineConfig| member.findings.iter().chain(index.clash(MACHINE_CONFIG, member.name()));
        merged.members.iter().flat_map(of).filter(|finding| finding.is_error())
    }

    fn missing_secrets(&self, merged: &Merged) -> Vec<Finding> {
        let mut problems = Problems::default();
        self.secrets.inspect(|lookup| secret::check(&merged.config, lookup, &mut problems));
        merged.trace(problems)
    }

    /// Records the findings along with the merge's own, and fails on any error that bears on it.
    pub fn judge(&mut self, merged: &Merged, mut findings: Vec<Finding>) -> Outcome<()> {
        findings.extend(merged.host_findings());
        findings.extend(self.missing_secrets(merged));
        if self.errors_of_members(merged).next().is_none() {
            findings.extend(merged.validation_errors());
        }
        let own = findings.iter().filter(|finding| finding.is_error());
        let errors = self.snapshot.index().blocking.iter().chain(self.errors_of_members(merged)).chain(own);
        let errors = crate::finding::in_reading_order(errors.take(MOST_ERRORS_A_TARGET).cloned().collect());
        self.findings.extend(findings);
        if errors.is_empty() { Ok(()) } else { Err(errors) }
    }

    pub fn finish(
        &mut self,
        merged: Merged,
        prefix: &str,
        refuse: &dyn Fn(&str) -> Finding,
        owner: Option<&Pool>,
    ) -> Outcome<Rendered> {
        let rendered = merged.finish(prefix, owner);
        if is_valid_name(rendered.name()) {
            return Ok(rendered);
        }
        Err(vec![self.findings.push_mut(refuse(&format!("its rendered name is invalid: {NAME_RULE}"))).clone()])
    }
}

fn secrets_for_daemon(merged: &Merged) -> Problems {
    let mut problems = Problems::default();
    for (resource, _) in secret::references(&merged.config) {
        problems.refuse(Rule::Secret, resource.get("source"), secret::NOT_FOR_THE_DAEMON);
    }
    problems
}

/// On every core, if there are more than `few`. Fewer are not worth starting threads for.
pub fn run_all<J: Send, T: Send>(jobs: Vec<J>, few: usize, run: impl Fn(&mut Packer, J) -> T + Send + Sync) -> Vec<T> {
    // They end with the work, and so give their memory back.
    let threads = (jobs.len() > few).then(|| rayon::ThreadPoolBuilder::new().build().ok()).flatten();
    let mut packer = Packer::default();
    match threads {
        Some(threads) => threads.install(|| {
            jobs.into_par_iter().with_min_len(few / 2).with_max_len(LONGEST_RUN).map_with(packer, run).collect()
        }),
        None => jobs.into_iter().map(|job| run(&mut packer, job)).collect(),
    }
}
