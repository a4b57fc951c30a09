//! The routes around a host's first boot: its installer's config, that installer's report, and the check-in.

use hyper::header::{CACHE_CONTROL, HeaderValue};
use hyper::{Request, StatusCode};
use mcs_config::Target;
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use super::access_log::Exchange;
use super::limiter::Permit;
use super::response::{Refused, Reply, reply, text_reply};
use super::router::{address_used, parameter, verify_token};
use super::{Router, access};
use crate::fleet::check_in;
use crate::identity::Claims;
use crate::platform::clock;
use crate::protocol::{Refusal, Route};
use crate::publish;

impl Router {
    /// Of a good token of that host's.
    fn claims_of<B>(&self, request: &Request<B>, host: &str, exchange: &mut Exchange) -> Result<Claims, Refusal> {
        let (now, catalog) = (clock::now(), self.published.catalog());
        let token = verify_token(request, &self.keys.current().keys, now)?;
        (exchange.target, exchange.claims) = (Some(Target::Host(host.to_owned())), Some(token.claims.clone()));
        token.check(&self.revocations.all(), now)?;
        if token.claims.host.as_deref() != Some(host) {
            return Err(Refusal::WrongHost);
        }
        exchange.pool = Some(access::pool_of(&token.claims, &catalog)?.to_owned());
        Ok(token.claims)
    }

    /// Only a token from a network boot waits here, for the disk or the API server.
    pub(super) fn admit(&self, permit: &Permit, claims: &Claims) -> Result<(), Refusal> {
        match claims.arming {
            None => Ok(()),
            Some(_) if permit.is_plain => Err(Refusal::NeedsTls),
            Some(_) => block_in_place(|| Handle::current().block_on(self.netboot.admit(claims, permit.peer.ip()))),
        }
    }

    pub(super) fn report<B>(
        &self,
        permit: &Permit,
        request: &Request<B>,
        route: &Route,
        exchange: &mut Exchange,
    ) -> Result<Reply, Refused> {
        let (Route::CheckIn(host) | Route::Installed(host)) = route else { return Err(Refusal::BadPath.into()) };
        let claims = self.claims_of(request, host, exchange)?;
        match route {
            _ if !claims.is_for_check_in => return Err(Refusal::WrongUse.into()),
            Route::CheckIn(_) => {
                exchange.report = Some(check_in::report_in(request.uri().query().unwrap_or_default(), &claims))
            }
            _ if claims.arming.is_none() => return Err(Refusal::WrongUse.into()),
            _ => self.admit(permit, &claims)?,
        }
        Ok(text_reply(StatusCode::OK, "noted"))
    }

    pub(super) fn installer<B>(
        &self,
        permit: &Permit,
        request: &Request<B>,
        host: String,
        exchange: &mut Exchange,
    ) -> Result<Reply, Refused> {
        let claims = self.claims_of(request, &host, exchange)?;
        if claims.ticket.as_ref().is_none_or(|ticket| !ticket.installs) {
            return Err(Refusal::WrongUse.into());
        }
        // It is compared again below, so that an edit in between cannot name a disk that nobody armed.
        let catalog = self.published.catalog();
        let address = address_used(permit, request, &self.keys.current().keys).map_err(|_| Refusal::NoKeys)?;
        let config =
            self.netboot.installer(&claims, &catalog, &address).map_err(|(it, why)| Refused::because(it, why))?;
        self.admit(permit, &claims)?;
        if catalog.host(&host) != self.published.catalog().host(&host) || !permit.start_serving() {
            return Err(Refusal::Overload.into());
        }
        let gzip = parameter(request, "compression").is_some_and(|kind| kind == "gzip");
        let payload =
            if gzip { publish::gzip(config.as_bytes(), false).map_err(|_| Refusal::Overload)? } else { config.into() };
        let mut reply = reply(StatusCode::OK, if gzip { "application/gzip" } else { "application/json" }, payload);
        reply.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Ok(reply)
    }
}
