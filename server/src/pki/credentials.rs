//! The keys in the form that a request needs them.

use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::ServerConfig;

use super::{Facts, Keyring, Pair, Verifier};
use crate::http::TlsProfile;

pub struct Credentials {
    pub keyring: Keyring,
    pub serving: Serving,
    /// For the webhook: our own CA's certificate where there is one, as `--cert` seldom has the Service's name.
    pub internal: Serving,
    /// `None` while a replica still waits for the cluster's keys.
    pub verifier: Option<Verifier>,
}

#[derive(Clone)]
pub struct Serving {
    pub config: Arc<ServerConfig>,
    pub facts: Facts,
    /// False for the certificate that only lets a replica without keys say 503.
    pub real: bool,
}

impl Serving {
    pub fn new(pair: Pair, profile: &TlsProfile) -> Result<Self> {
        Ok(Self { config: profile.server_config(pair.key)?, facts: pair.facts, real: true })
    }

    pub(super) fn placeholder(profile: &TlsProfile) -> Result<Self> {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).context("cannot make a certificate")?;
        let pair = Pair::parse(made.cert.pem().as_bytes(), made.signing_key.serialize_pem().as_bytes())?;
        Ok(Self { real: false, ..Self::new(pair, profile)? })
    }
}

impl Credentials {
    pub fn complete(&self) -> bool {
        self.serving.real && self.verifier.is_some()
    }
}
