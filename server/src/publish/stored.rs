//! Turns a render into the form that the store keeps, and back.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use mcs_config::{Additions, Overlay, Rendered, Target, Unreadable};
use mcs_packing::{PackedText, Packer};
use mcs_store::{Digest, Publishable, Served, Store};

use super::{Candidate, CatalogEntry, Render};

impl Publishable for CatalogEntry {
    fn served(&self) -> &Served {
        &self.ready.served
    }

    fn values(&self) -> [PackedText; 2] {
        let config = match &self.candidate.render {
            Render::Pool(rendered) => PackedText::alone(&rendered.to_stored()),
            Render::Overlay(overlay) => overlay.packed().clone(),
        };
        [config, PackedText::alone(&self.candidate.additions_text())]
    }
}

impl Candidate {
    fn additions_text(&self) -> String {
        let Ok(text) = serde_json::to_string(&self.additions) else {
            // This is never reached: only a map whose keys are not text could fail, and the additions have none.
            return String::new();
        };
        text
    }

    /// Returns what the store records of the candidate.
    ///
    /// `last` keeps the digest of the additions that came before, which thousands of hosts may share.
    pub(super) fn as_served(&self, last: &mut Option<(Arc<Additions>, Digest)>) -> Served {
        last.take_if(|(additions, _)| !Arc::ptr_eq(additions, &self.additions));
        let (_, additions) = last.get_or_insert_with(|| (self.additions.clone(), Digest::of(&self.additions_text())));
        let (name, config) = match &self.render {
            Render::Pool(rendered) => (rendered.name().into(), rendered.sha256()),
            Render::Overlay(overlay) => (overlay.shared_name(), *overlay.sha256()),
        };
        Served { name, config: config.into(), additions: additions.clone(), pinned: self.pinned }
    }

    /// Reads a candidate back from the store. `known` keeps the additions that were loaded for other targets.
    pub(super) fn load(
        store: &Store,
        target: &Target,
        served: &Served,
        known: &mut HashMap<Digest, Arc<Additions>>,
        packer: &mut Packer,
    ) -> Result<Self> {
        let text = store.read(&served.config)?;
        let render = match target {
            Target::Pool(_) => Render::Pool(Rendered::from_stored(&text)?),
            Target::Host(_) => Render::Overlay(Overlay::from_stored(&text, packer)?),
        };
        let additions = match known.get(&served.additions) {
            Some(additions) => Arc::clone(additions),
            None => serde_json::from_str(&store.read(&served.additions)?).map_err(|_| Unreadable)?,
        };
        known.insert(served.additions.clone(), additions.clone());
        Ok(Self { render, additions, pinned: served.pinned })
    }
}

/// Returns the text of any render in the history.
pub fn text_by_name(store: &Store, name: &str) -> Result<Option<String>> {
    let pool_path = mcs_config::pool_of_render(name).map(|pool| Target::Pool(pool.to_owned()).path());
    let history = store.history(|path| pool_path.as_ref().is_none_or(|pool_path| pool_path == path))?;
    let Some(revision) = history.iter().find(|revision| *revision.name == *name) else { return Ok(None) };
    Ok(Some(store.read(&revision.config)?))
}

/// Returns the Hosts among the store's inputs, also those that errors kept out of service.
///
/// Their uids are read only if wanted.
pub(super) fn declared_hosts(store: &Store, wants_uids: bool) -> Result<BTreeMap<String, Option<String>>> {
    let mut hosts = BTreeMap::new();
    let mut packer = Packer::default();
    let has_uids = wants_uids && store.source()?.id.is_some();
    for name in store.inputs()?.iter().filter_map(|input| input.strip_prefix("Host/")) {
        let mut uid = None;
        if has_uids && let Some(served) = store.served_at(&Target::Host(name.to_owned()).path())? {
            let overlay = Overlay::from_stored(&store.read(&served.config)?, &mut packer)?;
            uid = overlay.declared().and_then(|declared| declared.uid.clone());
        }
        hosts.insert(name.to_owned(), uid);
    }
    Ok(hosts)
}
