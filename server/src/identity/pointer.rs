//! Writes a pointer: the small Ignition config that sends a host to this server.

use anyhow::Result;
use serde_json::{Value, json};

use crate::pki::{Address, Keys};
use crate::protocol::Route;

/// OpenShift's installer writes this spec, and every client since 2020 reads it.
const POINTER_SPEC: &str = "3.2.0";

/// Returns a compact pointer that merges each route in turn.
pub fn build(keys: &Keys, address: &Address, routes: &[Route], token: &str) -> Result<String> {
    let entry = |route: &Route| {
        let source = format!("https://{address}{}?compression=gzip", route.path());
        json!({"source": source, "compression": "gzip", "httpHeaders": [authorization(token)]})
    };
    let merge: Vec<_> = routes.iter().map(entry).collect();
    let mut pointer = json!({"ignition": {"version": POINTER_SPEC, "config": {"merge": merge}}});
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
