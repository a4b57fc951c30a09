//! Splits a URL as Go's `net/url` does, which accepts and refuses other things than a browser's parser.

use std::net::Ipv6Addr;

pub struct Url<'a> {
    /// The scheme in lower case. As in Go, it is empty if the URL has none.
    pub scheme: String,
    /// The text between the scheme and the query.
    pub body: &'a str,
    pub query: &'a str,
}

pub fn parse(text: &str) -> Result<Url<'_>, &'static str> {
    const MALFORMED: &str = "it is not a valid URL";
    let (text, fragment) = text.split_once('#').unwrap_or((text, ""));
    if text.bytes().fold(false, |any, byte| any | byte.is_ascii_control()) {
        return Err("a URL cannot hold a line break or another control character");
    }
    let scheme = scheme_of(text);
    let rest = if scheme.is_empty() { text } else { &text[scheme.len() + 1..] };
    let (body, query) = rest.split_once('?').unwrap_or((rest, ""));
    let valid = match body.strip_prefix("//") {
        Some(rest) => {
            let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
            is_authority(authority) && has_valid_escapes(path)
        }
        None => !body.starts_with('/') || has_valid_escapes(body),
    };
    if !valid || !has_valid_escapes(fragment) {
        return Err(MALFORMED);
    }
    Ok(Url { scheme, body, query })
}

pub fn scheme_of(url: &str) -> String {
    let end = url.find(|character: char| !character.is_ascii_alphanumeric() && !"+-.".contains(character));
    let (scheme, rest) = url.split_at(end.unwrap_or(0));
    if rest.starts_with(':') && scheme.starts_with(|first: char| first.is_ascii_alphabetic()) {
        scheme.to_ascii_lowercase()
    } else {
        String::new()
    }
}

pub fn has_valid_escapes(text: &str) -> bool {
    let mut rest = text.as_bytes();
    while let [first, after @ ..] = rest {
        if *first == b'%' && !matches!(after, [high, low, ..] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit()) {
            return false;
        }
        rest = after;
    }
    true
}

fn is_authority(authority: &str) -> bool {
    let (credentials, address) = authority.rsplit_once('@').unwrap_or(("", authority));
    let is_credential = |character: char| character.is_ascii_alphanumeric() || "-._:~!$&'()*+,;=%@".contains(character);
    credentials.chars().all(is_credential) && has_valid_escapes(authority) && is_address(address)
}

fn is_address(address: &str) -> bool {
    let is_port = |port: &str| port.bytes().all(|byte| byte.is_ascii_digit());
    if let Some(bracketed) = address.strip_prefix('[') {
        let Some((host, after)) = bracketed.rsplit_once(']') else { return false };
        let ip = host.split_once("%25").map_or(host, |(ip, _zone)| ip);
        return ip.parse::<Ipv6Addr>().is_ok() && (after.is_empty() || after.strip_prefix(':').is_some_and(is_port));
    }
    let (host, port) = address.rsplit_once(':').unwrap_or((address, ""));
    let is_host = |c: char| !c.is_ascii() || c.is_ascii_alphanumeric() || "-_.~!$&'()*+,;=:]<>\"%".contains(c);
    let escapes_no_ascii = |after: &str| after.starts_with("25") || !after.starts_with(|digit| digit < '8');
    is_port(port) && host.chars().all(is_host) && host.split('%').skip(1).all(escapes_no_ascii)
}
