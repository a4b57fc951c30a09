//! Keeps a copy of the rollbacks outside the store, so that damage to the store cannot put a bad config back in
//! service.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use mcs_config::Rendered;
use mcs_store::Store;
use tracing::warn;

use super::stored;
use crate::platform::files;
use crate::platform::state_dir::StateDir;

/// Returns the render that the copy has for each pool.
fn read_copy(state: &StateDir) -> Result<BTreeMap<String, Rendered>> {
    let path = state.rollbacks();
    let Some(bytes) = files::read_if_present(&path)? else { return Ok(BTreeMap::new()) };
    let damaged = || format!("{} is damaged; remove it, and run each `rollback` again", path.display());
    // serde's own error is left out, as it may quote what it read.
    let texts: BTreeMap<String, String> = serde_json::from_slice(&bytes).ok().with_context(damaged)?;
    let mut renders = BTreeMap::new();
    for (pool, text) in texts {
        renders.insert(pool, Rendered::from_stored(&text).with_context(damaged)?);
    }
    Ok(renders)
}

/// Makes the copy say what the store does.
pub fn save_copy(state: &StateDir, store: &Store) -> Result<()> {
    let path = state.rollbacks();
    let mut texts = BTreeMap::new();
    for (pool, name) in store.rollbacks()? {
        let text = match stored::text_by_name(store, &name)? {
            Some(text) => Some(text),
            None => read_copy(state)?.get(&pool).map(Rendered::to_stored),
        };
        if let Some(text) = text {
            texts.insert(pool, text);
        }
    }
    if texts.is_empty() {
        return if path.exists() { files::remove(&path) } else { Ok(()) };
    }
    let bytes = serde_json::to_vec(&texts)?;
    if files::read_if_present(&path)?.as_ref() == Some(&bytes) {
        return Ok(());
    }
    files::write(&path, &bytes, files::SECRET)
}

/// Gives a store that has been rebuilt the rollbacks that it had. Returns their renders, which it lacks, by pool.
pub fn recover(state: &StateDir, store: &Store) -> Result<BTreeMap<String, Rendered>> {
    if !store.served()?.is_empty() {
        return Ok(BTreeMap::new());
    }
    let renders = read_copy(state)?;
    for (pool, rendered) in &renders {
        store.set_rollback(pool, Some(rendered.name()))?;
        warn!("the store is new, and pool {pool} stays rolled back to {}", rendered.name());
    }
    Ok(renders)
}
