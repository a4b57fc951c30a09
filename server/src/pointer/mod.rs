//! Pointers: the small Ignition configs that send a host to this server.

mod existing;
mod issued;
mod standing;

use std::time::Duration;

use anyhow::Result;
use mcs_store::Target;
use serde_json::{Value, json};

pub use existing::{Existing, Reference};
pub use issued::Issued;
pub use standing::{Scribe, Standing};

use crate::pki::keyring::HOST_FILES;
use crate::pki::{Address, Keyring};
use crate::publish::host_files::CONTROL_PLANE_POOL;

/// The installer's own, and what every client since 2020 reads.
const POINTER_SPEC: &str = "3.2.0";

/// A host's token can open its keys under `--pki host-files`, so it should not outlive the install.
pub fn default_life(keyring: &Keyring, pool: &str, host: Option<&str>) -> Option<Duration> {
    let opens_keys = keyring.has(HOST_FILES) && host.is_some() && pool == CONTROL_PLANE_POOL;
    opens_keys.then_some(Duration::from_hours(24))
}

/// A compact pointer that merges each target in turn.
pub fn build(keyring: &Keyring, address: &Address, targets: &[Target], token: &str) -> Result<String> {
    let merge = |target: &Target| {
        let source = format!("https://{address}{}?compression=gzip", target.path());
        json!({"source": source, "compression": "gzip", "httpHeaders": [authorization(token)]})
    };
    let mut pointer =
        json!({"ignition": {"version": POINTER_SPEC, "config": {"merge": Vec::from_iter(targets.iter().map(merge))}}});
    if let Some(pem) = keyring.trust()? {
        let source = mcs_config::data_url(pem.as_bytes());
        pointer["ignition"]["security"] = json!({"tls": {"certificateAuthorities": [{"source": source}]}});
    }
    Ok(pointer.to_string())
}

fn authorization(token: &str) -> Value {
    json!({"name": "Authorization", "value": format!("Bearer {token}")})
}
