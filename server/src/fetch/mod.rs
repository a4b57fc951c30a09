//! Fetching as a host does, for `probe` and the hand-off, and naming the step that fails.

mod trust;

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE, HOST, USER_AGENT};
use hyper::{HeaderMap, Request, StatusCode};
use hyper_util::rt::TokioIo;
use mcs_config::{Comparable, Spec, printable};
use rustls::pki_types::ServerName;
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use url::Position;

use crate::http::RENDERED_HEADER;
use crate::pki::Address;
use crate::pointer::Reference;
use trust::Trust;

/// Ignition's own wait for a response's headers.
const PATIENCE: Duration = Duration::from_secs(10);
const BODY_PATIENCE: Duration = Duration::from_secs(120);
const MAX_BODY_BYTES: usize = 512 << 20;
const NODE_ANNOTATIONS: &str = "/etc/machine-config-daemon/node-annotations.json";

/// In the order that a host meets them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    Pointer,
    Name,
    Connection,
    Tls,
    Ca,
    CertificateName,
    CertificateDates,
    Token,
    Pool,
    Spec,
    Config,
}

#[derive(Clone, Debug, Serialize)]
pub struct Failure {
    pub step: Step,
    pub problem: String,
    pub remedy: &'static str,
}

impl Failure {
    pub fn new(step: Step, problem: impl std::fmt::Display, remedy: &'static str) -> Self {
        Self { step, problem: printable(&format!("{problem:#}")).into_owned(), remedy }
    }
}

pub struct Fetched {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// Decompressed, if the pointer says that it is compressed.
    pub body: Bytes,
}

impl Fetched {
    /// From our header, or from what OpenShift's server tells the daemon.
    pub fn rendered_name(&self) -> Option<String> {
        if let Some(name) = self.headers.get(RENDERED_HEADER) {
            return name.to_str().ok().map(str::to_owned);
        }
        let annotations = Comparable::from_ignition("", &self.body).ok()?.file_contents(NODE_ANNOTATIONS)?;
        let annotations: serde_json::Value = serde_json::from_slice(&annotations).ok()?;
        Some(printable(annotations["machineconfiguration.openshift.io/currentConfig"].as_str()?).into_owned())
    }

    /// The status, with the server's reason if it gives one as text.
    pub fn refusal(&self) -> String {
        let is_text = self.headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/plain"));
        match String::from_utf8_lossy(self.body.get(..500).unwrap_or(&self.body)).trim() {
            reason if is_text && !reason.is_empty() => format!("{}: {}", self.status.as_u16(), printable(reason)),
            _ => self.status.to_string(),
        }
    }
}

#[derive(Clone)]
pub struct Client {
    trust: Arc<Trust>,
    accept: String,
    agent: String,
    connect_to: Option<Address>,
}

impl Client {
    /// Like Ignition, it trusts the system's CAs as well as those given as PEM.
    pub fn new(authorities: &[impl AsRef<[u8]>], newest: Spec, purpose: &str) -> Result<Self> {
        Ok(Self {
            trust: Arc::new(Trust::new(authorities)?),
            accept: format!("application/vnd.coreos.ignition+json;version={newest}, */*;q=0.1"),
            agent: format!("machine-config-server/{} {purpose}", env!("CARGO_PKG_VERSION")),
            connect_to: None,
        })
    }

    /// Dials this address whatever the URL says, while still checking the certificate for the URL's name.
    pub fn connecting_to(self, address: Address) -> Self {
        Self { connect_to: Some(address), ..self }
    }

    pub async fn get(&self, reference: &Reference) -> Result<Fetched, Failure> {
        let url = &reference.url;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let port = url.port_or_known_default().unwrap_or_default();
        let dialled = self.connect_to.clone().unwrap_or_else(|| Address { host: host.clone(), port: None });
        let stream = connect(&dialled.or_port(port)).await?;
        if url.scheme() == "http" {
            let remedy = "if this is the server's HTTPS port, start the pointer's URL with https://";
            return self.exchange(stream, reference).await.map_err(|failure| match failure.step {
                Step::Connection => Failure { remedy, ..failure },
                _ => failure,
            });
        }
        let name =
            ServerName::try_from(host).map_err(|error| Failure::new(Step::Name, error, "correct the pointer's URL"))?;
        let (config, verdict) = self.trust.client_config();
        let no_tls =
            "check that this is the server's HTTPS port, and that a load balancer passes TCP through to a live server";
        let config = config.map_err(|error| Failure::new(Step::Tls, error, no_tls))?;
        let shaken =
            timeout(PATIENCE, TlsConnector::from(config).connect(name, stream)).await.map_err(Into::into).flatten();
        let stream = shaken.map_err(|error| {
            verdict
                .get()
                .cloned()
                .unwrap_or_else(|| Failure::new(Step::Tls, format!("the TLS handshake failed: {error}"), no_tls))
        })?;
        self.exchange(stream, reference).await
    }

    async fn exchange(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        reference: &Reference,
    ) -> Result<Fetched, Failure> {
        let url = &reference.url;
        let mut request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
            .header(HOST, &url[Position::BeforeHost..Position::AfterPort])
            .header(ACCEPT, &self.accept)
            .header(ACCEPT_ENCODING, "identity")
            .header(USER_AGENT, &self.agent);
        for (name, value) in &reference.headers {
            request.headers_mut().and_then(|headers| headers.remove(name));
            request = request.header(name, value);
        }
        let request = request.body(Empty::<Bytes>::new());
        let request =
            request.map_err(|error| Failure::new(Step::Pointer, error, "correct the pointer's URL or headers"))?;
        let answer = async {
            let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
            let _driver = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(connection));
            let (head, body) = timeout(PATIENCE, sender.send_request(request)).await??.into_parts();
            let body = timeout(BODY_PATIENCE, Limited::new(body, MAX_BODY_BYTES).collect()).await?;
            anyhow::Ok(Fetched {
                status: head.status,
                headers: head.headers,
                body: body.map_err(anyhow::Error::from_boxed)?.to_bytes(),
            })
        };
        let fetched = answer.await.map_err(|error| {
            Failure::new(
                Step::Connection,
                error.context("no whole answer came"),
                "check the server's load, and any proxy or load balancer on the way",
            )
        })?;
        if reference.gzip && fetched.status == StatusCode::OK { gunzip(fetched) } else { Ok(fetched) }
    }
}

async fn connect(address: &Address) -> Result<TcpStream, Failure> {
    let found = timeout(PATIENCE, lookup_host((address.host.as_str(), address.port.unwrap_or_default()))).await;
    let found: Vec<_> = found.map_err(Into::into).flatten().map(Iterator::collect).map_err(|error| {
        let remedy = "add the name to DNS, or start the server with --advertise and a name that hosts can resolve";
        Failure::new(Step::Name, format!("the name {} does not resolve: {error}", address.host), remedy)
    })?;
    timeout(PATIENCE, TcpStream::connect(found.as_slice())).await.map_err(Into::into).flatten().map_err(|error| {
        let remedy = "start the server, or open the firewall or load balancer on the way to it";
        Failure::new(Step::Connection, format!("cannot connect to {address}: {error}"), remedy)
    })
}

fn gunzip(fetched: Fetched) -> Result<Fetched, Failure> {
    let mut plain = Vec::new();
    flate2::read::MultiGzDecoder::new(&fetched.body[..]).take(MAX_BODY_BYTES as u64).read_to_end(&mut plain).map_err(|_| {
        let remedy = "OpenShift's server does not compress: use its own pointer, with `pointer POOL --from FILE` for a token";
        Failure::new(Step::Config, "the pointer says gzip, and the answer is not", remedy)
    })?;
    Ok(Fetched { body: plain.into(), ..fetched })
}
