//! Answers one request from the catalog.

use std::sync::Arc;
use std::time::Instant;

use hyper::header::{ACCEPT, CACHE_CONTROL, CONNECTION, HeaderValue, USER_AGENT};
use hyper::{Method, Request, StatusCode};
use mcs_config::{Accepted, Spec};
use mcs_store::Target;

use super::access::{self, Access};
use super::crowd::Seat;
use super::journal::Visit;
use super::refusal::Refusal;
use super::response::{INSTANCE_HEADER, RENDERED_HEADER, Reply, SPEC_HEADER, TEXT, reply, reply_shared};
use crate::instance::Instance;
use crate::publish::{Catalog, Entry};

pub(super) fn answer<B>(instance: &Instance, seat: &Seat, request: &Request<B>) -> Reply {
    let reads = matches!(*request.method(), Method::GET | Method::HEAD);
    let mut response = if reads && request.uri().path().trim_end_matches('/') == "/healthz" {
        health(instance)
    } else {
        let started = Instant::now();
        let client = request.headers().get(USER_AGENT).map(HeaderValue::as_bytes);
        let mut visit = Visit { client, ..Visit::from(seat.peer) };
        let outcome = if reads { config(instance, seat, request, &mut visit) } else { Err(Refusal::Method) };
        match &outcome {
            Ok(_) => instance.journal.served(instance, visit),
            Err(refusal) => instance.journal.refused(instance, visit, refusal),
        }
        instance.metrics.request_seconds.observe(started.elapsed().as_secs_f64());
        outcome.unwrap_or_else(|refusal| refusal.reply())
    };
    response.headers_mut().insert(INSTANCE_HEADER, instance.id.clone());
    // In a crowd, closing frees a connection's buffers as soon as the kernel has the body.
    if instance.handoff.is_draining() || seat.is_crowded() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

fn health(instance: &Instance) -> Reply {
    match instance.unable_to_serve() {
        None => reply(StatusCode::OK, TEXT, "ok\n"),
        Some(why) => reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, format!("{why}\n")),
    }
}

fn config<B>(instance: &Instance, seat: &Seat, request: &Request<B>, visit: &mut Visit) -> Result<Reply, Refusal> {
    let target = Target::from_path(request.uri().path()).ok_or(Refusal::Path)?;
    let Access { claims, by_token } = access::check(instance.keeper.current().verifier.as_ref(), request, &target);
    // Only a token that ends, so that none from before the keys were handed out can open them.
    let opens_keys =
        by_token.is_ok() && claims.as_ref().is_some_and(|claims| claims.host.is_some() && claims.expires.is_some());
    (visit.target, visit.claims) = (Some(target.clone()), claims);
    if !(target.pool().is_some() && instance.anonymous.contains(seat.peer)) {
        by_token?;
    }
    let asked = asked_spec(request)?;
    visit.spec = asked;
    let catalog = instance.publisher.catalog();
    let entry = find(&catalog, &target)?;
    let bodies = entry.bodies_with_keys.as_ref().filter(|_| opens_keys).unwrap_or(&entry.bodies);
    let (spec, body) = bodies.choose(asked);
    visit.spec = Some(spec);
    let body = body.map_err(|why| Refusal::Inexpressible(why.to_owned()))?;
    if !seat.admit() {
        return Err(Refusal::Overload);
    }
    let gzip = access::parameter(request, "compression").is_some_and(|kind| kind == "gzip");
    let (content_type, payload) =
        if gzip { ("application/gzip", &body.gzip) } else { ("application/json", &body.plain) };
    visit.sent = Some((entry.clone(), if request.method() == Method::GET { payload.len } else { 0 }));
    let mut response = reply_shared(StatusCode::OK, content_type, payload.clone());
    let headers = response.headers_mut();
    headers.insert(RENDERED_HEADER, entry.name_header.clone());
    headers.insert(SPEC_HEADER, HeaderValue::from_static(spec.as_str()));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

fn asked_spec<B>(request: &Request<B>) -> Result<Option<Spec>, Refusal> {
    let lines: Vec<_> = request.headers().get_all(ACCEPT).iter().filter_map(|line| line.to_str().ok()).collect();
    match mcs_config::negotiate(&lines.join(",")) {
        Accepted::Unstated => Ok(None),
        Accepted::Spec(spec) => Ok(Some(spec)),
        Accepted::Unsupported => Err(Refusal::UnsupportedSpec),
    }
}

fn find<'a>(catalog: &'a Catalog, target: &Target) -> Result<&'a Arc<Entry>, Refusal> {
    catalog.entries.get(target).ok_or_else(|| match target {
        _ if !catalog.filter.admits(target) => Refusal::Withheld,
        _ if catalog.held.contains_key(target) || !catalog.synced => Refusal::NotRendered,
        Target::Pool(_) => Refusal::UnknownPool,
        Target::Host(_) => Refusal::NoOverlay,
    })
}
