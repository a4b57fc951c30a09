//! Finds the config that a pool's or a host's name stands for, in a directory or on a server.

use anyhow::{Context, Result};
use mcs_config::{Rendered, Snapshot, Target};

use super::input::Input;
use super::{offline, output};

/// A pool's config, or a host's overlay merged over its pool's.
pub struct Config {
    pub target: Target,
    pub rendered: Rendered,
    /// The target itself if that is a pool, or else the pool that the host's overlay is merged over.
    pub pool: Option<String>,
}

impl Config {
    /// Renders the pool or host of that name. `pool` is for a host whose overlay names no pool.
    pub fn in_directory(snapshot: &Snapshot, name: &str, pool: Option<&str>) -> Result<Option<Self>> {
        let mut targets = offline::targets(&snapshot.for_one_host(name));
        let mut take = |target: Target| targets.remove(&target).map(offline::rendered).transpose();
        if let Some(rendered) = take(Target::Pool(name.to_owned()))? {
            return Ok(Some(Self::of_pool(name, rendered)));
        }
        let Some(overlay) = take(Target::Host(name.to_owned()))? else { return Ok(None) };
        let named = match snapshot.host(name) {
            Some(host) => Some(host.spec.pool.clone()),
            None => offline::pools_of_hosts(snapshot).find(|(host, _)| *host == name).map(|(_, pool)| pool.to_owned()),
        };
        let pool = choose_pool(name, pool, named, snapshot.pools().map(|pool| pool.name.clone()).collect());
        let beneath = match &pool {
            Some(pool) => take(Target::Pool(pool.clone()))?,
            None => None,
        };
        Self::of_host(name, overlay, pool, beneath).map(Some)
    }

    pub async fn in_service(input: &Input, name: &str, pool: Option<&str>) -> Result<Option<Self>> {
        let renders = input.renders_for(name).await?;
        if let Some(rendered) = input.served(&renders, &Target::Pool(name.to_owned())).await? {
            return Ok(Some(Self::of_pool(name, rendered)));
        }
        let host = Target::Host(name.to_owned());
        let Some(overlay) = input.served(&renders, &host).await? else { return Ok(None) };
        let named = match renders.overlays.get(name) {
            Some(Ok(overlay)) => overlay.pool().map(str::to_owned),
            _ => input.presence(&host).await?.pool().map(str::to_owned),
        };
        let pools = if named.is_some() { Vec::new() } else { input.status().await?.pools };
        let pool = choose_pool(name, pool, named, pools.into_iter().map(|pool| pool.name).collect());
        let beneath = match &pool {
            Some(pool) => input.served(&renders, &Target::Pool(pool.clone())).await?,
            None => None,
        };
        Self::of_host(name, overlay, pool, beneath).map(Some)
    }

    fn of_pool(name: &str, rendered: Rendered) -> Self {
        Self { target: Target::Pool(name.to_owned()), rendered, pool: Some(name.to_owned()) }
    }

    fn of_host(name: &str, overlay: Rendered, pool: Option<String>, beneath: Option<Rendered>) -> Result<Self> {
        let rendered = match &pool {
            Some(pool) => {
                overlay.over(&beneath.with_context(|| format!("its pool {pool} is missing, or not rendered yet"))?)
            }
            None => overlay,
        };
        Ok(Self { target: Target::Host(name.to_owned()), rendered, pool })
    }
}

/// Prefers the pool that the user gave, then the one that the host names, and then the only one that there is.
fn choose_pool(host: &str, given: Option<&str>, named: Option<String>, mut pools: Vec<String>) -> Option<String> {
    if let Some(given) = given {
        return Some(given.to_owned());
    }
    if named.is_some() {
        return named;
    }
    if pools.len() == 1 {
        return pools.pop();
    }
    output::note(format!("{host} has no pool of its own, so this is its overlay alone; --pool merges it over one"));
    None
}
