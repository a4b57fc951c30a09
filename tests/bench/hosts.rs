//! Clients that act as hosts: a new verified TLS connection each, no resumption, and only a whole 200 counts.

use std::sync::Arc;
use std::time::Duration;

use flate2::Crc;
use futures_util::{StreamExt, stream};
use rustls::crypto::aws_lc_rs::cipher_suite::{
    TLS13_AES_128_GCM_SHA256, TLS13_AES_256_GCM_SHA384, TLS13_CHACHA20_POLY1305_SHA256,
};
use rustls::crypto::aws_lc_rs::kx_group::{SECP256R1, SECP384R1, X25519, X25519MLKEM768};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Barrier;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::support::client::{Pointer, Response, accept, gunzip};

/// Ignition's wait for a handshake, and again for the response's headers.
const TIMEOUT: Duration = Duration::from_secs(10);
const MOST_CHECK_INS: u64 = 15;
pub const SPEC: &str = "3.5.0";

/// A body's length and CRC-32.
pub type Fingerprint = (u32, u32);

pub fn fingerprint(body: &[u8]) -> Fingerprint {
    let mut crc = Crc::new();
    crc.update(body);
    (crc.amount(), crc.sum())
}

#[derive(Default)]
pub struct Boots {
    pub failed: usize,
    /// The hosts that had to send their check-in again.
    pub repeated: usize,
}

/// What Ignition was built with.
#[derive(Clone, Copy, PartialEq)]
pub enum Go {
    /// 1.24 and later.
    Current,
    Older,
}

#[derive(Clone)]
pub struct Hosts {
    port: u16,
    connector: TlsConnector,
    request: Arc<str>,
}

impl Hosts {
    pub fn new(pointer: &Pointer, ca: &str, path: &str) -> Self {
        Self::built_with(Go::Current, pointer, ca, path)
    }

    /// They offer what that Go's client does, in its order, and so send the same key shares.
    pub fn built_with(go: Go, pointer: &Pointer, ca: &str, path: &str) -> Self {
        let groups = [X25519MLKEM768, X25519, SECP256R1, SECP384R1];
        let provider = CryptoProvider {
            cipher_suites: vec![TLS13_AES_128_GCM_SHA256, TLS13_AES_256_GCM_SHA384, TLS13_CHACHA20_POLY1305_SHA256],
            kx_groups: groups[usize::from(go == Go::Older)..].to_vec(),
            ..aws_lc_rs::default_provider()
        };
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(ca.as_bytes()).unwrap()).unwrap();
        let builder =
            ClientConfig::builder_with_provider(provider.into()).with_protocol_versions(&[&rustls::version::TLS13]);
        let mut config = builder.unwrap().with_root_certificates(roots).with_no_client_auth();
        config.resumption = rustls::client::Resumption::disabled();
        let request = pointer
            .head(&format!("GET {path}"), &[&accept(SPEC), "Accept-Encoding: identity", "User-Agent: Ignition/2.23.0"]);
        Self { port: pointer.port, connector: Arc::new(config).into(), request: request.into() }
    }

    async fn connect(&self) -> Option<TcpStream> {
        timeout(TIMEOUT, TcpStream::connect(("127.0.0.1", self.port))).await.ok()?.ok()
    }

    async fn fetch(&self, socket: Option<TcpStream>) -> Option<Fingerprint> {
        let mut crc = Crc::new();
        self.exchange(socket, &self.request, |chunk| crc.update(chunk)).await?;
        Some((crc.amount(), crc.sum()))
    }

    async fn exchange(&self, socket: Option<TcpStream>, request: &str, mut take: impl FnMut(&[u8])) -> Option<()> {
        let socket = socket?;
        socket.set_nodelay(true).ok()?;
        let mut stream = timeout(TIMEOUT, self.connector.connect(ServerName::try_from("127.0.0.1").ok()?, socket))
            .await
            .ok()?
            .ok()?;
        stream.write_all(request.as_bytes()).await.ok()?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            timeout(TIMEOUT, stream.read_line(&mut head)).await.ok()?.ok().filter(|count| *count > 0)?;
        }
        let mut left: usize = head
            .strip_prefix("HTTP/1.1 200")?
            .lines()
            .find_map(|line| line.strip_prefix("Content-Length: "))?
            .parse()
            .ok()?;
        while left > 0 {
            let chunk = timeout(TIMEOUT, stream.fill_buf()).await.ok()?.ok().filter(|chunk| !chunk.is_empty())?;
            let count = chunk.len();
            take(chunk);
            stream.consume(count);
            left = left.checked_sub(count)?;
        }
        Some(())
    }

    /// The group that a handshake ends up with.
    pub fn group(&self) -> String {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let name = ServerName::try_from("127.0.0.1").unwrap();
        let stream =
            runtime.block_on(async { self.connector.connect(name, self.connect().await.unwrap()).await.unwrap() });
        format!("{:?}", stream.get_ref().1.negotiated_key_exchange_group().unwrap().name())
    }

    /// Each gets its pool and an overlay that has its name, and a declared one checks in.
    pub fn boot_named(&self, pointers: &[Pointer], at_once: usize) -> Boots {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let boot = |hosts: Self, pointer: Pointer| async move {
            let (name, mut body) = (pointer.text.split_once("/hosts/")?.1.split(['/', '?']).next()?, Vec::new());
            let get = |path: &str| pointer.head(&format!("GET {path}?compression=gzip"), &[&accept(SPEC)]);
            hosts.exchange(hosts.connect().await, &get(&pointer.path), |_| ()).await?;
            let own = get(&format!("/hosts/{name}"));
            hosts.exchange(hosts.connect().await, &own, |chunk| body.extend_from_slice(chunk)).await?;
            let overlay = Response { status: 200, headers: Vec::new(), body: gunzip(&body) };
            overlay.file("/etc/hostname").filter(|own| own == name)?;
            if !pointer.path.ends_with("/pool") {
                return Some(0);
            }
            let check_in = pointer.for_check_in_of(&overlay);
            let report = check_in.head(&format!("POST {}?os=fedora&version=43&failed=", check_in.path), &[]);
            // The host's own script pauses so. Nothing else is sent twice.
            for repeats in 0..MOST_CHECK_INS {
                if hosts.exchange(hosts.connect().await, &report, |_| ()).await.is_some() {
                    return Some(repeats);
                }
                tokio::time::sleep(Duration::from_secs(2 * (repeats + 1))).await;
            }
            None
        };
        let boots = stream::iter(pointers).map(|pointer| runtime.spawn(boot(self.clone(), pointer.clone())));
        let results: Vec<_> = runtime.block_on(boots.buffer_unordered(at_once).collect());
        let repeats = Vec::from_iter(results.into_iter().filter_map(Result::unwrap));
        Boots { failed: pointers.len() - repeats.len(), repeated: repeats.iter().filter(|count| **count > 0).count() }
    }

    /// What each of `total` hosts got, `at_once` of them at a time.
    pub fn boot(&self, total: usize, at_once: usize) -> Vec<Option<Fingerprint>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        // Or the first hosts would be done before the last had begun.
        let all_connected = Arc::new(Barrier::new(at_once));
        let lane = |hosts: Self, all_connected: Arc<Barrier>| async move {
            let first = hosts.connect().await;
            all_connected.wait().await;
            let mut results = vec![hosts.fetch(first).await];
            for _ in 1..total / at_once {
                results.push(hosts.fetch(hosts.connect().await).await);
            }
            results
        };
        let lanes = (0..at_once).map(|_| runtime.spawn(lane(self.clone(), all_connected.clone())));
        runtime.block_on(futures_util::future::try_join_all(lanes)).unwrap().concat()
    }
}
