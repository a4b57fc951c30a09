//! Reads URLs, and chooses the HTTP proxy for a request by the rules that Ignition and kubectl have from Go.

use std::net::IpAddr;

use anyhow::{Result, bail};
use ipnet::IpNet;
use url::Url;

/// Returns the proxy to use, or `None` for a direct connection. `no_proxy` is a list with commas.
pub fn proxy_for(url: &Url, proxy: &str, no_proxy: &str) -> Result<Option<Url>> {
    let host = host_of(url);
    if proxy.is_empty() || is_loopback(host) {
        return Ok(None);
    }
    let port = url.port_or_known_default();
    let is_exempt = no_proxy.to_lowercase().split(',').any(|rule| exempts(rule.trim(), host, port));
    if is_exempt {
        return Ok(None);
    }
    let with_scheme = if proxy.contains("://") { proxy.to_owned() } else { format!("http://{proxy}") };
    match Url::parse(&with_scheme) {
        Ok(proxy) if matches!(proxy.scheme(), "http" | "https") => Ok(Some(proxy)),
        // The error does not quote the proxy, which may hold a password.
        _ => bail!("the proxy is not an http:// or https:// URL"),
    }
}

pub fn parse_https_url(text: &str) -> Result<Url, &'static str> {
    match Url::parse(text) {
        Ok(url) if url.scheme() == "https" => Ok(url),
        _ => Err("expected a URL that starts with https://"),
    }
}

/// An IPv6 address comes without its brackets.
pub fn host_of(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']'])
}

pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

fn exempts(rule: &str, host: &str, port: Option<u16>) -> bool {
    let ip = host.parse::<IpAddr>().ok();
    if let Ok(network) = rule.parse::<IpNet>().or_else(|_| rule.parse::<IpAddr>().map(IpNet::from)) {
        return ip.is_some_and(|ip| network.contains(&ip));
    }
    match rule.rsplit_once(':') {
        Some((name, rule_port)) => rule_port.parse().ok() == port && exempts(name.trim_matches(['[', ']']), host, port),
        None if rule == "*" => true,
        None if rule.is_empty() || ip.is_some() => false,
        None => match rule.trim_start_matches('*').strip_prefix('.') {
            Some(parent) => host.ends_with(&format!(".{parent}")),
            None => host == rule || host.ends_with(&format!(".{rule}")),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_exempts_as_in_go() {
        for (host, no_proxy, exempt) in [
            ("127.0.0.2", "", true),
            ("localhost", "", true),
            ("api.example.test", ", ,", false),
            ("api.example.test", "*", true),
            ("api.example.test", "other, Example.Test", true),
            ("api.example.test", "ample.test", false),
            ("api.example.test", "*.example.test", true),
            ("example.test", ".example.test", false),
            ("api.example.test", "example.test:443", true),
            ("api.example.test", "example.test:80", false),
            ("192.0.2.1", "192.0.2.0/24", true),
            ("192.0.2.1", "2.1", false),
            ("[2001:db8::1]", "2001:db8::1", true),
            ("[2001:db8::1]", "[2001:db8::1]:443", true),
        ] {
            let proxy =
                proxy_for(&Url::parse(&format!("https://{host}")).unwrap(), "proxy.test:3128", no_proxy).unwrap();
            assert_eq!(
                proxy.map(String::from),
                (!exempt).then(|| "http://proxy.test:3128/".into()),
                "{host} {no_proxy}"
            );
        }
    }
}
