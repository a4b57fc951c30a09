//! Decides, for each pool and overlay, whether its merge may be served, and gathers the reasons.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::cache::{self, Key, Outcome, Renderings};
use super::merged::{Merged, stated_os};
use super::selection::{Members, grouped};
use super::{Overlay, Purpose, Rendered, overlay, plain_host, size};
use crate::finding::{Finding, Severity, listed, quoted_word};
use crate::hazards::Os;
use crate::manifest::{MACHINE_CONFIG, MachineConfig, Object, POOL, Pool, Snapshot};
use crate::names::{
    BOOTSTRAP_ROLE, EXPECTS_ANNOTATION, NAME_RULE, OPENSHIFT_POOLS, POOL_ANNOTATION, RENDER_PREFIX, is_valid_name,
};
use crate::rule::Rule;
use crate::schema::{Problem, Problems};

/// One bad MachineConfig can hold thousands of pools. All of its errors are still among the findings, once.
const MOST_ERRORS_A_TARGET: usize = 100;

/// For an overlay that names no pool. The server compares it with any other when a host asks.
const MOST_POOLS_COMPARED: usize = 32;

type Pools = BTreeMap<String, Outcome<Rendered>>;

pub struct Renderer<'a> {
    snapshot: &'a Snapshot,
    purpose: Purpose,
    without_daemon: Severity,
    /// By pool.
    systems: HashMap<&'a str, Os>,
    pub findings: Vec<Finding>,
}

impl<'a> Renderer<'a> {
    pub fn new(snapshot: &'a Snapshot, purpose: Purpose) -> Self {
        let without_daemon = if purpose == Purpose::Serve { Severity::Error } else { Severity::Warning };
        Self { snapshot, purpose, without_daemon, systems: HashMap::new(), findings: snapshot.index().findings.clone() }
    }

    pub fn awaited(&mut self, members: Members<'a>) -> Outcome<Vec<&'a MachineConfig>> {
        members.map_err(|waiting| vec![self.findings.push_mut(waiting).clone()])
    }

    pub fn note_os(&mut self, pool: &'a Pool, members: &[&MachineConfig]) {
        self.systems.insert(&pool.name, pool.os.or_else(|| stated_os(members)).unwrap_or_default());
    }

    fn os_of(&self, pool: &str) -> Os {
        self.systems.get(pool).copied().unwrap_or_default()
    }

    /// Whether it is a pool that the cluster has, though the manifests do not.
    fn is_implied(&self, pool: &str) -> bool {
        self.purpose == Purpose::AddToOpenShift && OPENSHIFT_POOLS.contains(&pool)
    }

    /// Takes the outcome from `earlier`, or else makes it, and keeps it in `kept`.
    pub fn cached<T: Clone>(
        &mut self,
        key: Option<Key>,
        earlier: &mut Renderings<T>,
        kept: &mut Renderings<T>,
        make: impl FnOnce(&mut Self) -> Outcome<T>,
    ) -> Outcome<T> {
        let Some(key) = key else { return make(self) };
        let (outcome, findings) = earlier.remove(&key).unwrap_or_else(|| {
            let known = self.findings.len();
            (make(self), self.findings.split_off(known))
        });
        self.findings.extend_from_slice(&findings);
        kept.insert(key, (outcome.clone(), findings));
        outcome
    }

    pub fn pool_key(&self, pool: &Pool, members: &[&MachineConfig]) -> Option<Key> {
        let controller = self.snapshot.controller_config().map(|controller| &*controller.object);
        let objects = [&*pool.object].into_iter().chain(controller).chain(members.iter().map(|member| &*member.object));
        let context = || format!("{} {}", pool.has_folder, Vec::from_iter(self.snapshot.awaited_by(pool)).join(","));
        self.may_cache().then(|| cache::key(objects, &context()))
    }

    pub fn overlay_key(&self, members: &[&MachineConfig], pools: &Pools) -> Option<Key> {
        let named = members.iter().map(|member| member.pool_annotation.as_deref());
        let compared = named.flat_map(|pool| compared_pools(pool, pools)).map(|(name, render)| {
            format!("{name} {} {},", self.os_of(name), render.as_ref().map_or("", Rendered::name))
        });
        let context = compared.chain([pools.len().min(2).to_string()]).collect::<String>();
        self.may_cache().then(|| cache::key(members.iter().map(|member| &*member.object), &context))
    }

    fn may_cache(&self) -> bool {
        self.purpose == Purpose::Serve && self.snapshot.index().has_only_local_errors()
    }

    pub fn pool(&mut self, pool: &Pool, members: Vec<&'a MachineConfig>) -> Outcome<Rendered> {
        let controller = self.snapshot.controller_config();
        let merged = Merged::new(members, controller);
        let mut findings = pool.findings.clone();
        findings.extend(self.snapshot.index().clash(POOL, &pool.name).cloned());
        findings.extend(self.lacks_members(pool, &merged));
        findings.extend(self.weigh(&merged, merged.hazards(None, self.os_of(&pool.name))));
        if controller.is_none() && self.purpose != Purpose::AddToOpenShift {
            findings.extend(plain_host::findings(&merged, self.without_daemon, "there is no ControllerConfig"));
        }
        self.judge(&merged, findings)?;
        let rendered = self.finish(merged, &format!("{RENDER_PREFIX}{}", pool.name), &pool.object, Some(pool))?;
        let too_large = size::too_large_for_etcd(&rendered);
        self.findings.extend(
            too_large.map(|cause| pool.object.finding(Severity::Warning, &[], &cause).with_id(Rule::RenderSize)),
        );
        Ok(rendered)
    }

    pub fn role(&mut self, role: &str, members: Vec<&'a MachineConfig>) -> Outcome<Rendered> {
        let merged = Merged::new(members, self.snapshot.controller_config());
        self.judge(&merged, Vec::new())?;
        let first = merged.members[0];
        self.finish(merged, &format!("{RENDER_PREFIX}{role}"), &first.object, None)
    }

    pub fn overlay(&mut self, host: &str, members: Vec<&'a MachineConfig>, pools: &Pools) -> Outcome<Overlay> {
        let merged = Merged::new(members, None);
        let mut findings = plain_host::findings(&merged, self.without_daemon, "the daemon never sees an overlay");
        let pool = self.pool_of_overlay(&merged, &mut findings);
        findings.extend(merged.trace(compare_with_pools(&merged, pool, pools)));
        findings.extend(self.weigh(&merged, self.hazards_of_overlay(&merged, pool, pools)));
        self.judge(&merged, findings)?;
        let first = merged.members[0];
        let rendered = self.finish(merged, &format!("overlay-{host}"), &first.object, None)?;
        Ok(Overlay { host: host.to_owned(), pool: pool.map(str::to_owned), rendered })
    }

    /// To replace OpenShift's renderer, ours must render the accounts that it does. Folders are ours alone.
    fn weigh(&self, merged: &Merged, mut hazards: Problems) -> Vec<Finding> {
        let has_folder = merged.members.iter().any(|member| member.object.folder_file().is_some());
        if matches!(self.purpose, Purpose::Serve | Purpose::Offline) && !has_folder {
            let of_accounts =
                hazards.0.iter_mut().filter(|it| matches!(it.rule, Rule::DuplicateId | Rule::InvalidAccount));
            of_accounts.for_each(|hazard| hazard.severity = Severity::Warning);
        }
        merged.trace(hazards)
    }

    /// Where its pool is not known, only those that it has over every pool.
    fn hazards_of_overlay(&self, merged: &Merged, named: Option<&str>, pools: &Pools) -> Problems {
        let (own_os, mut shared) = (stated_os(&merged.members), None::<Problems>);
        for (name, pool) in compared_pools(named, pools) {
            let (os, Ok(pool)) = (self.os_of(name), pool) else { return Problems::default() };
            let os = own_os.filter(|_| named.is_none() && os != Os::Other).unwrap_or(os);
            let mut found = merged.hazards(Some(&overlay::base_of(&merged.config, pool, os)), os);
            if let Some(earlier) = &shared {
                let earlier: HashSet<_> = earlier.0.iter().map(Problem::to_string).collect();
                found.0.retain(|problem| earlier.contains(&problem.to_string()));
            }
            if shared.insert(found).0.is_empty() {
                break;
            }
        }
        shared.unwrap_or_else(|| merged.hazards(None, own_os.unwrap_or_default()))
    }

    fn pool_of_overlay(&self, merged: &Merged<'a>, findings: &mut Vec<Finding>) -> Option<&'a str> {
        let (pools, mut chosen) = (&self.snapshot.index().pools, None);
        for member in &merged.members {
            let Some(pool) = member.pool_annotation.as_deref() else { continue };
            let (severity, cause) = match *chosen.get_or_insert(pool) {
                _ if !is_valid_name(pool) => (Severity::Error, NAME_RULE.to_owned()),
                first if first != pool => {
                    (Severity::Error, format!("another overlay of this host says {}", quoted_word(first)))
                }
                _ if !pools.is_empty() && !pools.contains_key(pool) && !self.is_implied(pool) => {
                    (Severity::Warning, format!("there is no pool {pool}"))
                }
                _ => continue,
            };
            let fields = ["metadata", "annotations", POOL_ANNOTATION];
            let finding = member.object.finding(severity, &fields, &format!("{POOL_ANNOTATION}: {cause}"));
            findings.push(finding.with_id(Rule::UnknownPool));
        }
        chosen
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

    /// Records the findings along with the merge's own, and fails on any error that bears on it.
    fn judge(&mut self, merged: &Merged, mut findings: Vec<Finding>) -> Outcome<()> {
        findings.extend(merged.host_findings());
        if self.errors_of_members(merged).next().is_none() {
            findings.extend(merged.validation_errors());
        }
        let own = findings.iter().filter(|finding| finding.is_error());
        let errors = self.snapshot.index().blocking.iter().chain(self.errors_of_members(merged)).chain(own);
        let errors = crate::finding::in_reading_order(errors.take(MOST_ERRORS_A_TARGET).cloned().collect());
        self.findings.extend(findings);
        if errors.is_empty() { Ok(()) } else { Err(errors) }
    }

    fn finish(&mut self, merged: Merged, prefix: &str, named_by: &Object, owner: Option<&Pool>) -> Outcome<Rendered> {
        let rendered = merged.finish(prefix, owner);
        if is_valid_name(rendered.name()) {
            return Ok(rendered);
        }
        let error =
            named_by.finding(Severity::Error, &["metadata"], &format!("its rendered name is invalid: {NAME_RULE}"));
        self.findings.push(error.clone());
        Err(vec![error])
    }
}

fn compared_pools<'p>(named: Option<&str>, pools: &'p Pools) -> Vec<(&'p String, &'p Outcome<Rendered>)> {
    match named {
        Some(name) => Vec::from_iter(pools.get_key_value(name)),
        None => pools.iter().take(MOST_POOLS_COMPARED).collect(),
    }
}

/// A conflict is an error where the host's pool is known, and otherwise only a possibility.
fn compare_with_pools(overlay: &Merged, named: Option<&str>, pools: &Pools) -> Problems {
    let rendered =
        compared_pools(named, pools).into_iter().filter_map(|(name, pool)| Some((name, pool.as_ref().ok()?)));
    let mut problems =
        Vec::from_iter(rendered.flat_map(|(name, pool)| overlay::compare(&overlay.config, pool, name).0));
    // Overriding the pool is what a host's folder is for.
    let has_folder = overlay.members.iter().any(|member| member.object.folder_file().is_some());
    problems.retain(|problem| !has_folder || problem.rule != Rule::OverlayOverride);
    if named.is_none() && pools.len() > 1 {
        let mut seen = HashSet::new();
        problems.retain(|problem| seen.insert((problem.severity, problem.place.to_string())));
        problems.iter_mut().for_each(|problem| problem.severity = Severity::Warning);
    }
    Problems(problems)
}
