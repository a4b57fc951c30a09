//! A snapshot's Hosts by name, and what two of them must not share.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::Host;
use crate::finding::{Finding, shortened};
use crate::names::is_valid_name;
use crate::rule::Rule;

#[derive(Default)]
pub(crate) struct HostIndex {
    /// The first Host of each valid name.
    pub by_name: BTreeMap<String, Arc<Host>>,
    /// Whether some Host's name is unusable. It may be a slip in the name of any other.
    pub has_unnamed: bool,
    pub findings: Vec<Finding>,
    /// The first clash of each host, by its name. Either of two Hosts may be the wrong one, so a clash holds both.
    clashes: HashMap<String, Vec<Finding>>,
}

impl HostIndex {
    pub fn new(hosts: &[Arc<Host>]) -> Self {
        let mut index = Self::default();
        let mut first_by_identity = HashMap::new();
        let mut ordered = Vec::from_iter(hosts);
        ordered.sort_by_key(|host| (&host.file, host.line));
        for host in ordered {
            index.findings.extend_from_slice(&host.findings);
            if !is_valid_name(&host.name) {
                index.has_unnamed = true;
                continue;
            }
            let first = index.by_name.entry(host.name.clone()).or_insert_with(|| host.clone());
            if !Arc::ptr_eq(first, host) {
                let cause = format!("the name is used twice; the other is at {}", first.place());
                index.report(host.error(Rule::DuplicateName, &cause), &[host]);
                continue;
            }
            for (noun, value) in host.identities() {
                let first = *first_by_identity.entry((noun, value.to_ascii_lowercase())).or_insert(host);
                if first.name != host.name {
                    let cause =
                        format!("its {noun} {} is also that of {}, at {}", shortened(value), first.name, first.place());
                    index.report(host.error(Rule::DuplicateHardware, &cause), &[first, host]);
                }
            }
        }
        index
    }

    fn report(&mut self, finding: Finding, held: &[&Arc<Host>]) {
        for host in held {
            self.clashes.entry(host.name.clone()).or_insert_with(|| vec![finding.clone()]);
        }
        self.findings.push(finding);
    }

    pub fn errors_of<'a>(&'a self, host: &'a Host) -> impl Iterator<Item = &'a Finding> {
        let clashes = self.clashes.get(&host.name).into_iter().flatten();
        host.findings.iter().chain(clashes).filter(|finding| finding.is_error())
    }
}
