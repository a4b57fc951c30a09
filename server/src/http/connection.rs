//! The config ports, and the life of one connection on them.

use std::convert::Infallible;
use std::future::{pending, ready};
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;
use tracing::debug;

use super::crowd::{Crowd, Seat};
use super::guarded::{Guarded, MAX_HEAD_BYTES};
use super::journal::Visit;
use super::listener::{accept, bind};
use super::refusal::Refusal;
use super::{handshake, router};
use crate::instance::Instance;

/// For the handshake, for a request's headers, and for silence between requests.
pub(super) const PATIENCE: Duration = Duration::from_secs(20);
const LAST_LINGER: Duration = Duration::from_secs(3);
const MAX_CONNECTIONS: usize = 8192;
/// Left for the store, the keys, the API server and the other listeners.
const RESERVED_DESCRIPTORS: usize = 128;

pub struct Ports {
    secure: TcpListener,
    insecure: Option<TcpListener>,
}

impl Ports {
    pub fn bind(address: Option<IpAddr>, secure: u16, insecure: Option<u16>) -> Result<Self> {
        let secure = bind(address, secure, "--secure-port")?;
        Ok(Self { secure, insecure: insecure.map(|port| bind(address, port, "--insecure-port")).transpose()? })
    }

    pub fn secure_port(&self) -> Result<u16> {
        Ok(self.secure.local_addr()?.port())
    }

    /// Serves until `closing`, then closes the ports and finishes every response that it has begun.
    pub async fn serve(self, instance: &Arc<Instance>, descriptors: usize, closing: impl Future) {
        let capacity = descriptors.saturating_sub(RESERVED_DESCRIPTORS).max(descriptors / 4).min(MAX_CONNECTIONS);
        let gauges = (instance.metrics.open_connections.clone(), instance.metrics.evicted_connections.clone());
        let (crowd, tasks) = (Crowd::new(capacity, Some(gauges)), TaskTracker::new());
        let secure = async {
            loop {
                let (stream, seat) = accept(&self.secure, &crowd).await;
                tasks.spawn(serve_tls(instance.clone(), stream, seat));
            }
        };
        let insecure = async {
            let Some(listener) = &self.insecure else { return pending().await };
            loop {
                let (stream, seat) = accept(listener, &crowd).await;
                tasks.spawn(serve_plain(instance.clone(), stream, seat));
            }
        };
        tokio::select! {
            _ = closing => {}
            () = secure => {}
            () = insecure => {}
        }
        drop(self);
        crowd.dismiss();
        tasks.close();
        tasks.wait().await;
    }
}

async fn serve_tls(instance: Arc<Instance>, stream: TcpStream, seat: Seat) {
    let shaken = tokio::select! {
        biased;
        shaken = handshake::accept(&instance, stream, seat.peer) => shaken,
        () = seat.asked_to_leave() => None,
    };
    let Some(mut stream) = shaken else { return };
    // Large writes are cheaper, but what a slow reader leaves unread is memory of ours.
    stream.get_mut().1.set_buffer_limit(Some(if seat.is_crowded() { 8 * 1024 } else { 128 * 1024 }));
    if converse(&instance, &mut stream, &seat).await {
        let socket = stream.into_inner().0;
        linger(socket, &seat).await;
    }
}

async fn serve_plain(instance: Arc<Instance>, mut stream: TcpStream, seat: Seat) {
    if converse(&instance, &mut stream, &seat).await {
        linger(stream, &seat).await;
    }
}

/// Returns whether the client may still be reading.
async fn converse(instance: &Instance, stream: &mut (impl AsyncRead + AsyncWrite + Unpin), seat: &Seat) -> bool {
    let head_bytes = AtomicUsize::new(0);
    let service = service_fn(|request| {
        head_bytes.store(0, Relaxed);
        ready(Ok::<_, Infallible>(router::answer(instance, seat, &request)))
    });
    let ended = {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE).half_close(true).title_case_headers(true);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(Guarded::new(stream, &head_bytes)), service));
        tokio::select! {
            biased;
            ended = connection.as_mut() => ended,
            () = seat.asked_to_leave() => {
                if !seat.is_served() {
                    return false;
                }
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        }
    };
    match ended {
        Ok(()) => return seat.is_served(),
        Err(_) if head_bytes.load(Relaxed) >= MAX_HEAD_BYTES => {
            instance.journal.refused(instance, Visit::from(seat.peer), &Refusal::HeadTooLarge);
            let refusing = async {
                stream.write_all(Refusal::HeadTooLarge.on_the_wire().as_bytes()).await.and(stream.shutdown().await)
            };
            return timeout(LAST_LINGER, refusing).await.is_ok();
        }
        Err(error) if error.is_parse() => {
            instance.journal.refused(instance, Visit::from(seat.peer), &Refusal::Malformed)
        }
        Err(error) => debug!(peer = %seat.peer, "connection ended: {error}"),
    }
    false
}

/// Waits for the client to close. The kernel drops what it still holds for a closed socket if there is unread input, if
/// memory is short, or if a pod's network goes away.
async fn linger(mut socket: TcpStream, seat: &Seat) {
    let closed = async { while socket.read(&mut [0; 512]).await.is_ok_and(|count| count > 0) {} };
    let dismissed = async {
        if !seat.is_dismissed() {
            seat.asked_to_leave().await;
        }
        sleep(LAST_LINGER).await;
    };
    tokio::select! {
        biased;
        _ = timeout(PATIENCE, closed) => {}
        () = dismissed => {}
    }
}
