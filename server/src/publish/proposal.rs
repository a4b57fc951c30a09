//! What a source wants served, and its form in the store.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Result, anyhow};
use mcs_config::{Additions, Finding, Origins, PIN_ANNOTATION, Rendered, Renders, Snapshot};
use mcs_store::{Digest, Render, Served, Store, Target};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A target that is absent is deleted. One with findings keeps what it serves.
#[derive(Default)]
pub struct Proposal {
    pub targets: BTreeMap<Target, Result<Candidate, Vec<Finding>>>,
    /// Targets whose candidate is not their newest inputs, and why.
    pub held: BTreeMap<Target, Vec<Finding>>,
    /// Every warning and error, whether or not it holds a target.
    pub findings: Vec<Finding>,
    /// The files and objects that it was made from.
    pub inputs: BTreeSet<String>,
}

#[derive(Clone)]
pub struct Candidate {
    pub rendered: Rendered,
    pub additions: Additions,
    pub pinned: bool,
}

impl Proposal {
    /// With those that hold a target, each once.
    pub fn all_findings(&self) -> Vec<Finding> {
        distinct(self.findings.iter().chain(self.targets.values().filter_map(|target| target.as_ref().err()).flatten()))
    }

    /// Proposes each pool's render, or the one that it is pinned to, and each overlay.
    pub fn from_renders(
        snapshot: &Snapshot,
        mut renders: Renders,
        additions: &Additions,
        find_pinned: impl Fn(&str, &str) -> Option<Rendered>,
    ) -> Self {
        let mut targets = BTreeMap::new();
        for pool in snapshot.pools() {
            let Some(render) = renders.pools.remove(&pool.name) else { continue };
            let pin = pool.annotations.get(PIN_ANNOTATION).map(|name| name.trim()).filter(|name| !name.is_empty());
            let chosen = match pin {
                Some(pin) if !snapshot.is_incomplete() => find_pinned(&pool.name, pin).ok_or_else(|| {
                    let message = format!(
                        "pool {} is pinned to {pin:?}, which is not one of its renders; `history {}` lists them",
                        pool.name, pool.name
                    );
                    vec![pool.error(message)]
                }),
                _ => render,
            };
            let candidate = |rendered| Candidate { rendered, additions: additions.clone(), pinned: pin.is_some() };
            targets.insert(Target::Pool(pool.name.clone()), chosen.map(candidate));
        }
        for (host, overlay) in renders.overlays {
            targets.insert(Target::Host(host), overlay.map(|overlay| Candidate::overlay(overlay.rendered)));
        }
        Self { targets, findings: renders.findings, ..Self::default() }
    }
}

pub fn distinct<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> Vec<Finding> {
    let mut seen = HashSet::new();
    findings.into_iter().filter(|finding| seen.insert(finding.to_string())).cloned().collect()
}

/// One error, with a line for each finding.
pub fn as_error(findings: Vec<Finding>) -> anyhow::Error {
    anyhow!("{}", Vec::from_iter(findings.iter().map(Finding::to_string)).join("\n"))
}

#[derive(Serialize, Deserialize)]
struct StoredConfig {
    object: Value,
    origins: Origins,
}

impl Candidate {
    pub fn overlay(rendered: Rendered) -> Self {
        Self { rendered, additions: Additions::default(), pinned: false }
    }

    pub(super) fn encode(&self) -> serde_json::Result<Render> {
        let config = StoredConfig { object: self.rendered.object().clone(), origins: self.rendered.origins() };
        Ok(Render {
            name: self.rendered.name().to_owned(),
            config: serde_json::to_string(&config)?,
            additions: serde_json::to_string(&self.additions)?,
            pinned: self.pinned,
        })
    }

    pub(super) fn load(store: &Store, served: &Served) -> Result<Self> {
        let additions = serde_json::from_str(&store.read(&served.additions)?).map_err(|_| unreadable())?;
        Ok(Self { rendered: load_rendered(store, &served.config)?, additions, pinned: served.pinned })
    }
}

pub fn load_rendered(store: &Store, digest: &Digest) -> Result<Rendered> {
    decode_rendered(&store.read(digest)?)
}

pub fn decode_rendered(stored: &str) -> Result<Rendered> {
    let config: StoredConfig = serde_json::from_str(stored).map_err(|_| unreadable())?;
    Ok(Rendered::from_object(&config.object).map_err(|_| unreadable())?.with_origins(config.origins))
}

fn unreadable() -> anyhow::Error {
    anyhow!("a stored render cannot be read by this version")
}
