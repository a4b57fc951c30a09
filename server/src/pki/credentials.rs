//! The keys in the form that a connection needs them.

use anyhow::{Context, Result};

use super::{Certificate, Keys, Pair, TlsProfile, TlsServer};

pub struct Credentials {
    pub keys: Keys,
    pub serving: TlsServer,
    /// The webhook shows a certificate from our own CA where there is one, as `--cert` seldom has the Service's name.
    pub internal: TlsServer,
    /// This is false while a replica waits for the cluster's keys, with a certificate that only lets it answer 503.
    has_certificate: bool,
}

impl Credentials {
    pub(super) fn new(keys: Keys, given: Option<&Pair>, profile: &TlsProfile) -> Result<Self> {
        keys.trust()?;
        let issued = keys.serving.parse();
        let internal = match given {
            Some(given) => issued.unwrap_or_else(|_| given.clone()),
            None => issued.context("there is no CA key to issue a certificate with, and no --cert")?,
        };
        let serving = given.unwrap_or(&internal).clone();
        Ok(Self { keys, serving: profile.server(serving)?, internal: profile.server(internal)?, has_certificate: true })
    }

    pub(super) fn placeholder(keys: Keys, profile: &TlsProfile) -> Result<Self> {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).context("cannot make a certificate")?;
        let pair = Pair::parse(made.cert.pem().as_bytes(), made.signing_key.serialize_pem().as_bytes())?;
        let server = profile.server(pair)?;
        Ok(Self { keys, serving: server.clone(), internal: server, has_certificate: false })
    }

    /// Returns the certificate that hosts are shown, unless it is a placeholder.
    pub fn certificate(&self) -> Option<&Certificate> {
        if self.has_certificate { Some(&self.serving.pair.certificate) } else { None }
    }

    pub fn are_complete(&self) -> bool {
        self.has_certificate && self.keys.tokens.is_some()
    }
}
