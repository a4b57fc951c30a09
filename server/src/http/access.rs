//! Which config a token may have, and whether the host's two configs fit together.

use mcs_config::{Rendered, Target};

use super::response::Refused;
use crate::identity::Claims;
use crate::protocol::Refusal;
use crate::publish::{Catalog, CatalogEntry};

/// What a request names.
pub enum Wanted {
    Target(Target),
    PoolOf(String),
}

pub fn grant(claims: &Claims, wanted: &Wanted, catalog: &Catalog) -> Result<Target, Refusal> {
    match wanted {
        _ if claims.ticket.as_ref().is_some_and(|ticket| ticket.installs || claims.arming.is_none()) => {
            Err(Refusal::WrongUse)
        }
        _ if claims.is_for_check_in => Err(Refusal::WrongUse),
        Wanted::Target(Target::Host(host)) | Wanted::PoolOf(host) if claims.host.as_ref() != Some(host) => {
            Err(Refusal::WrongHost)
        }
        Wanted::Target(Target::Pool(pool)) if pool_of(claims, catalog)? != pool => Err(Refusal::WrongPool),
        Wanted::Target(target) => pool_of(claims, catalog).map(|_| target.clone()),
        Wanted::PoolOf(_) => Ok(Target::Pool(pool_of(claims, catalog)?.to_owned())),
    }
}

/// The token's own, or else its Host's.
pub fn pool_of<'a>(claims: &'a Claims, catalog: &'a Catalog) -> Result<&'a str, Refusal> {
    if let Some(pool) = &claims.pool {
        return Ok(pool);
    }
    let host = claims.host.as_deref().unwrap_or_default();
    let overlay = catalog.overlay(host).ok_or_else(|| match absence(catalog, &Target::Host(host.to_owned())) {
        Refusal::NoOverlay => Refusal::UnknownHost,
        other => other,
    })?;
    let is_its_own = overlay.declared().is_some_and(|declared| claims.uid.is_none() || claims.uid == declared.uid);
    overlay.pool().filter(|_| is_its_own).ok_or(Refusal::UnknownHost)
}

/// Why the catalog has no entry for it.
pub fn absence(catalog: &Catalog, target: &Target) -> Refusal {
    match target {
        _ if catalog.awaited_secret(target).is_some() => Refusal::NoSecret,
        _ if catalog.held.contains_key(target) || !catalog.is_synced => Refusal::NotRendered,
        Target::Pool(_) => Refusal::UnknownPool,
        Target::Host(_) => Refusal::NoOverlay,
    }
}

/// The overlay, if the host can merge it over what that pool is served, which may be a pinned or held config.
pub fn fitting_overlay(catalog: &Catalog, overlay: &CatalogEntry, pool: &str) -> Result<Rendered, Refused> {
    let render = &overlay.candidate.render;
    let rendered = render.rendered().map_err(|_| Refusal::NotRendered)?;
    let conflict = match render.overlay().and_then(|overlay| overlay.pool()) {
        Some(named) if named != pool => Some(format!("it names the pool {named}; change that, or make a new pointer")),
        _ => (catalog.entries.get(&Target::Pool(pool.to_owned())))
            .and_then(|served| rendered.conflict_with(&served.candidate.render.rendered().ok()?, pool)),
    };
    let refuse = |conflict| {
        Refused::because(Refusal::OverlayMismatch, format!("{}: {conflict}", Refusal::OverlayMismatch.reason()))
    };
    conflict.map(refuse).map_or(Ok(rendered), Err)
}
