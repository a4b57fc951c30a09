//! Binds listening sockets, and accepts in a loop that outlasts a flood and a full descriptor table.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tracing::debug;

use super::limiter::{ConnectionLimiter, Permit};

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 16384;
const PAUSE: Duration = Duration::from_millis(10);

/// Returns the limit that holds afterwards.
pub fn raise_descriptor_limit() -> usize {
    let limit = getrlimit(Resource::Nofile);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).is_ok();
    let current = if raised { limit.maximum } else { limit.current };
    current.and_then(|count| count.try_into().ok()).unwrap_or(usize::MAX)
}

/// With no address, or with `::`, it listens on every address that the machine has, of either family.
pub fn bind(address: Option<IpAddr>, port: u16, flag: &str) -> Result<TcpListener> {
    let address = SocketAddr::new(address.unwrap_or(Ipv6Addr::UNSPECIFIED.into()), port);
    let lacks_ipv6 = |error: &io::Error| Errno::from_io_error(error) == Some(Errno::AFNOSUPPORT);
    let bound = match listen(address) {
        Err(error) if lacks_ipv6(&error) && address.ip().is_unspecified() => {
            listen((Ipv4Addr::UNSPECIFIED, port).into())
        }
        bound => bound,
    };
    bound.with_context(|| format!("cannot listen on {address} ({flag})"))
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    // Connections inherit it, which saves a call for each.
    socket.set_tcp_nodelay(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

/// Waits for a connection that there is room for. Until there is, it stays in the kernel's queue.
pub(super) async fn accept(listener: &TcpListener, limiter: &Arc<ConnectionLimiter>) -> (TcpStream, Permit) {
    loop {
        if !limiter.is_full() {
            match listener.accept().await {
                Ok((stream, peer)) => return (stream, limiter.permit(canonical(peer))),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                Err(error) => debug!("cannot accept a connection: {error}"),
            }
        }
        limiter.evict_idle();
        tokio::time::sleep(PAUSE).await;
    }
}

/// A socket of both families shows an IPv4 peer as `::ffff:…`.
pub(super) fn canonical(peer: SocketAddr) -> SocketAddr {
    (peer.ip().to_canonical(), peer.port()).into()
}
