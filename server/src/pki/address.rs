//! A name that hosts reach the server by.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use rustls::pki_types::DnsName;

use crate::platform::proxy;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// A lower-case DNS name, or an IP address without brackets.
    pub host: String,
    pub port: Option<u16>,
}

impl Address {
    pub fn of_this_machine() -> Self {
        let name = rustix::system::uname().nodename().to_string_lossy().parse();
        name.unwrap_or_else(|_| Self { host: "localhost".into(), port: None })
    }

    pub fn of_url(url: &url::Url) -> Self {
        Self { host: proxy::host_of(url).to_owned(), port: url.port_or_known_default() }
    }

    pub fn is_loopback(&self) -> bool {
        proxy::is_loopback(&self.host)
    }

    /// Fills in the port if none was given. Port 0 stands for any port, so it fills in nothing.
    pub fn or_port(self, port: u16) -> Self {
        if self.port.is_some() || port == 0 {
            return self;
        }
        Self { port: Some(port), ..self }
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let malformed = || "expected HOST, HOST:PORT or [IPV6]:PORT, without https:// or a path".to_owned();
        let is_only_ipv6 = text.parse::<Ipv6Addr>().is_ok() || text.ends_with(']');
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !is_only_ipv6 => match port.parse() {
                Ok(0) | Err(_) => return Err(malformed()),
                Ok(port) => (host, Some(port)),
            },
            _ => (text, None),
        };
        let bare = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
        let host = match bare.parse::<IpAddr>() {
            Ok(ip) if ip.is_unspecified() => return Err(format!("no host can connect to {ip}: name this machine")),
            Ok(ip) => ip.to_string(),
            Err(_) => {
                let name = DnsName::try_from(host).map_err(|_| malformed())?;
                name.as_ref().trim_end_matches('.').to_lowercase()
            }
        };
        Ok(Self { host, port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]", self.host)?;
        } else {
            f.write_str(&self.host)?;
        }
        if let Some(port) = self.port {
            write!(f, ":{port}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_normalised_and_ipv6_gets_brackets() {
        for (typed, shown) in [
            ("API-Int.Example.test.", "api-int.example.test"),
            ("192.0.2.1:443", "192.0.2.1:443"),
            ("2001:db8::1", "[2001:db8::1]"),
            ("[2001:DB8:0::1]", "[2001:db8::1]"),
            ("[::1]:8443", "[::1]:8443"),
        ] {
            assert_eq!(typed.parse::<Address>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn what_would_change_a_url_or_reach_nobody_is_refused() {
        for typed in ["", "https://a.test", "a.test/x", "a@b", "a b", "a:0", "a:70000", "0.0.0.0", "[a.test]", "a\nb"] {
            assert!(typed.parse::<Address>().is_err(), "{typed:?}");
        }
    }
}
