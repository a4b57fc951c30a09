//! Gives each candidate today's values of the secrets that it uses, whether it is new, pinned or held.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use mcs_config::{Additions, Finding, Rendered, Rule, SecretName, SecretValue, SecretValues};

use super::Candidate;

/// Maps each secret to its value, or to a clause that says why there is none.
pub type SecretReads = BTreeMap<SecretName, Result<SecretValue, String>>;

pub trait SecretSource: Send {
    /// Reads the wanted secrets, and may block for a moment. Returns `None` if they are the same as last time, or
    /// cannot be known now.
    fn read(&mut self, wanted: &BTreeSet<SecretName>) -> Option<SecretReads>;
}

#[derive(Default)]
pub struct Secrets {
    pub source: Option<Box<dyn SecretSource>>,
    pub wanted: BTreeSet<SecretName>,
    reads: SecretReads,
}

/// Additions with their secrets, which many candidates share. The key is the additions that they were made from, and
/// the secrets that were added.
pub type SharedAdditions = HashMap<(*const Additions, Vec<SecretName>), Arc<Additions>>;

impl Secrets {
    /// Reads the wanted secrets again, and returns whether any has changed.
    pub fn refresh(&mut self) -> bool {
        let Some(source) = &mut self.source else { return false };
        let Some(reads) = source.read(&self.wanted) else { return false };
        if reads == self.reads {
            return false;
        }
        self.reads = reads;
        true
    }

    /// Returns the values of those secrets, or an error for each that is missing.
    fn values(&self, names: &[SecretName]) -> Result<SecretValues, Vec<Finding>> {
        let mut values = SecretValues::new();
        let mut errors = Vec::new();
        for name in names {
            let read = self.reads.get(name).cloned().unwrap_or_else(|| Err("it cannot be read now".to_owned()));
            match read {
                Ok(value) => {
                    values.insert(name.clone(), value);
                }
                Err(cause) => errors.push(Finding::error(&name.to_string(), cause).with_id(Rule::Secret)),
            }
        }
        if errors.is_empty() { Ok(values) } else { Err(errors) }
    }

    pub fn check(&self, rendered: &Rendered) -> Result<(), Vec<Finding>> {
        rendered.check_secrets(&self.values(&rendered.secrets())?)
    }

    /// Returns the candidate with today's values of its secrets among its additions.
    pub fn give_to(&self, candidate: &Candidate, shared: &mut SharedAdditions) -> Result<Candidate, Vec<Finding>> {
        let names = candidate.render.secrets();
        if names.is_empty() {
            return Ok(candidate.clone());
        }
        let additions = match shared.entry((Arc::as_ptr(&candidate.additions), names)) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => {
                let (_, names) = place.key();
                let additions = Additions { secrets: self.values(names)?, ..Additions::clone(&candidate.additions) };
                place.insert(Arc::new(additions)).clone()
            }
        };
        Ok(Candidate { additions, ..candidate.clone() })
    }
}

/// Whether the finding is one of the errors for a secret that cannot be read.
pub fn is_missing(finding: &Finding) -> bool {
    finding.id == Rule::Secret && finding.file.starts_with("secret:")
}
