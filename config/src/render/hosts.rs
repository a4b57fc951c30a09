//! Renders each host's overlay: its templates, filled in, and then its own MachineConfigs.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::cache::{self, Key, Outcome, Renderings};
use super::merged::{Merged, stated_os};
use super::renderer::{Pools, Renderer, run_all};
use super::selection::HostMembers;
use super::shared_findings::SharedFindings;
use super::{overlay, plain_host};
use crate::finding::{Finding, Severity, listed, quoted_word};
use crate::hazards::Os;
use crate::manifest::{Declared, Host, MachineConfig, Overlay, Rendered};
use crate::names::{NAME_RULE, POOL_ANNOTATION, is_valid_name};
use crate::packing::Packer;
use crate::rule::Rule;
use crate::schema::{Problem, Problems, closest};

/// For an overlay that names no pool. The server compares it with any other when a host asks.
const MOST_POOLS_COMPARED: usize = 32;
const FEW_OVERLAYS: usize = 64;

/// A host that nothing holds before it is rendered.
struct Job<'a> {
    name: &'a str,
    host: Option<&'a Arc<Host>>,
    members: Vec<&'a MachineConfig>,
    key: Option<Key>,
}

impl<'a> Renderer<'a> {
    /// Takes from `earlier` those whose inputs are as they were, and keeps every outcome in `kept`.
    pub fn overlays(
        &mut self,
        hosts: Vec<HostMembers<'a>>,
        pools: &Pools,
        mut earlier: Renderings<Overlay>,
        kept: &mut Renderings<Overlay>,
    ) -> BTreeMap<String, Outcome<Overlay>> {
        let (mut overlays, mut done, mut jobs) = (BTreeMap::new(), Vec::new(), Vec::new());
        for HostMembers { name, host, members } in hosts {
            match self.awaited(members).and_then(|members| self.check_host(name, host, &members).map(|()| members)) {
                Err(errors) => drop(overlays.insert(name.to_owned(), Err(errors))),
                Ok(members) => {
                    let job = Job { name, host, key: self.overlay_key(host, &members, pools), members };
                    match job.key.and_then(|key| earlier.remove(&key)) {
                        Some(known) => done.push((job, known)),
                        None => jobs.push(job),
                    }
                }
            }
        }
        drop(earlier);
        let run = |packer: &mut Packer, job: Job<'a>| {
            let mut own = self.fork();
            let outcome = own.overlay(&job, pools, packer);
            (job, (outcome, own.findings))
        };
        done.extend(run_all(jobs, FEW_OVERLAYS, run));
        done.sort_by_key(|(job, _)| job.name);

        let mut shared = SharedFindings::default();
        for (job, (_, findings)) in &done {
            self.findings
                .extend(findings.iter().filter(|finding| !shared.add(finding, job.host, &job.members)).cloned());
        }
        self.findings.extend(shared.finish());
        for (job, known) in done {
            let outcome = known.0.clone().map_err(|errors| shared.as_reported(errors, job.name));
            overlays.insert(job.name.to_owned(), outcome);
            kept.extend(job.key.map(|key| (key, known)));
        }
        overlays
    }

    /// Fails on the mistakes in the Host itself.
    fn check_host(&mut self, name: &str, host: Option<&Arc<Host>>, members: &[&MachineConfig]) -> Outcome<()> {
        let (index, known) = (self.snapshot.index(), self.findings.len());
        let Some(host) = host else {
            let cause = format!("it is a template, and no Host is named {name}; add a row for it to hosts.csv");
            let templates = members.iter().filter(|member| member.object.is_template());
            self.findings
                .extend(templates.map(|it| it.object.finding(Severity::Error, &[], &cause).with_id(Rule::Template)));
            return if self.findings.len() == known { Ok(()) } else { Err(self.findings[known..].to_vec()) };
        };
        let pool = &host.spec.pool;
        if is_valid_name(pool) && !self.may_have_pool(pool) {
            let names = index.pools.keys().map(String::as_str);
            let hint = closest(pool, names.clone())
                .map_or_else(|| format!("the pools are {}", listed(names)), |meant| format!("did you mean {meant}?"));
            self.findings.push(host.error(Rule::UnknownPool, &format!("pool: the pool {pool} is unknown; {hint}")));
        }
        let errors = Vec::from_iter(index.hosts.errors_of(host).chain(&self.findings[known..]).cloned());
        if errors.is_empty() { Ok(()) } else { Err(errors) }
    }

    /// Where there are no pools at all, they are in other files.
    fn may_have_pool(&self, name: &str) -> bool {
        let pools = &self.snapshot.index().pools;
        pools.is_empty() || pools.contains_key(name) || self.is_implied(name) || self.snapshot.is_incomplete()
    }

    fn overlay_key(&self, host: Option<&Arc<Host>>, members: &[&MachineConfig], pools: &Pools) -> Option<Key> {
        let named = match host {
            Some(host) => vec![Some(host.spec.pool.as_str())],
            None => members.iter().map(|member| member.pool_annotation.as_deref()).collect(),
        };
        let compared = named.into_iter().flat_map(|pool| compared_pools(pool, pools)).map(|(name, render)| {
            format!("{name} {} {},", self.os_of(name), render.as_ref().map_or("", Rendered::name))
        });
        let values = serde_json::to_string(&host.map(|host| (&host.name, &host.uid, &host.spec))).ok()?;
        let context = compared.chain([pools.len().min(2).to_string(), values]).collect::<String>();
        self.may_cache().then(|| cache::key(members.iter().map(|member| &*member.object), &context))
    }

    fn overlay(
        &mut self,
        Job { name, host, members, .. }: &Job,
        pools: &Pools,
        packer: &mut Packer,
    ) -> Outcome<Overlay> {
        let filled = Vec::from_iter(members.iter().map(|member| member.filled_for((*host)?)));
        self.findings.extend(filled.iter().flatten().flat_map(|config| config.findings.iter().cloned()));
        let filled = Vec::from_iter(
            filled.into_iter().zip(members).map(|(filled, member)| filled.or_else(|| member.unpacked())),
        );
        let members = members.iter().zip(&filled).map(|(member, filled)| filled.as_ref().unwrap_or(member));
        let mut merged = Merged::new(members.collect(), None);
        if host.is_some() {
            merged.hash = super::name::own_hash;
        }
        let mut findings = plain_host::findings(&merged, self.without_daemon, "the daemon never sees an overlay");
        let pool = self.pool_of_overlay(host.map(|host| host.spec.pool.as_str()), &merged, &mut findings);
        findings.extend(merged.trace(compare_with_pools(&merged, pool, pools)));
        findings.extend(self.weigh(&merged, self.hazards_of_overlay(&merged, pool, pools)));
        self.judge(&merged, findings)?;
        let first = merged.members.first().copied();
        let refuse = |cause: &str| match (host, first) {
            (None, Some(first)) => first.object.finding(Severity::Error, &["metadata"], cause),
            _ => Finding::error(host.map_or("", |host| &host.file), format!("Host {name}: {cause}")),
        };
        let rendered = self.finish(merged, &format!("overlay-{name}"), &refuse, None)?;
        Ok(Overlay::new(&rendered, pool.map(str::to_owned), host.map(|host| Declared::from(&**host)), packer))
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

    /// `declared` is its Host's.
    fn pool_of_overlay<'m>(
        &self,
        declared: Option<&'m str>,
        merged: &Merged<'m>,
        findings: &mut Vec<Finding>,
    ) -> Option<&'m str> {
        let (mut chosen, other) =
            (declared, if declared.is_some() { "its Host" } else { "another overlay of this host" });
        for member in &merged.members {
            let Some(pool) = member.pool_annotation.as_deref() else { continue };
            let (severity, cause) = match *chosen.get_or_insert(pool) {
                _ if !is_valid_name(pool) => (Severity::Error, NAME_RULE.to_owned()),
                first if first != pool => (Severity::Error, format!("{other} says {}", quoted_word(first))),
                _ if !self.may_have_pool(pool) => (Severity::Warning, format!("there is no pool {pool}")),
                _ => continue,
            };
            let fields = ["metadata", "annotations", POOL_ANNOTATION];
            let finding = member.object.finding(severity, &fields, &format!("{POOL_ANNOTATION}: {cause}"));
            findings.push(finding.with_id(Rule::UnknownPool));
        }
        chosen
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
