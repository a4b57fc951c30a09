//! Reads the PROXY protocol, by which a TCP load balancer tells a connection's real source.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ppp::{v1, v2};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

const V1_SIGNATURE: &[u8] = b"PROXY ";
const V1_MAX_BYTES: usize = 107;
/// The last two of these bytes give the length of the rest.
const V2_FIXED_BYTES: usize = 16;
/// The version and command of a connection that the balancer makes for itself.
const V2_LOCAL: u8 = 0x20;
/// A socket with unread bytes is always readable, so there is no event for the arrival of more.
const PEEK_AGAIN: Duration = Duration::from_millis(10);

/// Reads the header, and not a byte more. Returns `None` if no header comes, as from the hand-off, or if the header
/// names no source, as for a health check.
pub(super) async fn read_source(stream: &mut TcpStream) -> Result<Option<SocketAddr>> {
    let mut buffer = [0; v2::PROTOCOL_PREFIX.len()];
    loop {
        let length = stream.peek(&mut buffer).await?;
        let start = &buffer[..length];
        if start.starts_with(V1_SIGNATURE) {
            return read_v1(stream).await;
        }
        if start == v2::PROTOCOL_PREFIX {
            return read_v2(stream).await;
        }
        // A request may begin as a header does, as with the P of POST.
        let may_be_header = V1_SIGNATURE.starts_with(start) || v2::PROTOCOL_PREFIX.starts_with(start);
        if start.is_empty() || !may_be_header {
            return Ok(None);
        }
        tokio::time::sleep(PEEK_AGAIN).await;
    }
}

async fn read_v1(stream: &mut TcpStream) -> Result<Option<SocketAddr>> {
    let mut line = Vec::new();
    while !line.ends_with(b"\n") && line.len() < V1_MAX_BYTES {
        let mut buffer = [0; V1_MAX_BYTES];
        let room = &mut buffer[line.len()..];
        let waiting = stream.peek(room).await?;
        let up_to_newline =
            room[..waiting].split_inclusive_mut(|byte| *byte == b'\n').next().context("it is cut short")?;
        stream.read_exact(up_to_newline).await?;
        line.extend_from_slice(up_to_newline);
    }
    Ok(match v1::Header::try_from(line.as_slice())?.addresses {
        v1::Addresses::Tcp4(pair) => Some((pair.source_address, pair.source_port).into()),
        v1::Addresses::Tcp6(pair) => Some((pair.source_address, pair.source_port).into()),
        v1::Addresses::Unknown => None,
    })
}

async fn read_v2(stream: &mut TcpStream) -> Result<Option<SocketAddr>> {
    let mut fixed = [0; V2_FIXED_BYTES];
    stream.read_exact(&mut fixed).await?;
    let [.., command, _family, high, low] = fixed;
    let length = u16::from_be_bytes([high, low]);
    let mut bytes = fixed.to_vec();
    let received = stream.take(length.into()).read_to_end(&mut bytes).await?;
    ensure!(received == usize::from(length), "it is cut short");
    // The rest of such a header is to be ignored, even a family whose addresses are missing.
    if command == V2_LOCAL {
        return Ok(None);
    }
    let header = v2::Header::try_from(bytes.as_slice())?;
    Ok(match header.addresses {
        v2::Addresses::IPv4(pair) => Some((pair.source_address, pair.source_port).into()),
        v2::Addresses::IPv6(pair) => Some((pair.source_address, pair.source_port).into()),
        _ => None,
    })
}
