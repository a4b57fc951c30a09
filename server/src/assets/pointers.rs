//! A pointer for each pool, control-plane host and overlay. Their tokens are kept, so that a second run changes none.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use mcs_config::{BOOTSTRAP_ROLE, CONTROL_PLANE_POOL, Declared, POOL_ANNOTATION, Target};
use serde::{Deserialize, Serialize};

use super::Install;
use crate::identity::{Claims, Issued, Token, pointer};
use crate::pki::{HostTokens, KeyDir, Keys};
use crate::platform::state_dir::StateDir;
use crate::platform::{clock, files};
use crate::protocol::Route;

const KEPT_FILE: &str = "assets";

/// What the last run left in the state directory.
#[derive(Default, Serialize, Deserialize)]
struct Kept {
    /// By file name.
    tokens: BTreeMap<String, KeptToken>,
    targets: BTreeSet<Target>,
    /// The pool of each declared Host.
    #[serde(default)]
    hosts: BTreeMap<String, String>,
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
        files::read_if_present(&path)?.map(parse).transpose()
    }
}

/// What the last assets that were made with a state held.
pub struct Installed {
    /// Each overlay has its host's pool.
    pub targets: BTreeMap<Target, Option<String>>,
    /// The pool of each declared Host.
    pub hosts: BTreeMap<String, String>,
}

pub fn installed(state: &StateDir) -> Result<Option<Installed>> {
    Ok(Kept::read(state)?.map(|Kept { tokens, targets, hosts }| {
        let claims = tokens.values().filter_map(|kept| Claims::unverified(&kept.token));
        let mut pools: BTreeMap<_, _> =
            claims.filter_map(|claims| Some((Target::Host(claims.host?), claims.pool?))).collect();
        Installed {
            targets: targets.into_iter().map(|target| (target.clone(), pools.remove(&target))).collect(),
            hosts,
        }
    }))
}

struct Wanted {
    pool: String,
    host: Option<String>,
}

/// Returns every revoked id.
fn end_deleted_hosts(install: &Install, earlier: &Kept, dir: &KeyDir) -> Result<BTreeSet<String>> {
    let (revoked, deleted) =
        (dir.revoked()?, earlier.hosts.keys().filter(|name| install.snapshot.host(name).is_none()));
    let ids = BTreeSet::from_iter(deleted.flat_map(|name| HostTokens { name, uid: None }.ids_for_deletion(&revoked)));
    if !ids.is_empty() {
        dir.revoke(&ids)?;
    }
    Ok(&revoked | &ids)
}

/// By file name.
pub fn all(
    install: &Install,
    state: &StateDir,
    keys: &Keys,
    remarks: &mut Vec<String>,
) -> Result<BTreeMap<String, String>> {
    let earlier = Kept::read(state)
        .or_else(|error| if install.flags.new_tokens { Ok(None) } else { Err(error) })?
        .unwrap_or_default();
    let revoked = end_deleted_hosts(install, &earlier, &KeyDir::of(state))?;
    let mut earlier = if install.flags.new_tokens { BTreeMap::new() } else { earlier.tokens };
    let (address, token_keys) = (keys.pointer_address()?, keys.token_keys()?);
    let (mut tokens, mut pointers, now) = (BTreeMap::new(), BTreeMap::new(), clock::now());
    for (name, Wanted { pool, host }) in wanted(install, remarks)? {
        let own_life = install.flags.ttl.filter(|_| host.is_some() && pool == CONTROL_PLANE_POOL);
        let declared = host.as_ref().and_then(|host| install.snapshot.host(host)).map(|_| Declared::default());
        let new = Claims::new(keys, &pool, host.as_deref(), own_life)?.for_host(declared.as_ref(), &revoked);
        let is_alike = |old: &Token| Claims { id: new.id.clone(), expires: new.expires, ..old.claims.clone() } == new;
        let kept = earlier.remove(&name).filter(|kept| kept.life == own_life);
        let token = match kept
            .and_then(|kept| Some((Token::verify(token_keys, &kept.token, now).filter(is_alike)?, kept.token)))
        {
            Some((old, token)) => {
                let is_dead = old.check(&revoked, now).is_err();
                let ends = old.key_expires.map(|time| format!("stops working with its key at {}", clock::show(time)));
                let fate = is_dead.then(|| "has expired or was revoked".to_owned()).or(ends);
                remarks.extend(fate.map(|fate| format!("the token in {name} {fate}; --new-tokens mints new ones")));
                token
            }
            None => {
                Issued::record(state, keys, &new)?;
                token_keys.sign(&new)?
            }
        };
        let overlay = host.filter(|host| install.renders.overlays.contains_key(host)).map(Target::Host);
        let routes = Vec::from_iter([new.pool_route()].into_iter().chain(overlay.map(Route::Config)));
        pointers.insert(name.clone(), pointer::build(keys, &address, &routes, &token)?);
        tokens.insert(name, KeptToken { token, life: own_life });
    }
    let pools = install.renders.pools.keys().cloned().map(Target::Pool);
    let targets = pools.chain(install.renders.overlays.keys().cloned().map(Target::Host)).collect();
    let hosts = install.snapshot.hosts().map(|host| (host.name.clone(), host.spec.pool.clone())).collect();
    files::write(
        &state.pointers().join(KEPT_FILE),
        &serde_json::to_vec(&Kept { tokens, targets, hosts })?,
        files::SECRET,
    )?;
    Ok(pointers)
}

fn wanted(install: &Install, remarks: &mut Vec<String>) -> Result<BTreeMap<String, Wanted>> {
    // The bootstrap host gets its config whole.
    let pools = install.renders.pools.keys().filter(|pool| *pool != BOOTSTRAP_ROLE);
    let for_workers = Vec::from_iter(pools.clone().filter(|pool| *pool != CONTROL_PLANE_POOL));
    let has_folders = install.snapshot.has_folders();
    let mut hosts: BTreeMap<_, _> =
        install.control_plane_hosts().into_iter().map(|host| (host, CONTROL_PLANE_POOL.to_owned())).collect();
    for (host, overlay) in &install.renders.overlays {
        match (&overlay.as_ref().ok().and_then(|overlay| overlay.pool()).map(str::to_owned), hosts.get(host)) {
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
            (None, None) if has_folders && let [pool] = for_workers[..] => {
                drop(hosts.insert(host.clone(), pool.clone()))
            }
            (None, None) if has_folders => {
                remarks.push(format!(
                    "host {host} has no pool, and so no pointer; `pointer POOL --host {host}` makes one"
                ));
            }
            (None, None) => bail!(
                "the overlay of host {host} needs the annotation {POOL_ANNOTATION}, to name the pool of its pointer"
            ),
        }
    }
    let pools = pools.map(|pool| (pool.clone(), Wanted { pool: pool.clone(), host: None }));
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
