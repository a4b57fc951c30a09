//! Does the TLS handshake, and names the likely cause when it fails.

use std::io;
use std::net::{IpAddr, SocketAddr};

use rustls::AlertDescription::{BadCertificate, CertificateExpired, CertificateUnknown, DecryptError, UnknownCA};
use rustls::Error;
use rustls::server::Acceptor;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;
use tracing::debug;

use super::AccessLog;
use crate::pki::{Certificate, TlsServer};
use crate::platform::clock;
use crate::protocol::HandshakeFault::{self, Clock, Incompatible, NotTls, Other, UnknownCa, WrongName};

/// What the client dialled: a name that it sent, or else an address, of which we see only our own end.
enum Dialled {
    Name(String),
    Address(Option<IpAddr>),
}

pub(super) async fn accept(
    server: &TlsServer,
    stream: TcpStream,
    peer: SocketAddr,
    deadline: Instant,
    log: &AccessLog,
) -> Option<TlsStream<TcpStream>> {
    let mut dialled = Dialled::Address(None);
    let handshake = async {
        let start = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
        let name = start.client_hello().server_name().map(str::to_owned);
        let config = server.config_for(&start.client_hello());
        start.into_stream(config).into_fallible().await.map_err(|(error, stream)| {
            dialled = match name {
                Some(name) => Dialled::Name(name),
                None => Dialled::Address(stream.local_addr().ok().map(|local| local.ip().to_canonical())),
            };
            error
        })
    };
    let error = match timeout_at(deadline, handshake).await {
        Ok(Ok(stream)) => return Some(stream),
        Ok(Err(error)) => error,
        Err(_) => io::ErrorKind::TimedOut.into(),
    };
    if let Some(tls_error) = error.get_ref().and_then(|inner| inner.downcast_ref()) {
        let (fault, reason) = diagnose(tls_error, &dialled, &server.pair.certificate);
        log.failed_handshake(peer, fault, &reason);
    } else {
        // Load balancers connect and close all day.
        debug!(%peer, "no handshake: {error}");
    }
    None
}

fn diagnose(error: &Error, dialled: &Dialled, ours: &Certificate) -> (HandshakeFault, String) {
    let clock = || {
        let from = clock::show(ours.not_before);
        let to = clock::show(ours.not_after);
        (Clock, format!("the certificate is valid from {from} to {to}; set the host's clock, or renew the certificate"))
    };
    let unknown_ca = "the host does not trust this server's CA; give it a pointer that this server made";
    match error {
        Error::AlertReceived(CertificateExpired) => clock(),
        Error::AlertReceived(UnknownCA | DecryptError) => (UnknownCa, unknown_ca.to_owned()),
        // Go, and so Ignition, sends the same alert for every fault of a certificate.
        Error::AlertReceived(BadCertificate | CertificateUnknown) => match uncovered(dialled, ours) {
            Some(name) => {
                let names = ours.list_names();
                (
                    WrongName,
                    format!("the host asked for {name}, and the certificate is for {names}; add it with --advertise"),
                )
            }
            None if !ours.valid_at(clock::now()) => clock(),
            None => (UnknownCa, format!("{unknown_ca}. If it has one, its clock is wrong")),
        },
        Error::PeerIncompatible(why) => (
            Incompatible,
            format!("no common version or cipher suite ({why:?}); see --tls-min-version and --tls-cipher-suites"),
        ),
        Error::InvalidMessage(_) => (
            NotTls,
            "the client does not speak TLS. Either its URL must start with https://, or it is a load balancer that \
             sends the PROXY protocol: give --proxy-protocol with its address"
                .to_owned(),
        ),
        _ => (Other, error.to_string()),
    }
}

/// Returns what the client dialled, if our certificate is known not to cover it.
fn uncovered(dialled: &Dialled, ours: &Certificate) -> Option<String> {
    match dialled {
        Dialled::Name(name) if ours.covers(name) => None,
        Dialled::Name(name) => Some(name.clone()),
        Dialled::Address(None) => None,
        Dialled::Address(Some(local)) => {
            let mut addresses = ours.names.iter().filter_map(|name| name.parse::<IpAddr>().ok());
            // Any other address in the certificate could be a load balancer's, which the host may have dialled.
            let may_be_covered = addresses.any(|ip| ip == *local || !ip.is_loopback());
            if may_be_covered { None } else { Some(local.to_string()) }
        }
    }
}
