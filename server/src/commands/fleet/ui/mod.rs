//! `fleet ui`: the fleet in a browser. Only whoever knows the printed address can see it, and only from this machine.

mod arming;
mod pages;

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use aws_lc_rs::constant_time::verify_slices_are_equal;
use hyper::header::{self, HeaderValue};
use hyper::{Method, Request, StatusCode};
use maud::Markup;
use mcs_config::Comparable;
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;
use tokio::sync::Mutex;

use super::reader::FleetReader;
use crate::app::status::Status;
use crate::commands::input::{InputFlags, parse_name};
use crate::commands::output;
use crate::fleet::Row;
use crate::http::{Reply, auxiliary, reply, text_reply};
use crate::pki;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

#[derive(clap::Args)]
pub struct Args {
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,

    #[command(flatten)]
    input: InputFlags,
}

type Query = HashMap<String, String>;

/// What every open page shares, so that ten cost the server no more than one.
struct Latest {
    reader: FleetReader,
    rows: Vec<Row>,
    status: Status,
    /// Why those two are out of date.
    failure: Option<String>,
    read_at: Instant,
}

struct Ui {
    key: String,
    latest: Mutex<Latest>,
}

pub async fn run(args: Args) -> Result<()> {
    let mut reader = FleetReader::new(args.input.open().await?);
    let (rows, status) = (reader.rows().await?, reader.input.status().await?);
    let latest = Latest { reader, rows, status, failure: None, read_at: Instant::now() };
    let ui = Arc::new(Ui { key: hex::encode(pki::random_bytes::<16>()?), latest: Mutex::new(latest) });
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, args.port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {}; give another --port", args.port))?;
    output::text(format!("http://{}/{}/", listener.local_addr()?, ui.key))?;
    output::note("open that address in a browser; it works until this command is interrupted");
    auxiliary::serve(listener, None, move |request| {
        let (ui, request) = (ui.clone(), request.map(drop));
        async move { with_policy(ui.answer(&request).await) }
    })
    .await
}

fn with_policy(mut reply: Reply) -> Reply {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        reply.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    reply
}

/// Another site can point its own name at loopback, or have the browser send a request. A tunnel may change the port.
fn is_from_our_page(request: &Request<()>) -> bool {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    let origin = request.headers().get(header::ORIGIN);
    ["127.0.0.1", "localhost", "[::1]"].contains(&name)
        && origin.is_none_or(|origin| *origin == format!("http://{host}"))
}

impl Ui {
    async fn answer(&self, request: &Request<()>) -> Reply {
        let (key, page) = request.uri().path().get(1..).and_then(|path| path.split_once('/')).unwrap_or_default();
        if !is_from_our_page(request) || verify_slices_are_equal(key.as_bytes(), self.key.as_bytes()).is_err() {
            return text_reply(StatusCode::FORBIDDEN, "open the whole address that `fleet ui` printed");
        }
        let query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        let query: Query = query.into_owned().filter(|(_, value)| !value.trim().is_empty()).collect();
        if request.method() != Method::GET {
            // Every browser sends it with a form, and it was compared above.
            let is_ours = request.method() == Method::POST && request.headers().contains_key(header::ORIGIN);
            if !is_ours || !["arm", "disarm"].contains(&page) {
                return text_reply(StatusCode::FORBIDDEN, "only the page's own forms change anything");
            }
            return self.latest.lock().await.act(page, &query).await;
        }
        let html = match page {
            "live.js" => return reply(StatusCode::OK, "text/javascript", include_str!("live.js")),
            "style.css" => return reply(StatusCode::OK, "text/css", include_str!("style.css")),
            "" | "host" | "pool" | "arm" => self.latest.lock().await.page(page, &query).await.into_string(),
            _ => return text_reply(StatusCode::NOT_FOUND, "there is no such page"),
        };
        let tag = format!("\"{}\"", hex::encode(Sha256::digest(&html)));
        let is_known = request.headers().get(header::IF_NONE_MATCH).is_some_and(|known| *known == tag);
        let (status, html) = if is_known { (StatusCode::NOT_MODIFIED, String::new()) } else { (StatusCode::OK, html) };
        let mut reply = reply(status, "text/html; charset=utf-8", html);
        reply.headers_mut().extend(HeaderValue::try_from(tag).map(|tag| (header::ETAG, tag)));
        reply
    }
}

impl Latest {
    async fn refresh(&mut self) -> Result<()> {
        self.rows = self.reader.rows().await?;
        self.status = self.reader.input.status().await?;
        Ok(())
    }

    async fn page(&mut self, page: &str, query: &Query) -> Markup {
        if self.read_at.elapsed() >= self.reader.pause() {
            self.failure = self.refresh().await.err().map(|error| format!("{error:#}"));
            self.read_at = Instant::now();
        }
        let name = query.get("name").map_or("", String::as_str);
        let (title, body) = match page {
            "host" => (name, self.host(name).await),
            "pool" => (name, self.pool(name, query).await),
            "arm" => ("Arm", self.confirmation(query).await),
            _ => ("Fleet", Ok(pages::fleet(&self.rows, &self.status, query))),
        };
        let body = body.unwrap_or_else(|error| pages::failure(&format!("{error:#}")));
        pages::layout(title, &self.status, self.failure.as_deref(), &body)
    }

    async fn host(&self, name: &str) -> Result<Markup> {
        Ok(pages::host(&self.reader.detail(name).await?.context("there is no such host")?))
    }

    async fn pool(&self, name: &str, query: &Query) -> Result<Markup> {
        let input = &self.reader.input;
        let history = input.history(&parse_name(name).map_err(anyhow::Error::msg)?).await?;
        let chosen = |field: &str, otherwise: usize| {
            let named = history.iter().find(|entry| Some(&entry.name) == query.get(field));
            named.or(history.get(otherwise)).map(|entry| entry.name.as_str())
        };
        let served = history.iter().position(|entry| entry.served).unwrap_or(0);
        let mut compared = None;
        if let (Some(a), Some(b)) = (chosen("a", served + 1), chosen("b", served)) {
            let read = async |name| {
                anyhow::Ok(Comparable::from_rendered(&input.render_named(name).await?.context("that render is gone")?))
            };
            compared = Some(([a, b], mcs_config::diff(&read(a).await?, &read(b).await?, false)));
        }
        Ok(pages::pool(name, &self.status, &history, compared))
    }
}
