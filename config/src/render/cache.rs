//! Keeps each render under a hash of all that it was made from, so that an edit renders only what it touches.

use std::collections::HashMap;

use sha2::{Digest, Sha256};

use super::{Options, Purpose, Renders};
use crate::finding::Finding;
use crate::manifest::{Object, Overlay, Rendered, Snapshot};

pub(super) type Outcome<T> = Result<T, Vec<Finding>>;

/// The renders of the last snapshot.
#[derive(Clone, Default)]
pub struct RenderCache {
    pub(super) pools: Renderings<Rendered>,
    pub(super) overlays: Renderings<Overlay>,
}

impl RenderCache {
    /// Gives what [`crate::render`] does for [`Purpose::Serve`].
    pub fn render(&mut self, snapshot: &Snapshot) -> Renders {
        Options::new(Purpose::Serve).render(snapshot, self)
    }

    /// The same for the hosts alone, where something else renders the pools.
    pub fn render_overlays(&mut self, snapshot: &Snapshot) -> Renders {
        Options { renders_pools: false, ..Options::new(Purpose::Serve) }.render(snapshot, self)
    }
}

pub(super) type Key = [u8; 32];
/// Each outcome with the findings that came of making it.
pub(super) type Renderings<T> = HashMap<Key, (Outcome<T>, Vec<Finding>)>;

/// `context` is whatever else bears on the outcome.
pub(super) fn key<'a>(objects: impl Iterator<Item = &'a Object>, context: &str) -> Key {
    let digests = objects.fold(Sha256::new().chain_update(Sha256::digest(context)), |hasher, object| {
        hasher.chain_update(object.input_digest())
    });
    digests.finalize().into()
}
