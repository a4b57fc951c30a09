//! A mistake in a template shows for each of its hosts, and is reported once.

use std::collections::HashMap;
use std::sync::Arc;

use crate::finding::{Finding, listed};
use crate::manifest::{Host, MachineConfig};

#[derive(Default)]
pub struct SharedFindings<'a> {
    /// By the finding without what a host's values put in it.
    groups: HashMap<Finding, Group<'a>>,
}

struct Group<'a> {
    /// The first host's.
    finding: Finding,
    hosts: Vec<&'a Host>,
}

impl<'a> SharedFindings<'a> {
    /// Takes it if it lies in one of the host's templates.
    pub fn add(&mut self, finding: &Finding, host: Option<&'a Arc<Host>>, members: &[&MachineConfig]) -> bool {
        let mut templates = members.iter().filter_map(|member| member.template.as_ref());
        let Some(host) = host.filter(|_| templates.any(|template| template.file == finding.file)) else { return false };
        let new = || Group { finding: finding.clone(), hosts: Vec::new() };
        let group = self.groups.entry(generalised(finding, &host.name)).or_insert_with(new);
        if group.hosts.last().is_none_or(|last| last.name != host.name) {
            group.hosts.push(host);
        }
        true
    }

    /// Each, with its hosts.
    pub fn finish(&mut self) -> Vec<Finding> {
        for Group { finding, hosts } in self.groups.values_mut() {
            finding.message += &match hosts[..] {
                [only] => format!(" (for the host {}, at {})", only.name, only.place()),
                _ => format!(" (for {} hosts: {})", hosts.len(), listed(hosts.iter().map(|host| host.name.as_str()))),
            };
        }
        let mut findings = Vec::from_iter(self.groups.values().map(|group| group.finding.clone()));
        findings.sort_by(|a, b| a.message.cmp(&b.message));
        findings
    }

    /// One host's errors, in the words of [`Self::finish`].
    pub fn as_reported(&self, errors: Vec<Finding>, host: &str) -> Vec<Finding> {
        let reported =
            |error: Finding| self.groups.get(&generalised(&error, host)).map_or(error, |it| it.finding.clone());
        errors.into_iter().map(reported).collect()
    }
}

/// A place comes before the last colon. After it, values show as paths, numbers, quoted words or the host's name.
fn generalised(finding: &Finding, host: &str) -> Finding {
    let cause = finding.message.rsplit(": ").next().unwrap_or_default();
    let is_a_value = |word: &str| {
        !word.starts_with('`')
            && (word.len() < 3
                || word.trim_end_matches([',', ';', ')']) == host
                || word.contains(|it: char| it.is_ascii_digit() || "/\".".contains(it)))
    };
    Finding { message: cause.split(' ').filter(|word| !is_a_value(word)).collect(), ..finding.clone() }
}
