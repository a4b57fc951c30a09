//! Gives each candidate today's values of the secrets that it uses, whether it is new, pinned or held.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use mcs_config::{Additions, Finding, Rendered, Rule, SecretName, SecretValue, SecretValues};

use super::Candidate;

/// Each value, or a clause that says why there is none.
pub type SecretReads = BTreeMap<SecretName, Result<SecretValue, String>>;

pub trait SecretSource: Send {
    /// `None` if that is the same as last time, or cannot be known now. It may block for a moment.
    fn read(&mut self, wanted: &BTreeSet<SecretName>) -> Option<SecretReads>;
}

#[derive(Default)]
pub struct Secrets {
    pub source: Option<Box<dyn SecretSource>>,
    pub wanted: BTreeSet<SecretName>,
    reads: SecretReads,
}

/// By the additions that they were made from, and the secrets that were added.
pub type SharedAdditions = HashMap<(*const Additions, Vec<SecretName>), Arc<Additions>>;

impl Secrets {
    /// Returns whether any has changed.
    pub fn refresh(&mut self) -> bool {
        let news =
            self.source.as_mut().and_then(|source| source.read(&self.wanted)).filter(|reads| *reads != self.reads);
        news.map(|reads| self.reads = reads).is_some()
    }

    /// Or an error for each that is missing.
    fn values(&self, names: &[SecretName]) -> Result<SecretValues, Vec<Finding>> {
        let (mut values, mut errors) = (SecretValues::new(), Vec::new());
        for name in names {
            match self.reads.get(name).cloned().unwrap_or_else(|| Err("it cannot be read now".to_owned())) {
                Ok(value) => drop(values.insert(name.clone(), value)),
                Err(cause) => errors.push(Finding::error(&name.to_string(), cause).with_id(Rule::Secret)),
            }
        }
        if errors.is_empty() { Ok(values) } else { Err(errors) }
    }

    pub fn check(&self, rendered: &Rendered) -> Result<(), Vec<Finding>> {
        rendered.check_secrets(&self.values(&rendered.secrets())?)
    }

    pub fn give_to(&self, candidate: &Candidate, shared: &mut SharedAdditions) -> Result<Candidate, Vec<Finding>> {
        let key = (Arc::as_ptr(&candidate.additions), candidate.render.secrets());
        let additions = match shared.get(&key) {
            _ if key.1.is_empty() => candidate.additions.clone(),
            Some(additions) => additions.clone(),
            None => {
                let additions = Additions { secrets: self.values(&key.1)?, ..Additions::clone(&candidate.additions) };
                shared.entry(key).or_insert(additions.into()).clone()
            }
        };
        Ok(Candidate { additions, ..candidate.clone() })
    }
}

/// Whether it is one of the errors for a secret that cannot be read.
pub fn is_missing(finding: &Finding) -> bool {
    finding.id == Rule::Secret && finding.file.starts_with("secret:")
}
