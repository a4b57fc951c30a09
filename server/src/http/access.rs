//! Whether a request may have what it asks for.

use std::borrow::Cow;

use hyper::Request;
use hyper::header::AUTHORIZATION;
use mcs_store::Target;

use super::refusal::Refusal;
use crate::clock;
use crate::pki::{Claims, Fault, Verifier};

pub(super) struct Access {
    /// What the token says, if we signed it.
    pub claims: Option<Claims>,
    /// Whether the token allows the request.
    pub by_token: Result<(), Refusal>,
}

pub(super) fn check<B>(verifier: Option<&Verifier>, request: &Request<B>, target: &Target) -> Access {
    let verified = token_of(request)
        .ok_or(Refusal::NoToken)
        .and_then(|token| verifier.ok_or(Refusal::NoKeys)?.verify(&token, clock::now()).ok_or(Refusal::ForeignToken));
    let (claims, fault) = match verified {
        Ok(verified) => verified,
        Err(refusal) => return Access { claims: None, by_token: Err(refusal) },
    };
    let by_token = match (fault, target) {
        (Some(Fault::Revoked), _) => Err(Refusal::Revoked),
        (Some(Fault::Expired), _) => Err(Refusal::Expired),
        (_, Target::Pool(pool)) if claims.pool != *pool => Err(Refusal::WrongPool),
        (_, Target::Host(host)) if claims.host.as_ref() != Some(host) => Err(Refusal::WrongHost),
        (Some(Fault::ClockWrong), _) => Err(Refusal::ClockWrong),
        (None, _) => Ok(()),
    };
    Access { claims: Some(claims), by_token }
}

fn token_of<B>(request: &Request<B>) -> Option<Cow<'_, str>> {
    let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let bearer =
        header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim().into());
    bearer.or_else(|| parameter(request, "token"))
}

pub(super) fn parameter<'a, B>(request: &'a Request<B>, name: &str) -> Option<Cow<'a, str>> {
    url::form_urlencoded::parse(request.uri().query()?.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value)
}
