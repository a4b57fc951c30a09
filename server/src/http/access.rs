//! Decides which config a token may have, and whether the host's two configs fit together.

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

/// Returns the target that the token may fetch for this request.
pub fn grant(claims: &Claims, wanted: &Wanted, catalog: &Catalog) -> Result<Target, Refusal> {
    let ticket_opens_no_config =
        claims.ticket.as_ref().is_some_and(|ticket| ticket.installs || claims.arming.is_none());
    if ticket_opens_no_config || claims.is_for_check_in || claims.live.is_some() {
        return Err(Refusal::WrongUse);
    }
    if let Wanted::Target(Target::Host(host)) | Wanted::PoolOf(host) = wanted
        && claims.host.as_ref() != Some(host)
    {
        return Err(Refusal::WrongHost);
    }
    let granted_pool = pool_of(claims, catalog)?;
    match wanted {
        Wanted::Target(Target::Pool(pool)) if granted_pool != pool => Err(Refusal::WrongPool),
        Wanted::Target(target) => Ok(target.clone()),
        Wanted::PoolOf(_) => Ok(Target::Pool(granted_pool.to_owned())),
    }
}

/// Returns the pool that the token names, or else the pool of its Host.
pub fn pool_of<'a>(claims: &'a Claims, catalog: &'a Catalog) -> Result<&'a str, Refusal> {
    if let Some(pool) = &claims.pool {
        return Ok(pool);
    }
    let host = claims.host.as_deref().unwrap_or_default();
    let Some(overlay) = catalog.overlay(host) else {
        return Err(match absence(catalog, &Target::Host(host.to_owned())) {
            Refusal::NoOverlay => Refusal::UnknownHost,
            refusal => refusal,
        });
    };
    let is_same_host = overlay.declared().is_some_and(|declared| claims.uid.is_none() || claims.uid == declared.uid);
    if !is_same_host {
        return Err(Refusal::UnknownHost);
    }
    overlay.pool().ok_or(Refusal::UnknownHost)
}

/// Tells why the catalog has no entry for the target.
pub fn absence(catalog: &Catalog, target: &Target) -> Refusal {
    if catalog.awaited_secret(target).is_some() {
        return Refusal::NoSecret;
    }
    if catalog.held.contains_key(target) || !catalog.is_synced {
        return Refusal::NotRendered;
    }
    match target {
        Target::Pool(_) => Refusal::UnknownPool,
        Target::Host(_) => Refusal::NoOverlay,
    }
}

/// Returns the overlay if the host can merge it over the pool's config in service, which may be pinned or held.
pub fn fitting_overlay(catalog: &Catalog, overlay: &CatalogEntry, pool: &str) -> Result<Rendered, Refused> {
    let render = &overlay.candidate.render;
    let rendered = render.rendered().map_err(|_| Refusal::NotRendered)?;
    let conflict = match render.overlay().and_then(|overlay| overlay.pool()) {
        Some(named) if named != pool => Some(format!("it names the pool {named}; change that, or make a new pointer")),
        _ => {
            let served = catalog.entries.get(&Target::Pool(pool.to_owned()));
            served.and_then(|served| rendered.conflict_with(&served.candidate.render.rendered().ok()?, pool))
        }
    };
    if let Some(conflict) = conflict {
        let reason = format!("{}: {conflict}", Refusal::OverlayMismatch.reason());
        return Err(Refused::because(Refusal::OverlayMismatch, reason));
    }
    Ok(rendered)
}
