//! Runs the small listeners beside the config ports: one for metrics and probes, and one for the webhook.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::{BodyExt, Limited};
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::Reply;
use super::limiter::ConnectionLimiter;
use super::listener::accept;
use crate::pki::KeyManager;
use crate::protocol::MAX_HEAD_BYTES;

const CAPACITY: usize = 256;
/// A connection carries one request, so this bounds its handshake, headers, body and answer together.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(20);
const BODY_TIMEOUT: Duration = Duration::from_secs(3);

/// Answers one request on each connection, over TLS if it is given keys.
pub async fn serve<H, F>(listener: TcpListener, keys: Option<Arc<KeyManager>>, handler: H) -> Result<()>
where
    H: Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Reply> + Send,
{
    let limiter = ConnectionLimiter::new(CAPACITY, None);
    let mut connections = JoinSet::new();
    loop {
        let (stream, permit) = accept(&listener, &limiter).await;
        let tls = keys.as_ref().map(|keys| TlsAcceptor::from(keys.current().internal.any_group.clone()));
        let handler = handler.clone();
        let exchange = async move {
            match tls {
                None => answer_one(stream, handler).await,
                Some(tls) => answer_one(tls.accept(stream).await.ok()?, handler).await,
            }
        };
        connections.spawn(async move {
            tokio::select! {
                _ = timeout(CONNECTION_TIMEOUT, exchange) => {}
                () = permit.closing() => {}
            }
        });
        while connections.try_join_next().is_some() {}
    }
}

async fn answer_one<F: Future<Output = Reply>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    handler: impl Fn(Request<Incoming>) -> F,
) -> Option<()> {
    let service = service_fn(|request| handler(request).map(Ok::<_, Infallible>));
    let mut builder = http1::Builder::new();
    builder.keep_alive(false).half_close(true).max_header_size(MAX_HEAD_BYTES);
    builder.serve_connection(TokioIo::new(stream), service).await.ok()
}

pub async fn read_body(request: Request<Incoming>, most_mebibytes: usize) -> Result<Bytes> {
    let body = timeout(BODY_TIMEOUT, Limited::new(request.into_body(), most_mebibytes << 20).collect()).await?;
    Ok(body.map_err(|_| anyhow!("expected a whole body of at most {most_mebibytes} MiB"))?.to_bytes())
}
