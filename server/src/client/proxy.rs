//! Reaches a server through the proxy that a config names.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::Empty;
use hyper::Request;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::{FetchFailure, FetchStep, HEADER_TIMEOUT, Stream};
use crate::pki::Address;
use crate::platform::proxy::proxy_for;

pub(super) const REMEDY: &str = "correct ignition.proxy, let the proxy pass this port, or add the server to noProxy";

/// A config's `ignition.proxy`.
#[derive(Clone, Default)]
pub struct ProxySettings {
    http: Option<String>,
    https: Option<String>,
    /// The rules of every config so far, separated by commas.
    no_proxy: String,
}

impl ProxySettings {
    /// A config that the host has fetched applies to the fetches after it.
    pub fn merge(&mut self, config: &Value) {
        let settings = &config["ignition"]["proxy"];
        if let Some(url) = settings["httpProxy"].as_str() {
            self.http = Some(url.to_owned());
        }
        if let Some(url) = settings["httpsProxy"].as_str() {
            self.https = Some(url.to_owned());
        }
        for rule in settings["noProxy"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            self.no_proxy.push(',');
            self.no_proxy.push_str(rule);
        }
    }

    pub(super) fn proxy_for(&self, url: &Url) -> Result<Option<Url>, FetchFailure> {
        let proxy = if url.scheme() == "http" { &self.http } else { &self.https };
        let Some(proxy) = proxy else { return Ok(None) };
        proxy_for(url, proxy, &self.no_proxy).map_err(|error| FetchFailure::new(FetchStep::Proxy, error, REMEDY))
    }
}

/// Returns the value for `Proxy-Authorization`, if the proxy's URL has a user or a password.
pub(super) fn authorization(proxy: &Url) -> Option<String> {
    let pair = format!("{}:{}", proxy.username(), proxy.password().unwrap_or_default());
    if pair == ":" {
        return None;
    }
    Some(format!("Basic {}", BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&pair)))))
}

/// Turns a connection to the proxy into one to `server`.
pub(super) async fn tunnel(stream: Stream, proxy: &Url, server: &Address) -> Result<Stream, FetchFailure> {
    let opened = async {
        let mut request = Request::connect(server.to_string()).header(HOST, server.to_string());
        if let Some(value) = authorization(proxy) {
            request = request.header(PROXY_AUTHORIZATION, value);
        }
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let _driver = AbortOnDropHandle::new(tokio::spawn(connection.with_upgrades()));
        let response = timeout(HEADER_TIMEOUT, sender.send_request(request.body(Empty::<Bytes>::new())?)).await??;
        anyhow::ensure!(response.status().is_success(), "it answers {}", response.status());
        Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await?)) as Stream)
    };
    opened.await.map_err(|error| {
        FetchFailure::new(
            FetchStep::Proxy,
            format!("the proxy {} does not connect to {server}: {error:#}", Address::of_url(proxy)),
            REMEDY,
        )
    })
}
