//! A client that shares no code with the server: a new verified TLS connection each time, and only whole responses.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion};
use serde_json::Value;
use url::Url;

pub type Tls = StreamOwned<ClientConnection, TcpStream>;

pub fn accept(spec: &str) -> String {
    format!("Accept: application/vnd.coreos.ignition+json;version={spec}, */*;q=0.1")
}

pub fn trusting(ca: &str, versions: &[&'static SupportedProtocolVersion]) -> Arc<ClientConfig> {
    trusting_with(ca, versions, rustls::crypto::aws_lc_rs::DEFAULT_KX_GROUPS.to_vec())
}

/// It sends a key share for the first of the groups.
pub fn trusting_with(
    ca: &str,
    versions: &[&'static SupportedProtocolVersion],
    kx_groups: Vec<&'static dyn rustls::crypto::SupportedKxGroup>,
) -> Arc<ClientConfig> {
    let provider = rustls::crypto::CryptoProvider { kx_groups, ..rustls::crypto::aws_lc_rs::default_provider() };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca.as_bytes()).map(Result::unwrap));
    let builder = ClientConfig::builder_with_provider(provider.into());
    let mut config =
        builder.with_protocol_versions(versions).unwrap().with_root_certificates(roots).with_no_client_auth();
    config.resumption = rustls::client::Resumption::disabled();
    Arc::new(config)
}

/// What a host knows from its pointer.
#[derive(Clone)]
pub struct Pointer {
    pub text: String,
    pub name: String,
    pub port: u16,
    pub path: String,
    pub token: Option<String>,
    pub tls: Arc<ClientConfig>,
}

impl Pointer {
    pub fn parse(text: &str) -> Self {
        let pointer: Value = serde_json::from_str(text).unwrap();
        let merge = &pointer["ignition"]["config"]["merge"][0];
        let url = Url::parse(merge["source"].as_str().unwrap()).unwrap();
        let ca = decode(&pointer["ignition"]["security"]["tls"]["certificateAuthorities"][0]);
        Self {
            text: text.to_owned(),
            name: url.host_str().unwrap().trim_matches(['[', ']']).to_owned(),
            port: url.port_or_known_default().unwrap(),
            path: url.path().to_owned(),
            token: merge["httpHeaders"][0]["value"]
                .as_str()
                .map(|value| value.trim_start_matches("Bearer ").to_owned()),
            tls: trusting(&ca, rustls::ALL_VERSIONS),
        }
    }

    /// A client with no token.
    pub fn bare(ca: &str, port: u16, path: &str) -> Self {
        let tls = trusting(ca, rustls::ALL_VERSIONS);
        Self { text: String::new(), name: "127.0.0.1".into(), port, path: path.into(), token: None, tls }
    }

    pub fn at(&self, port: u16) -> Self {
        Self { port, text: self.text.replace(&format!(":{}/", self.port), &format!(":{port}/")), ..self.clone() }
    }

    pub fn with_token(&self, token: Option<&str>) -> Self {
        Self { token: token.map(str::to_owned), ..self.clone() }
    }

    pub fn connect(&self) -> io::Result<Tls> {
        self.secure(TcpStream::connect(("127.0.0.1", self.port))?)
    }

    pub fn secure(&self, socket: TcpStream) -> io::Result<Tls> {
        socket.set_read_timeout(Some(Duration::from_secs(60)))?;
        socket.set_nodelay(true)?;
        let connection = ClientConnection::new(self.tls.clone(), ServerName::try_from(self.name.clone()).unwrap());
        Ok(StreamOwned::new(connection.unwrap(), socket))
    }

    pub fn head(&self, line: &str, headers: &[&str]) -> String {
        let token = self.token.iter().map(|token| format!("Authorization: Bearer {token}"));
        let headers: String =
            headers.iter().map(ToString::to_string).chain(token).map(|header| header + "\r\n").collect();
        format!("{line} HTTP/1.1\r\nHost: {}\r\n{headers}\r\n", self.name)
    }

    /// `line` is a method and a path.
    pub fn try_send(&self, line: &str, headers: &[&str]) -> io::Result<Response> {
        exchange(&mut self.connect()?, &self.head(line, headers))
    }

    #[track_caller]
    pub fn send(&self, line: &str, headers: &[&str]) -> Response {
        self.try_send(line, headers).unwrap()
    }

    /// Sends a form, as curl does.
    pub fn try_post(&self, path: &str, fields: &[(&str, &str)]) -> io::Result<Response> {
        let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let head = self.head(&format!("POST {path}"), &[&format!("Content-Length: {}", body.len())]);
        exchange(&mut self.connect()?, &(head + &body))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        self.send(&format!("GET {path}"), &[&accept("3.5.0")])
    }

    #[track_caller]
    pub fn fetch(&self) -> Response {
        self.get(&self.path)
    }

    /// `None` unless it is served.
    pub fn motd(&self) -> Option<String> {
        let response = self.try_send(&format!("GET {}", self.path), &[&accept("3.5.0")]).ok()?;
        (response.status == 200).then(|| response.file("/etc/motd"))?
    }

    /// The overlay of a declared Host's pointer.
    #[track_caller]
    pub fn overlay(&self) -> Response {
        self.get(self.path.strip_suffix("/pool").unwrap())
    }

    /// A client with the token that its overlay has for the check-in.
    #[track_caller]
    pub fn for_check_in(&self) -> Self {
        self.for_check_in_of(&self.overlay())
    }

    #[track_caller]
    pub fn for_check_in_of(&self, overlay: &Response) -> Self {
        let options = overlay.file("/etc/machine-config-server-check-in/curlrc").unwrap();
        let token = options.split_once("Bearer ").unwrap().1.split('"').next();
        Self { path: self.path.replace("/pool", "/check-in"), ..self.with_token(token) }
    }

    /// For such a client. `failed` is encoded as in a query.
    #[track_caller]
    pub fn report(&self, failed: &str) -> Response {
        self.send(&format!("POST {}?os=fedora&version=43&failed={failed}", self.path), &[])
    }

    /// All that a declared Host does in its first boot.
    #[track_caller]
    pub fn boot(&self, failed: &str) {
        assert_eq!([self.fetch().status, self.for_check_in().report(failed).status], [200, 200]);
    }

    #[track_caller]
    pub fn await_in_overlay(&self, path: &str, text: &str) {
        let says = |overlay: Response| overlay.status == 200 && overlay.file(path).as_deref() == Some(text);
        super::wait_until(&format!("{path} to say {text:?}"), || says(self.overlay()));
    }

    #[track_caller]
    pub fn await_motd(&self, text: &str) {
        super::wait_until(&format!("/etc/motd to say {text:?}"), || self.motd().as_deref() == Some(text));
    }
}

pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

pub fn exchange(stream: &mut (impl Read + Write), request: &str) -> io::Result<Response> {
    stream.write_all(request.as_bytes())?;
    read_response(stream, request.starts_with("HEAD"))
}

pub fn read_response(stream: &mut impl Read, headless: bool) -> io::Result<Response> {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let headers = head
        .lines()
        .filter_map(|line| line.split_once(':'))
        .map(|(name, value)| (name.to_lowercase(), value.trim().to_owned()));
    let mut response = Response { status: head[9..12].parse().unwrap(), headers: headers.collect(), body: Vec::new() };
    match response.header("content-length").parse() {
        _ if headless => {}
        Ok(length) => {
            response.body = vec![0; length];
            reader.read_exact(&mut response.body)?;
        }
        Err(_) => drop(reader.read_to_end(&mut response.body)?),
    }
    Ok(response)
}

impl Response {
    pub fn header(&self, name: &str) -> &str {
        self.headers.iter().find(|(own, _)| own == name).map_or("", |(_, value)| value)
    }

    pub fn rendered(&self) -> String {
        self.header("x-rendered-config").to_owned()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text());
        serde_json::from_slice(&self.body).unwrap()
    }

    pub fn entry(&self, path: &str) -> Option<Value> {
        self.json()["storage"]["files"].as_array()?.iter().find(|file| file["path"] == path).cloned()
    }

    pub fn file(&self, path: &str) -> Option<String> {
        self.entry(path).map(|file| decode(&file["contents"]))
    }

    #[track_caller]
    pub fn refused(&self, status: u16, saying: &str) {
        assert_eq!(self.status, status, "{}", self.text());
        super::assert_has(&self.text(), &[saying]);
    }
}

pub fn decode(resource: &Value) -> String {
    match resource["source"].as_str().unwrap_or("data:,").split_once(',').unwrap() {
        (kind, data) if kind.ends_with("base64") => String::from_utf8(BASE64_STANDARD.decode(data).unwrap()).unwrap(),
        (_, data) => {
            url::form_urlencoded::parse(format!("={}", data.replace('+', "%2B").replace('&', "%26")).as_bytes())
                .next()
                .unwrap()
                .1
                .into()
        }
    }
}

pub fn gunzip(bytes: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(bytes).read_to_end(&mut plain).unwrap();
    plain
}
