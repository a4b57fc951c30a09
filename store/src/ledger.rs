//! What is served and what was: one document, which a publish replaces by writing a single key.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use crate::database::Database;
use crate::{Digest, Error, Store, Target};

/// How many renders of each pool or overlay are kept whether or not a host fetched them.
pub const KEPT_RENDERS: usize = 10;
/// How long a fetch protects an older render.
pub const KEPT_AFTER_FETCH_SECS: i64 = 7 * 24 * 3600;

const ROOT_KEY: &[u8] = b"ledger";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// The directory or cluster that `served` came from.
    pub source: String,
    /// The source's files and objects at the time, so that a removal is still noticed after a restart.
    pub inputs: BTreeSet<String>,
    pub served: BTreeMap<Target, Served>,
    /// Oldest first.
    pub history: BTreeMap<Target, Vec<Stored>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Served {
    pub name: String,
    pub config: Digest,
    pub additions: Digest,
    pub pinned: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub name: String,
    pub config: Digest,
    /// Unix seconds.
    pub published: i64,
}

/// All that is to be served from now on.
#[derive(Debug, Default)]
pub struct Publication {
    pub source: String,
    pub inputs: BTreeSet<String>,
    pub targets: BTreeMap<Target, Upload>,
}

#[derive(Debug)]
pub enum Upload {
    /// Whatever the target serves now.
    Keep,
    Render(Render),
}

/// A rendered config and what the server adds to it, both as text that the store does not interpret.
#[derive(Clone, Debug, PartialEq)]
pub struct Render {
    pub name: String,
    pub config: String,
    pub additions: String,
    pub pinned: bool,
}

impl Ledger {
    pub(crate) fn digests(&self) -> HashSet<&Digest> {
        let served = self.served.values().flat_map(|served| [&served.config, &served.additions]);
        served.chain(self.history.values().flatten().map(|stored| &stored.config)).collect()
    }

    fn remember(&mut self, target: &Target, served: &Served, now: i64) {
        let history = self.history.entry(target.clone()).or_default();
        match history.iter_mut().find(|stored| stored.name == served.name) {
            Some(stored) if served.pinned => stored.config = served.config.clone(),
            _ => {
                history.retain(|stored| stored.name != served.name);
                history.push(Stored { name: served.name.clone(), config: served.config.clone(), published: now });
            }
        }
    }

    fn prune(&mut self, fetched: &BTreeMap<String, i64>, now: i64) {
        let recent = |time: i64| now.saturating_sub(time) < KEPT_AFTER_FETCH_SECS;
        self.history.retain(|target, history| {
            let served = self.served.get(target);
            let surplus = history.len().saturating_sub(KEPT_RENDERS);
            let mut position = 0;
            history.retain(|stored| {
                position += 1;
                // A deleted target's renders age out, or each one ever deleted would cost space for good.
                let among_newest = position > surplus && (served.is_some() || recent(stored.published));
                among_newest
                    || served.is_some_and(|served| served.name == stored.name)
                    || fetched.get(&stored.name).is_some_and(|time| recent(*time))
            });
            !history.is_empty()
        });
    }
}

impl Store {
    pub fn ledger(&self) -> Result<Ledger, Error> {
        self.with(|database| Ok(database.ledger.clone()))
    }

    /// A value that the ledger names.
    pub fn read(&self, digest: &Digest) -> Result<String, Error> {
        self.with(|database| database.get_blob(digest))
    }

    /// Replaces what is served, all at once. Returns false, having written nothing, if that is no change.
    pub fn publish(&self, publication: Publication, now: i64) -> Result<bool, Error> {
        self.with(|database| {
            let old = &database.ledger;
            let mut new = Ledger {
                source: publication.source,
                inputs: publication.inputs,
                served: BTreeMap::new(),
                history: old.history.clone(),
            };
            let mut values = BTreeMap::new();
            for (target, upload) in publication.targets {
                let served = match upload {
                    Upload::Keep => old.served.get(&target).cloned(),
                    Upload::Render(render) => {
                        let (config, additions) = (Digest::of(&render.config), Digest::of(&render.additions));
                        values.extend([(config.clone(), render.config), (additions.clone(), render.additions)]);
                        Some(Served { name: render.name, config, additions, pinned: render.pinned })
                    }
                };
                let Some(served) = served else { continue };
                if old.served.get(&target) != Some(&served) {
                    new.remember(&target, &served, now);
                }
                new.served.insert(target, served);
            }
            if new.source == old.source && new.served == old.served {
                return Ok(false);
            }
            new.prune(&database.fetched()?, now);
            database.replace_ledger(new, &values)?;
            Ok(true)
        })
    }
}

impl Database {
    pub(crate) fn load_ledger(&mut self) -> Result<(), Error> {
        let root: Option<Digest> = self.get_json(ROOT_KEY)?;
        if let Some(root) = &root {
            self.ledger = serde_json::from_str(&self.get_blob(root)?).map_err(Error::from_json)?;
        }
        let mut live = self.ledger.digests();
        live.iter().try_for_each(|digest| self.get_blob(digest).map(drop))?;
        live.extend(&root);
        self.remove_blobs_except(&live)
    }

    /// The values are durable before the root names them, and the old ones go only after it no longer does.
    pub(crate) fn replace_ledger(&mut self, new: Ledger, values: &BTreeMap<Digest, String>) -> Result<(), Error> {
        let document = serde_json::to_string(&new).map_err(Error::from_json)?;
        let root = Digest::of(&document);
        let old_root: Option<Digest> = self.get_json(ROOT_KEY)?;
        let (mut present, mut live) = (self.ledger.digests(), new.digests());
        present.extend(&old_root);
        live.insert(&root);
        for (digest, value) in values.iter().chain([(&root, &document)]) {
            if !present.contains(digest) {
                self.put_blob(digest, value)?;
            }
        }
        self.flush()?;
        self.put_json(ROOT_KEY, &root)?;
        self.commit()?;
        present.difference(&live).try_for_each(|digest| self.remove_blob(digest))?;
        self.forget_fetches_except(&new.history.values().flatten().map(|stored| stored.name.as_str()).collect())?;
        self.ledger = new;
        self.flush()
    }
}
