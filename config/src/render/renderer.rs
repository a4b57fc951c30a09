//! Decides, for each pool and overlay, whether its merge may be served, and gathers the reasons.

use std::collections::BTreeMap;

use super::merged::Merged;
use super::overlay::PoolPaths;
use super::{Overlay, Purpose, Rendered, plain_host, size};
use crate::finding::{Finding, Severity, listed, quoted_word};
use crate::manifest::{MACHINE_CONFIG, MachineConfig, Object, POOL, Pool, Snapshot};
use crate::names::{EXPECTS_ANNOTATION, NAME_RULE, POOL_ANNOTATION, is_valid_name};

/// One bad MachineConfig can hold thousands of pools. All of its errors are still among the findings, once.
const MOST_ERRORS_A_TARGET: usize = 100;
/// The installer's bootstrap host has no pool.
const BOOTSTRAP_ROLE: &str = "bootstrap";

type Outcome<T> = Result<T, Vec<Finding>>;

pub struct Renderer<'a> {
    snapshot: &'a Snapshot,
    without_daemon: Severity,
    pub findings: Vec<Finding>,
}

impl<'a> Renderer<'a> {
    pub fn new(snapshot: &'a Snapshot, purpose: Purpose) -> Self {
        let without_daemon = if purpose == Purpose::Serve { Severity::Error } else { Severity::Warning };
        Self { snapshot, without_daemon, findings: snapshot.index().findings.clone() }
    }

    pub fn pool(&mut self, pool: &Pool, members: Vec<&'a MachineConfig>) -> Outcome<Rendered> {
        let controller = self.snapshot.controller_config();
        let merged = Merged::new(members, controller);
        let mut findings = pool.findings.clone();
        findings.extend(self.snapshot.index().clash(POOL, &pool.name).cloned());
        findings.extend(self.lacks_members(pool, &merged));
        if controller.is_none() {
            findings.extend(plain_host::findings(&merged, self.without_daemon, "there is no ControllerConfig"));
        }
        self.judge(&merged, findings)?;
        let rendered = self.finish(merged, &format!("rendered-{}", pool.name), &pool.object, Some(pool))?;
        let too_large = size::too_large_for_etcd(&rendered);
        self.findings.extend(too_large.map(|cause| pool.object.finding(Severity::Warning, &[], &cause)));
        Ok(rendered)
    }

    pub fn role(&mut self, role: &str, members: Vec<&'a MachineConfig>) -> Outcome<Rendered> {
        let merged = Merged::new(members, self.snapshot.controller_config());
        self.judge(&merged, Vec::new())?;
        let first = merged.members[0];
        self.finish(merged, &format!("rendered-{role}"), &first.object, None)
    }

    pub fn overlays(
        &mut self,
        machine_configs: Vec<&'a MachineConfig>,
        pools: &BTreeMap<String, Outcome<Rendered>>,
    ) -> BTreeMap<String, Outcome<Overlay>> {
        let mut pool_paths = PoolPaths::new(pools);
        let by_host = grouped(machine_configs, |config| config.host().unwrap_or_default());
        let named = by_host.into_iter().filter(|(host, _)| is_valid_name(host));
        named.map(|(host, members)| (host.to_owned(), self.overlay(host, members, &mut pool_paths))).collect()
    }

    fn overlay(&mut self, host: &str, members: Vec<&'a MachineConfig>, paths: &mut PoolPaths) -> Outcome<Overlay> {
        let merged = Merged::new(members, None);
        let mut findings = plain_host::findings(&merged, self.without_daemon, "the daemon never sees an overlay");
        let pool = self.pool_of_overlay(&merged, &mut findings);
        findings.extend(merged.trace(paths.compare(&merged.config, pool)));
        self.judge(&merged, findings)?;
        let first = merged.members[0];
        let rendered = self.finish(merged, &format!("overlay-{host}"), &first.object, None)?;
        Ok(Overlay { host: host.to_owned(), pool: pool.map(str::to_owned), rendered })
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
                _ if !pools.is_empty() && !pools.contains_key(pool) => {
                    (Severity::Warning, format!("there is no pool {pool}"))
                }
                _ => continue,
            };
            let fields = ["metadata", "annotations", POOL_ANNOTATION];
            findings.push(member.object.finding(severity, &fields, &format!("{POOL_ANNOTATION}: {cause}")));
        }
        chosen
    }

    /// Those of one role would meet in a pool, so they are checked together.
    pub fn check_unselected(&mut self, machine_configs: impl Iterator<Item = &'a MachineConfig>) {
        let has_pools = self.snapshot.pools().next().is_some() && !self.snapshot.is_incomplete();
        for (role, members) in grouped(machine_configs, |config| config.role().ok_or(config.name())) {
            let cause = match role {
                Ok(role) => format!("no pool selects it; its role is {}", quoted_word(role)),
                Err(_) => "no pool selects it; it has no role label".to_owned(),
            };
            if has_pools && role != Ok(BOOTSTRAP_ROLE) {
                let warning =
                    |member: &&MachineConfig| member.object.finding(Severity::Warning, &["metadata", "labels"], &cause);
                self.findings.extend(members.iter().map(warning));
            }
            let merged = Merged::new(members, None);
            self.findings.extend(merged.host_findings());
            if self.errors_of_members(&merged).next().is_none() {
                // MachineConfigs that are not here could still mend these.
                let doubts = merged.validation_errors().into_iter();
                self.findings.extend(doubts.map(|doubt| Finding { severity: Severity::Warning, ..doubt }));
            }
        }
    }

    fn lacks_members(&self, pool: &Pool, merged: &Merged) -> Option<Finding> {
        let index = self.snapshot.index();
        let expected = pool.annotations.get(EXPECTS_ANNOTATION).filter(|_| pool.status_configuration.is_none());
        let expected = expected.into_iter().flat_map(|names| names.split(',')).map(str::trim);
        let absent: Vec<_> =
            expected.filter(|name| !name.is_empty() && !index.machine_config_objects.contains_key(*name)).collect();
        let selector = ["spec", "machineConfigSelector"];
        let (fields, cause) = if !absent.is_empty() {
            (["metadata", "annotations"], format!("it waits for the MachineConfigs {}", listed(absent.into_iter())))
        } else if pool.selector.is_empty() {
            (selector, "spec.machineConfigSelector is empty, so it selects no MachineConfig".to_owned())
        } else if merged.members.is_empty() && !self.snapshot.is_incomplete() {
            (selector, "spec.machineConfigSelector selects no MachineConfig".to_owned())
        } else {
            return None;
        };
        Some(pool.object.finding(Severity::Error, &fields, &cause))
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

fn grouped<'a, K: Ord>(
    machine_configs: impl IntoIterator<Item = &'a MachineConfig>,
    key: impl Fn(&'a MachineConfig) -> K,
) -> BTreeMap<K, Vec<&'a MachineConfig>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for machine_config in machine_configs {
        groups.entry(key(machine_config)).or_default().push(machine_config);
    }
    groups
}
