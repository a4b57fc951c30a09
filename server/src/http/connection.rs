//! Serves the config ports, and takes each connection on them from its accept to its close.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::TaskTracker;
use tracing::debug;

use super::access_log::Exchange;
use super::bounded_stream::BoundedStream;
use super::limiter::{ConnectionLimiter, ConnectionMetrics, Permit, Turn};
use super::listener::{accept, bind, canonical};
use super::request_body::RequestBody;
use super::response::Refused;
use super::{IDLE_TIMEOUT, Router, boot_port, handshake, proxy_protocol};
use crate::platform::metrics::Metrics;
use crate::protocol::{MAX_HEAD_BYTES, Refusal};

/// How long a client may take to close, once the server wants to.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_CONNECTIONS: usize = 16_384;
/// These are left for the store, the keys, the API server and the other listeners.
const RESERVED_DESCRIPTORS: usize = 128;

pub struct Ports {
    secure: TcpListener,
    insecure: Option<TcpListener>,
    boot: Option<TcpListener>,
}

impl Ports {
    pub fn bind(address: Option<IpAddr>, secure: u16, insecure: Option<u16>, boot: Option<u16>) -> Result<Self> {
        let secure = bind(address, secure, "--secure-port")?;
        let optional = |port: Option<u16>, flag| port.map(|port| bind(address, port, flag)).transpose();
        Ok(Self { secure, insecure: optional(insecure, "--insecure-port")?, boot: optional(boot, "--boot-port")? })
    }

    pub fn secure_port(&self) -> Result<u16> {
        Ok(self.secure.local_addr()?.port())
    }

    pub fn boot_port(&self) -> Option<u16> {
        Some(self.boot.as_ref()?.local_addr().ok()?.port())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Port {
    Secure,
    Plain,
    Boot,
}

pub struct ConfigServer {
    router: Arc<Router>,
    capacity: usize,
    metrics: ConnectionMetrics,
    /// The boot port has threads of its own, so that no config waits for a disk or a large file.
    boot_threads: Handle,
}

impl ConfigServer {
    pub fn new(router: Router, descriptors: usize, boot_threads: Handle, metrics: &Metrics) -> Result<Self> {
        let capacity = descriptors.saturating_sub(RESERVED_DESCRIPTORS).max(descriptors / 4).min(MAX_CONNECTIONS);
        let open = metrics.gauge("mcs_open_connections", "Connections open on the config ports.")?;
        let evicted = metrics.counter("mcs_evicted_connections_total", "Idle connections closed to make room.")?;
        Ok(Self { router: router.into(), capacity, metrics: ConnectionMetrics { open, evicted }, boot_threads })
    }

    /// Serves until `closing`, then closes the ports and finishes every response that it has begun.
    pub async fn serve(&self, ports: Ports, closing: impl Future) -> Result<()> {
        let limiter = ConnectionLimiter::new(self.capacity, Some(self.metrics.clone()));
        let boot_limiter = ConnectionLimiter::new((self.capacity / 4).max(8), None);
        let tasks = TaskTracker::new();
        let mut acceptors = JoinSet::new();
        let listeners = [(Port::Secure, Some(ports.secure)), (Port::Plain, ports.insecure), (Port::Boot, ports.boot)];
        for (port, listener) in listeners {
            let Some(listener) = listener else { continue };
            let limiter = if port == Port::Boot { boot_limiter.clone() } else { limiter.clone() };
            let router = self.router.clone();
            let tasks = tasks.clone();
            let boot_threads = self.boot_threads.clone();
            acceptors.spawn(async move {
                loop {
                    let (stream, permit) = accept(&listener, &limiter).await;
                    let router = router.clone();
                    match port {
                        Port::Secure => tasks.spawn(serve_tls(router, stream, permit)),
                        Port::Plain => tasks.spawn(serve_plain(router, stream, permit)),
                        Port::Boot => boot_threads.spawn(serve_boot(router, stream, permit)),
                    };
                }
            });
        }
        closing.await;
        acceptors.shutdown().await;
        limiter.close_all();
        tasks.close();
        tasks.wait().await;
        Ok(())
    }
}

/// Takes the peer's address from its load balancer, if that may tell it. Returns whether the connection can go on.
async fn find_peer(router: &Router, stream: &mut TcpStream, permit: &mut Permit) -> bool {
    if !router.proxies.contains(permit.peer.ip()) {
        return true;
    }
    let source = tokio::select! {
        source = proxy_protocol::read_source(stream) => source,
        () = sleep(IDLE_TIMEOUT) => return false,
        () = permit.closing() => return false,
    };
    match source {
        Ok(Some(source)) => permit.peer = canonical(source),
        Ok(None) => permit.hides_source = true,
        // A health check may reset its connection.
        Err(error) if error.is::<std::io::Error>() => return false,
        Err(_) => {
            let refused = Refused::because(Refusal::Malformed, "its PROXY protocol header is malformed".to_owned());
            router.log.request(Exchange::with(permit.peer), Some(&refused));
            return false;
        }
    }
    true
}

async fn serve_tls(router: Arc<Router>, mut stream: TcpStream, mut permit: Permit) {
    if !find_peer(&router, &mut stream, &mut permit).await {
        return;
    }
    let deadline = Instant::now() + IDLE_TIMEOUT;
    let mut turn = None;
    if permit.is_server_busy() {
        // A silent client takes no turn.
        let waiting = timeout_at(deadline, stream.readable()).then(|_| permit.turn());
        tokio::select! {
            given = waiting => turn = given,
            () = permit.closing() => return,
        }
    }
    // The work is on the heap, so that a connection which waits or lingers is small.
    let answered = Turn::during(turn, Box::pin(answer_over_tls(&router, stream, &permit, deadline))).await;
    if let Some(socket) = answered {
        linger(socket, &permit).await;
    }
}

/// Shakes hands by `deadline`, and answers. Returns the socket if the client may still be reading.
async fn answer_over_tls(router: &Router, stream: TcpStream, permit: &Permit, deadline: Instant) -> Option<TcpStream> {
    let credentials = router.keys.current();
    let mut stream = tokio::select! {
        biased;
        accepted = handshake::accept(&credentials.serving, stream, permit.peer, deadline, &router.log) => accepted?,
        () = permit.closing() => return None,
    };
    // Large writes are cheaper, but what a slow reader leaves unread is memory of ours.
    let buffer_bytes = if permit.is_server_busy() { 8 * 1024 } else { 128 * 1024 };
    let (_, session) = stream.get_mut();
    session.set_buffer_limit(Some(buffer_bytes));
    let may_be_reading = answer_requests(router, &mut stream, permit).await;
    if !may_be_reading {
        return None;
    }
    let (socket, _) = stream.into_inner();
    Some(socket)
}

async fn serve_plain(router: Arc<Router>, mut stream: TcpStream, mut permit: Permit) {
    permit.is_plain = true;
    if !find_peer(&router, &mut stream, &mut permit).await {
        return;
    }
    let may_be_reading = answer_requests(&router, &mut stream, &permit).await;
    if may_be_reading {
        linger(stream, &permit).await;
    }
}

/// A transfer outlasts the closing of the port, but a stop does not wait for it.
async fn serve_boot(router: Arc<Router>, mut stream: TcpStream, mut permit: Permit) {
    if !find_peer(&router, &mut stream, &mut permit).await {
        return;
    }
    let answered = tokio::select! {
        answered = boot_port::answer(&router, &mut stream, &permit) => answered,
        () = permit.closing() => return,
    };
    if answered.is_ok() && stream.shutdown().await.is_ok() {
        linger(stream, &permit).await;
    }
}

/// Returns whether the client may still be reading.
async fn answer_requests(router: &Router, stream: &mut (impl AsyncRead + AsyncWrite + Unpin), permit: &Permit) -> bool {
    let head_bytes = AtomicUsize::new(0);
    let mut has_ended = false;
    let service = service_fn(|request: Request<Incoming>| {
        head_bytes.store(0, Relaxed);
        let (head, body) = request.into_parts();
        let body = RequestBody { incoming: body, head_bytes: &head_bytes };
        async move { Ok::<_, Infallible>(router.answer(permit, &Request::from_parts(head, ()), body).await) }
    });
    let ended = {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).half_close(true).title_case_headers(true);
        let mut connection = pin!(
            builder.serve_connection(TokioIo::new(BoundedStream::new(stream, &head_bytes, &mut has_ended)), service)
        );
        tokio::select! {
            biased;
            ended = connection.as_mut() => ended,
            () = permit.closing() => {
                if !permit.is_served() {
                    return false;
                }
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        }
    };
    match ended {
        Ok(()) => return !has_ended && permit.is_served(),
        Err(_) if head_bytes.load(Relaxed) >= MAX_HEAD_BYTES => {
            let refused = Refused::from(Refusal::HeadersTooLarge);
            router.log.request(Exchange::with(permit.peer), Some(&refused));
            let refusing = async { stream.write_all(&refused.as_bytes()).await.and(stream.shutdown().await) };
            return timeout(CLOSE_TIMEOUT, refusing).await.is_ok();
        }
        Err(error) if error.is_parse() => {
            router.log.request(Exchange::with(permit.peer), Some(&Refusal::Malformed.into()));
        }
        Err(error) => debug!(peer = %permit.peer, "connection ended: {error}"),
    }
    false
}

/// Waits for the client to close. The kernel drops what it still holds for a closed socket if there is unread input, if
/// memory is short, or if a pod's network goes away.
async fn linger(mut socket: TcpStream, permit: &Permit) {
    let closed = async { while socket.read(&mut [0; 128]).await.is_ok_and(|count| count > 0) {} };
    let stopping = async {
        if !permit.is_server_stopping() {
            permit.closing().await;
        }
        sleep(CLOSE_TIMEOUT).await;
    };
    tokio::select! {
        biased;
        _ = timeout(IDLE_TIMEOUT, closed) => {}
        () = stopping => {}
    }
}
