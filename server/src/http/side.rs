//! The small listeners beside the config ports: metrics and probes, and the webhook.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::Reply;
use super::crowd::Crowd;
use super::guarded::MAX_HEAD_BYTES;
use super::listener::accept;
use crate::instance::Instance;

const CAPACITY: usize = 256;
/// A connection carries one request, so this bounds its handshake, headers, body and answer together.
const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub enum Transport {
    Plain,
    Tls,
}

pub async fn serve<H, F>(listener: TcpListener, instance: Arc<Instance>, transport: Transport, handler: H)
where
    H: Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Reply> + Send,
{
    let crowd = Crowd::new(CAPACITY, None);
    loop {
        let (stream, seat) = accept(&listener, &crowd).await;
        let (tls, handler) = (TlsAcceptor::from(instance.keeper.current().internal.config.clone()), handler.clone());
        let exchange = async move {
            match transport {
                Transport::Plain => converse(stream, handler).await,
                Transport::Tls => converse(tls.accept(stream).await.ok()?, handler).await,
            }
        };
        tokio::spawn(async move {
            tokio::select! {
                _ = tokio::time::timeout(DEADLINE, exchange) => {}
                () = seat.asked_to_leave() => {}
            }
        });
    }
}

async fn converse<F: Future<Output = Reply>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    handler: impl Fn(Request<Incoming>) -> F,
) -> Option<()> {
    let service = service_fn(|request| handler(request).map(Ok::<_, Infallible>));
    let mut builder = http1::Builder::new();
    builder.keep_alive(false).half_close(true).max_header_size(MAX_HEAD_BYTES);
    builder.serve_connection(TokioIo::new(stream), service).await.ok()
}
