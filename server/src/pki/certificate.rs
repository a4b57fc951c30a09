//! Reading certificates: what they say, and whether a key belongs to one.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use x509_parser::extensions::GeneralName;

/// What a certificate says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Certificate {
    pub subject: String,
    pub issuer: String,
    /// DNS names and IP addresses.
    pub names: BTreeSet<String>,
    pub not_before: i64,
    pub not_after: i64,
    /// This id names the public key, and so a CA across re-encodings of its certificate.
    pub key_id: String,
}

impl Certificate {
    pub fn all_in(pem: &[u8]) -> Result<Vec<Self>> {
        parse_certificates(pem)?.iter().map(|der| Self::parse(der)).collect()
    }

    pub fn parse(der: &[u8]) -> Result<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).context("the certificate is malformed")?;
        let alternatives = certificate.subject_alternative_name().context("the certificate's names are malformed")?;
        let names = alternatives.iter().flat_map(|names| &names.value.general_names).filter_map(host_name);
        Ok(Self {
            subject: certificate.subject().to_string(),
            issuer: certificate.issuer().to_string(),
            names: names.collect(),
            not_before: certificate.validity().not_before.timestamp(),
            not_after: certificate.validity().not_after.timestamp(),
            key_id: key_id(&certificate.public_key().subject_public_key.data),
        })
    }

    pub fn covers(&self, host: &str) -> bool {
        let host = host.to_lowercase();
        self.names.contains(&host)
            || host.split_once('.').is_some_and(|(_, parent)| self.names.contains(&format!("*.{parent}")))
    }

    pub fn valid_at(&self, now: i64) -> bool {
        (self.not_before..=self.not_after).contains(&now)
    }

    pub fn list_names(&self) -> String {
        self.names.iter().map(|name| mcs_config::printable(name)).collect::<Vec<_>>().join(", ")
    }
}

/// Returns a DNS name or an IP address as text. Other kinds of name do not name a host.
fn host_name(name: &GeneralName) -> Option<String> {
    match name {
        GeneralName::DNSName(name) => Some(name.to_lowercase()),
        GeneralName::IPAddress(octets) => {
            let ip = match <[u8; 4]>::try_from(*octets) {
                Ok(v4) => IpAddr::from(v4),
                Err(_) => IpAddr::from(<[u8; 16]>::try_from(*octets).ok()?),
            };
            Some(ip.to_string())
        }
        _ => None,
    }
}

pub(super) fn key_id(public_key: &[u8]) -> String {
    hex::encode(&Sha256::digest(public_key)[..8])
}

pub fn parse_certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    // The parser's own errors quote the input, which may be a key given by mistake.
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => bail!("it holds no whole PEM certificate"),
    }
}

/// Writes nothing but the certificates, since Ignition fails the boot on so much as a blank line after the last.
pub fn to_pem<'a>(certificates: impl IntoIterator<Item = &'a CertificateDer<'a>>) -> String {
    let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    certificates.into_iter().map(|der| pem::encode_config(&pem::Pem::new("CERTIFICATE", der.as_ref()), style)).collect()
}

/// A certificate chain with its key.
#[derive(Clone)]
pub struct Pair {
    pub key: Arc<CertifiedKey>,
    pub certificate: Certificate,
}

impl Pair {
    pub fn parse(chain_pem: &[u8], key_pem: &[u8]) -> Result<Self> {
        let chain = parse_certificates(chain_pem).context("the certificate file is unusable")?;
        let certificate = Certificate::parse(chain.first().context("the chain is empty")?)?;
        let key =
            PrivateKeyDer::from_pem_slice(key_pem).map_err(|_| anyhow!("the key file holds no unencrypted PEM key"))?;
        let key = CertifiedKey::from_der(chain, key, &rustls::crypto::aws_lc_rs::default_provider());
        Ok(Self { key: Arc::new(key.context("the key does not fit the certificate")?), certificate })
    }
}
