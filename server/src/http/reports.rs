//! Answers the routes around a host's first boot: its installer's report of success, and the check-in.

use hyper::{Request, StatusCode};
use mcs_config::Target;
use tracing::info;

use super::access_log::Exchange;
use super::limiter::Permit;
use super::request_body::RequestBody;
use super::response::{Refused, Reply, text_reply};
use super::router::verify_token;
use super::{Router, access};
use crate::fleet::check_in;
use crate::identity::{Claims, new_token_id};
use crate::platform::clock;
use crate::protocol::Refusal;
use crate::publish::Catalog;
use crate::record::{Change, Event};

const MOST_CHECK_IN_BYTES: usize = 512 << 10;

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
        body: RequestBody<'_>,
        host: &str,
        exchange: &mut Exchange<'_>,
    ) -> Result<Reply, Refused> {
        let claims = self.claims_of(request, host, exchange)?;
        if !claims.is_for_check_in {
            return Err(Refusal::WrongUse.into());
        }
        let query = request.uri().query().unwrap_or_default();
        let form = [query.as_bytes(), &body.read(MOST_CHECK_IN_BYTES).await?].join(&b'&');
        let (report, logs) = check_in::report_in(&form);
        let event = Event::now(exchange.peer.ip(), None, report);
        let description = event.describe();
        let is_unsound = event.is_unsound();
        let logs = if logs.is_empty() { None } else { Some(self.published.catalog().shown_logs(host, &logs)) };
        // Only the token for reporting a repair expires, and it lasts until the host is sound.
        let awaits_repair = is_unsound && claims.expires.is_some();
        let ends_token = if claims.once && !awaits_repair { Some(claims.id.clone()) } else { None };
        let answer = match (is_unsound, &ends_token) {
            (false, _) => "noted".to_owned(),
            (true, None) => "unsound".to_owned(),
            (true, Some(_)) => format!("unsound {}", self.token_for_repair(claims).map_err(|_| Refusal::NoKeys)?),
        };
        self.netboot.change(host, Change::CheckIn { event, ends_token, logs }).await?;
        info!(peer = %exchange.peer.ip(), host, "{description}");
        exchange.has_checked_in = true;
        Ok(text_reply(StatusCode::OK, &answer))
    }

    /// The pointer ends with this check-in all the same, so the next one needs a token of its own.
    fn token_for_repair(&self, ended: Claims) -> anyhow::Result<String> {
        let claims =
            Claims { id: new_token_id()?, expires: Some(clock::now() + clock::DAY_SECS), arming: None, ..ended };
        self.keys.current().keys.token_keys()?.sign(&claims)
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
}
