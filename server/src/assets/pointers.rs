//! A pointer for each pool, control-plane host and overlay. Their tokens are kept, so that a second run changes none.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use mcs_config::POOL_ANNOTATION;
use mcs_store::Target;

use super::Install;
use crate::pki::{Claims, Keyring};
use crate::pointer::{self, Issued};
use crate::publish::host_files::CONTROL_PLANE_POOL;
use crate::state::StateDir;
use crate::{clock, disk};

const TOKENS_FILE: &str = "asset-tokens";

struct Wanted {
    pool: String,
    host: Option<String>,
}

/// By file name.
pub fn all(
    install: &Install,
    state: &StateDir,
    keyring: &Keyring,
    remarks: &mut Vec<String>,
) -> Result<BTreeMap<String, String>> {
    let (path, verifier) = (state.pointers().join(TOKENS_FILE), keyring.verifier()?);
    let kept = disk::read_if_present(&path)?
        .filter(|_| !install.flags.new_tokens)
        .map(|bytes| serde_json::from_slice(&bytes).ok());
    let mut tokens: BTreeMap<String, String> = kept
        .unwrap_or(Some(BTreeMap::new()))
        .with_context(|| format!("{} is damaged; give --new-tokens", path.display()))?;
    let (address, mut pointers) = (keyring.pointer_address()?.context("no name is advertised")?, BTreeMap::new());
    for (name, Wanted { pool, host }) in wanted(install)? {
        let own_life = install.flags.ttl.filter(|_| host.is_some() && pool == CONTROL_PLANE_POOL);
        let life = own_life.or_else(|| pointer::default_life(keyring, &pool, host.as_deref()));
        let fits =
            |claims: &Claims| claims.pool == pool && claims.host == host && claims.expires.is_some() == life.is_some();
        match tokens
            .get(&name)
            .and_then(|token| verifier.verify(token, clock::now()))
            .filter(|(claims, _)| fits(claims))
        {
            Some((_, None)) => {}
            Some((_, Some(_))) => {
                remarks.push(format!("the token in {name} has expired or was revoked; --new-tokens mints new ones"))
            }
            None => {
                let claims = Claims::new(&pool, host.as_deref(), life)?;
                tokens.insert(name.clone(), keyring.sign(&claims)?);
                Issued::note(state, keyring, &claims)?;
            }
        }
        let overlay = host.filter(|host| install.renders.overlays.contains_key(host)).map(Target::Host);
        let targets = Vec::from_iter([Target::Pool(pool)].into_iter().chain(overlay));
        let pointer = pointer::build(keyring, &address, &targets, tokens.get(&name).context("a token is missing")?)?;
        pointers.insert(name, pointer);
    }
    disk::write(&path, &serde_json::to_vec(&tokens)?, disk::SECRET)?;
    Ok(pointers)
}

fn wanted(install: &Install) -> Result<BTreeMap<String, Wanted>> {
    let mut hosts: BTreeMap<_, _> =
        install.control_plane_hosts().map(|host| (host, CONTROL_PLANE_POOL.to_owned())).collect();
    for overlay in install.renders.overlays.values().flatten() {
        let host = &overlay.host;
        match (&overlay.pool, hosts.get(host)) {
            (Some(pool), Some(own)) if pool != own => {
                bail!("host {host} is a control-plane host, and its overlay names the pool {pool}")
            }
            (_, Some(_)) => {}
            (Some(pool), None) if install.renders.pools.contains_key(pool) => {
                drop(hosts.insert(host.clone(), pool.clone()))
            }
            (Some(pool), None) => {
                bail!("the overlay of host {host} names the pool {pool}, which is not among the manifests")
            }
            (None, None) => bail!(
                "the overlay of host {host} needs the annotation {POOL_ANNOTATION}, to name the pool of its pointer"
            ),
        }
    }
    let pools = install.renders.pools.keys().map(|pool| (pool.clone(), Wanted { pool: pool.clone(), host: None }));
    let hosts = hosts.into_iter().map(|(host, pool)| (host.clone(), Wanted { pool, host: Some(host) }));
    let mut by_file = BTreeMap::new();
    for (name, pointer) in
        pools.chain(hosts).filter(|(_, pointer)| !(install.is_external() && pointer.pool == CONTROL_PLANE_POOL))
    {
        let file = format!("{name}.ign");
        let unused = file != super::BOOTSTRAP_IGNITION && by_file.insert(file, pointer).is_none();
        ensure!(unused, "two configs would be written to {name}.ign; give the pool or the host another name");
    }
    Ok(by_file)
}
