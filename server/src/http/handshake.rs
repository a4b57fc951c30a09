//! The TLS handshake, and the likely cause when it fails.

use std::io;
use std::net::IpAddr;

use rustls::AlertDescription::{BadCertificate, CertificateExpired, CertificateUnknown, DecryptError, UnknownCA};
use rustls::Error;
use rustls::server::Acceptor;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;
use tracing::debug;

use super::connection::PATIENCE;
use crate::clock;
use crate::instance::Instance;
use crate::pki::Facts;

pub(super) struct Failure {
    pub cause: &'static str,
    pub reason: String,
}

/// What the client dialled: a name that it sent, or else an address, of which we see only our own end.
enum Dialled {
    Name(String),
    Address(Option<IpAddr>),
}

pub(super) async fn accept(instance: &Instance, stream: TcpStream, peer: IpAddr) -> Option<TlsStream<TcpStream>> {
    let (deadline, credentials) = (Instant::now() + PATIENCE, instance.keeper.current());
    let mut dialled = Dialled::Address(None);
    let shaking = async {
        let start = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
        let name = start.client_hello().server_name().map(str::to_owned);
        start.into_stream(credentials.serving.config.clone()).into_fallible().await.map_err(|(error, stream)| {
            let own_end = || Dialled::Address(stream.local_addr().ok().map(|local| local.ip().to_canonical()));
            dialled = name.map_or_else(own_end, Dialled::Name);
            error
        })
    };
    let error = match timeout_at(deadline, shaking).await {
        Ok(Ok(stream)) => return Some(stream),
        Ok(Err(error)) => error,
        Err(_) => io::ErrorKind::TimedOut.into(),
    };
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(error) => {
            instance.journal.failed_handshake(instance, peer, diagnose(error, &dialled, &credentials.serving.facts))
        }
        // Load balancers connect and close all day.
        None => debug!(%peer, "no handshake: {error}"),
    }
    None
}

fn diagnose(error: &Error, dialled: &Dialled, ours: &Facts) -> Failure {
    let clock = || {
        let (from, to) = (clock::show(ours.not_before), clock::show(ours.not_after));
        (
            "tls-clock",
            format!("the certificate holds from {from} to {to}; set the host's clock, or renew the certificate"),
        )
    };
    let unknown_ca = "the host does not trust this server's CA; give it a pointer that this server made";
    let (cause, reason) = match error {
        Error::AlertReceived(CertificateExpired) => clock(),
        Error::AlertReceived(UnknownCA | DecryptError) => ("tls-unknown-ca", unknown_ca.to_owned()),
        // Go, and so Ignition, sends the same alert for every fault of a certificate.
        Error::AlertReceived(BadCertificate | CertificateUnknown) => match uncovered(dialled, ours) {
            Some(name) => {
                let names = ours.list_names();
                (
                    "tls-wrong-name",
                    format!("the host asked for {name}, and the certificate is for {names}; add it with --advertise"),
                )
            }
            None if !ours.valid_at(clock::now()) => clock(),
            None => ("tls-unknown-ca", format!("{unknown_ca}. If it has one, its clock is wrong")),
        },
        Error::PeerIncompatible(why) => (
            "tls-incompatible",
            format!("no common version or cipher suite ({why:?}); see --tls-min-version and --tls-cipher-suites"),
        ),
        Error::InvalidMessage(_) => {
            ("tls-not-tls", "the client does not speak TLS; its URL must start with https://".to_owned())
        }
        other => ("tls-other", other.to_string()),
    };
    Failure { cause, reason }
}

fn uncovered(dialled: &Dialled, ours: &Facts) -> Option<String> {
    match dialled {
        Dialled::Name(name) => (!ours.covers(name)).then(|| name.clone()),
        // Any other address in the certificate could be a load balancer's, which the host may have dialled.
        Dialled::Address(local) => {
            let mut addresses = ours.names.iter().filter_map(|name| name.parse::<IpAddr>().ok());
            local.filter(|local| !addresses.any(|ip| ip == *local || !ip.is_loopback())).map(|local| local.to_string())
        }
    }
}
