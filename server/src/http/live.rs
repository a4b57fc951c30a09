//! Answers a live system: first with its config, and then with the orders for each report.

use std::time::Duration;

use hyper::header::{CACHE_CONTROL, HeaderValue};
use hyper::{Request, StatusCode};
use mcs_config::{MAX_REPORT_BYTES, Report, Target};
use tokio::time::{Instant, sleep};

use super::Router;
use super::access_log::Exchange;
use super::limiter::Permit;
use super::request_body::RequestBody;
use super::response::{Refused, Reply, TEXT, reply};
use super::router::{address_used, verify_token, wants_gzip};
use crate::identity::LiveStart;
use crate::netboot::{LiveClient, News};
use crate::platform::clock;
use crate::protocol::Refusal;
use crate::publish;

/// All waiting machines look for news at the same moments, which costs far less than a timer for each.
const TICK_MILLISECONDS: i64 = 500;

fn not_stored(mut reply: Reply) -> Reply {
    reply.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    reply
}

impl Router {
    /// `host` is the name in the path. A machine with no row has none.
    pub(super) async fn live_config<B>(
        &self,
        permit: &Permit,
        request: &Request<B>,
        host: Option<&str>,
        exchange: &mut Exchange<'_>,
    ) -> Result<Reply, Refused> {
        let now = clock::now();
        let credentials = self.keys.current();
        let token = verify_token(request, &credentials.keys, now)?;
        exchange.target = host.map(|name| Target::Host(name.to_owned()));
        exchange.claims = Some(token.claims.clone());
        self.check(&token, now)?;
        let claims = token.claims;
        if claims.host.as_deref() != host {
            return Err(Refusal::WrongHost.into());
        }
        let ticket = claims.ticket.as_ref().filter(|ticket| ticket.installs && claims.live.is_none());
        // The ticket that `probe` gets in the clear is for no arming, and `probe` signs another for this request.
        if !ticket.is_some_and(|ticket| claims.arming.is_some() || ticket.inspects || claims.is_probe) {
            return Err(Refusal::WrongUse.into());
        }
        if permit.is_plain {
            return Err(Refusal::NeedsTls.into());
        }
        if !permit.start_serving() {
            return Err(Refusal::Overload.into());
        }
        let server = address_used(permit, request, &credentials.keys).map_err(|_| Refusal::NoKeys)?;
        let config = self.netboot.redeem_for_live_system(&claims, permit.peer.ip(), &server).await?;
        if !wants_gzip(request) {
            return Ok(not_stored(reply(StatusCode::OK, "application/json", config)));
        }
        let packed = publish::gzip(config.as_bytes(), false).map_err(|_| Refusal::Overload)?;
        Ok(not_stored(reply(StatusCode::OK, "application/gzip", packed)))
    }

    /// A machine that has nothing new to hear is kept waiting for its answer, and so reports seldom but learns of an
    /// arming at once. Its record has what it did, so only a refusal is logged.
    pub(super) async fn live_report<B>(&self, permit: &Permit, request: &Request<B>, body: RequestBody<'_>) -> Reply {
        let mut exchange = Exchange::with(permit.peer);
        match self.orders(permit, request, body, &mut exchange).await {
            Ok((script, until_news)) => {
                if let Some(news) = until_news {
                    self.await_news(&news).await;
                }
                not_stored(reply(StatusCode::OK, TEXT, script))
            }
            Err(refused) => {
                self.log.request(exchange, Some(&refused));
                refused.reply()
            }
        }
    }

    async fn orders<B>(
        &self,
        permit: &Permit,
        request: &Request<B>,
        body: RequestBody<'_>,
        exchange: &mut Exchange<'_>,
    ) -> Result<(String, Option<News>), Refused> {
        let now = clock::now();
        let credentials = self.keys.current();
        let token = verify_token(request, &credentials.keys, now)?;
        exchange.claims = Some(token.claims.clone());
        self.check(&token, now)?;
        if token.claims.live.is_none() {
            return Err(Refusal::WrongUse.into());
        }
        if permit.is_plain {
            return Err(Refusal::NeedsTls.into());
        }
        let report = Report::parse(&body.read(MAX_REPORT_BYTES).await?)
            .map_err(|cause| Refused::because(Refusal::BadReport, format!("the report is refused, as {cause}")))?;
        let server = address_used(permit, request, &credentials.keys).map_err(|_| Refusal::NoKeys)?;
        let client = LiveClient { claims: &token.claims, address: permit.peer.ip(), server: &server };
        let orders = self.netboot.hear(&client, report).await?;
        if token.claims.live == Some(LiveStart::Iso) {
            self.netboot.fleet.note_use(&token.claims, now);
        }
        Ok((orders.script, orders.until_news))
    }

    async fn await_news(&self, news: &News) {
        let deadline = Instant::now() + news.longest_wait;
        loop {
            let past_tick = jiff::Timestamp::now().as_millisecond().rem_euclid(TICK_MILLISECONDS);
            sleep(Duration::from_millis(TICK_MILLISECONDS.abs_diff(past_tick))).await;
            if Instant::now() >= deadline || self.netboot.has_news(news) {
                return;
            }
        }
    }
}
