//! Writes a pointer: the small Ignition config that sends a host to this server.

use anyhow::Result;
use serde_json::{Value, json};

use crate::pki::{Address, Keys};
use crate::protocol::Route;

/// The installer's own, and what every client since 2020 reads.
const POINTER_SPEC: &str = "3.2.0";

/// A compact pointer that merges each route in turn.
pub fn build(keys: &Keys, address: &Address, routes: &[Route], token: &str) -> Result<String> {
    let merge = |route: &Route| {
        let source = format!("https://{address}{}?compression=gzip", route.path());
        json!({"source": source, "compression": "gzip", "httpHeaders": [authorization(token)]})
    };
    let mut pointer =
        json!({"ignition": {"version": POINTER_SPEC, "config": {"merge": Vec::from_iter(routes.iter().map(merge))}}});
    if let Some(pem) = keys.trust()? {
        pointer["ignition"]["security"] = json!({"tls": {"certificateAuthorities": [authority(&pem)]}});
    }
    Ok(pointer.to_string())
}

pub(super) fn authority(pem: &str) -> Value {
    json!({"source": mcs_config::data_url(pem.as_bytes())})
}

pub(super) fn authorization(token: &str) -> Value {
    json!({"name": "Authorization", "value": format!("Bearer {token}")})
}
