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
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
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
const LINGER: Duration = Duration::from_secs(3);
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
                let ((mut stream, seat), instance) = (accept(listener, &crowd).await, instance.clone());
                tasks.spawn(async move { converse(&instance, &mut stream, &seat).await });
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
    if let Some(mut stream) = shaken {
        // Large writes are cheaper, but what a slow reader leaves unread is memory of ours.
        stream.get_mut().1.set_buffer_limit(Some(if seat.company() < 256 { 128 * 1024 } else { 8 * 1024 }));
        converse(&instance, &mut stream, &seat).await;
    }
}

async fn converse(instance: &Instance, stream: &mut (impl AsyncRead + AsyncWrite + Unpin), seat: &Seat) {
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
                    return;
                }
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        }
    };
    match ended {
        Err(_) if head_bytes.load(Relaxed) >= MAX_HEAD_BYTES => {
            instance.journal.refused(instance, Visit::from(seat.peer), &Refusal::HeadTooLarge);
            let _ = timeout(LINGER, stream.write_all(Refusal::HeadTooLarge.on_the_wire().as_bytes())).await;
            linger(stream).await;
        }
        Err(error) if error.is_parse() => {
            instance.journal.refused(instance, Visit::from(seat.peer), &Refusal::Malformed)
        }
        Err(error) => debug!(peer = %seat.peer, "connection ended: {error}"),
        Ok(()) if seat.is_dismissed() => linger(stream).await,
        Ok(()) => {}
    }
}

/// Waits for the client to close. Unread input, or a pod's network going away, would lose what the kernel still holds.
async fn linger(stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) {
    let _ = timeout(LINGER, async {
        let _ = stream.shutdown().await;
        tokio::io::copy(stream, &mut tokio::io::sink()).await
    })
    .await;
}
