//! A pointer for each pool, control-plane host and overlay. Their tokens are kept, so that a second run changes none.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use mcs_config::POOL_ANNOTATION;
use mcs_store::Target;
use serde::{Deserialize, Serialize};

use super::Install;
use crate::pki::{Claims, Keyring};
use crate::pointer::{self, Issued};
use crate::publish::host_files::CONTROL_PLANE_POOL;
use crate::state::StateDir;
use crate::{clock, disk};

const KEPT_FILE: &str = "assets";

/// What the last run left in the state directory.
#[derive(Default, Serialize, Deserialize)]
struct Kept {
    /// By file name.
    tokens: BTreeMap<String, KeptToken>,
    targets: BTreeSet<Target>,
}

#[derive(Serialize, Deserialize)]
struct KeptToken {
    token: String,
    life: Option<Duration>,
}

impl Kept {
    fn read(state: &StateDir) -> Result<Option<Self>> {
        let path = state.pointers().join(KEPT_FILE);
        let parse = |bytes: Vec<u8>| {
            serde_json::from_slice(&bytes)
                .ok()
                .with_context(|| format!("{} is damaged; run `assets --new-tokens`", path.display()))
        };
        disk::read_if_present(&path)?.map(parse).transpose()
    }
}

/// The pools and overlays of the last assets that were made with this state, if any were.
pub fn installed(state: &StateDir) -> Result<Option<BTreeSet<Target>>> {
    Ok(Kept::read(state)?.map(|kept| kept.targets))
}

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
    let mut earlier = if install.flags.new_tokens { None } else { Kept::read(state)? }.unwrap_or_default().tokens;
    let (address, verifier) = (keyring.pointer_address()?.context("no name is advertised")?, keyring.verifier()?);
    let (mut tokens, mut pointers) = (BTreeMap::new(), BTreeMap::new());
    for (name, Wanted { pool, host }) in wanted(install)? {
        let own_life = install.flags.ttl.filter(|_| host.is_some() && pool == CONTROL_PLANE_POOL);
        let life = own_life.or_else(|| pointer::default_life(keyring, &pool, host.as_deref()));
        let kept = earlier.remove(&name).filter(|kept| kept.life == life);
        let verified = kept.as_ref().and_then(|kept| verifier.verify(&kept.token, clock::now()));
        let token =
            match kept.zip(verified).filter(|(_, (claims, _))| claims.pool == pool && claims.host == host) {
                Some((kept, (_, fault))) => {
                    remarks.extend(fault.map(|_| {
                        format!("the token in {name} has expired or was revoked; --new-tokens mints new ones")
                    }));
                    kept.token
                }
                None => {
                    let claims = Claims::new(&pool, host.as_deref(), life)?;
                    Issued::note(state, keyring, &claims)?;
                    keyring.sign(&claims)?
                }
            };
        let overlay = host.filter(|host| install.renders.overlays.contains_key(host)).map(Target::Host);
        let targets = Vec::from_iter([Target::Pool(pool)].into_iter().chain(overlay));
        pointers.insert(name.clone(), pointer::build(keyring, &address, &targets, &token)?);
        tokens.insert(name, KeptToken { token, life });
    }
    let pools = install.renders.pools.keys().cloned().map(Target::Pool);
    let targets = pools.chain(install.renders.overlays.keys().cloned().map(Target::Host)).collect();
    disk::write(&state.pointers().join(KEPT_FILE), &serde_json::to_vec(&Kept { tokens, targets })?, disk::SECRET)?;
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
