//! Answers the routes around a host's first boot: its installer's config, that installer's report, and the check-in.

use hyper::header::{CACHE_CONTROL, HeaderValue};
use hyper::{Request, StatusCode};
use mcs_config::Target;
use tracing::info;

use super::access_log::Exchange;
use super::limiter::Permit;
use super::response::{Refused, Reply, reply, text_reply};
use super::router::{address_used, verify_token, wants_gzip};
use super::{Router, access};
use crate::fleet::check_in;
use crate::identity::Claims;
use crate::platform::clock;
use crate::protocol::Refusal;
use crate::publish::{self, Catalog};
use crate::record::{Change, Event};

impl Router {
    /// Returns the claims of the request's token, if the token is good and belongs to that host.
    fn claims_of<B>(&self, request: &Request<B>, host: &str, exchange: &mut Exchange) -> Result<Claims, Refusal> {
        let now = clock::now();
        let catalog = self.published.catalog();
        let token = verify_token(request, &self.keys.current().keys, now)?;
        exchange.target = Some(Target::Host(host.to_owned()));
        exchange.claims = Some(token.claims.clone());
        self.check(&token, now)?;
        if token.claims.host.as_deref() != Some(host) {
            return Err(Refusal::WrongHost);
        }
        exchange.pool = Some(access::pool_of(&token.claims, &catalog)?.to_owned());
        Ok(token.claims)
    }

    /// Only a token that a record can end waits here, for the disk or the API server.
    pub(super) async fn admit(&self, permit: &Permit, claims: &Claims, catalog: &Catalog) -> Result<(), Refusal> {
        if claims.arming.is_some() && permit.is_plain {
            return Err(Refusal::NeedsTls);
        }
        if claims.once
            && let Some(host) = &claims.host
        {
            // Another replica may have just taken the check-in that ends it.
            self.netboot.fleet.refresh(host).await;
            if claims.is_revoked(&self.revocations.all()) {
                return Err(Refusal::Revoked);
            }
        }
        self.netboot.admit(claims, permit.peer.ip(), catalog).await
    }

    /// The host reports only until it is answered, so the answer waits until its record holds the report.
    pub(super) async fn check_in<B>(
        &self,
        request: &Request<B>,
        host: &str,
        exchange: &mut Exchange<'_>,
    ) -> Result<Reply, Refused> {
        let claims = self.claims_of(request, host, exchange)?;
        if !claims.is_for_check_in {
            return Err(Refusal::WrongUse.into());
        }
        let report = check_in::report_in(request.uri().query().unwrap_or_default());
        let event = Event::now(exchange.peer.ip(), None, report);
        let description = event.describe();
        let ends_token = if claims.once { Some(claims.id) } else { None };
        self.netboot.change(host, Change::CheckIn { event, ends_token }).await?;
        info!(peer = %exchange.peer.ip(), host, "{description}");
        exchange.has_checked_in = true;
        Ok(text_reply(StatusCode::OK, "noted"))
    }

    pub(super) async fn installed<B>(
        &self,
        permit: &Permit,
        request: &Request<B>,
        host: &str,
        exchange: &mut Exchange<'_>,
    ) -> Result<Reply, Refused> {
        let claims = self.claims_of(request, host, exchange)?;
        if !claims.is_for_check_in || claims.arming.is_none() {
            return Err(Refusal::WrongUse.into());
        }
        if permit.is_plain {
            return Err(Refusal::NeedsTls.into());
        }
        self.netboot.finish_install(host, &claims).await?;
        Ok(text_reply(StatusCode::OK, "noted"))
    }

    pub(super) async fn installer<B>(
        &self,
        permit: &Permit,
        request: &Request<B>,
        host: &str,
        exchange: &mut Exchange<'_>,
    ) -> Result<Reply, Refused> {
        let claims = self.claims_of(request, host, exchange)?;
        // The ticket that `probe` gets in the clear is for no arming, and `probe` signs another for this request.
        let is_allowed = claims.arming.is_some() || claims.is_probe;
        let opens_installer = claims.ticket.as_ref().is_some_and(|ticket| ticket.installs);
        if !is_allowed || !opens_installer {
            return Err(Refusal::WrongUse.into());
        }
        // The config and the terms come from one catalog, so that an edit in between cannot name a disk that nobody armed.
        let catalog = self.published.catalog();
        let address = address_used(permit, request, &self.keys.current().keys).map_err(|_| Refusal::NoKeys)?;
        let made = self.netboot.installer(&claims, &catalog, &address);
        let (config, pointer) = made.map_err(|(refusal, why)| Refused::because(refusal, why))?;
        if !permit.start_serving() {
            return Err(Refusal::Overload.into());
        }
        self.admit(permit, &claims, &catalog).await?;
        if claims.arming.is_some() {
            self.netboot.note_pointer(&pointer);
        }
        let mut reply = if wants_gzip(request) {
            let packed = publish::gzip(config.as_bytes(), false).map_err(|_| Refusal::Overload)?;
            reply(StatusCode::OK, "application/gzip", packed)
        } else {
            reply(StatusCode::OK, "application/json", config)
        };
        reply.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Ok(reply)
    }
}
