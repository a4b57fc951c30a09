//! Our own CA: making it, issuing serving certificates, and replacing it in steps.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::CertificateDer;
use time::OffsetDateTime;

use super::certificate::key_id;
use super::keys::Ca;
use super::{Certificate, Keys, Pair, parse_certificates, to_pem};
use crate::platform::clock::{self, DAY_SECS};

const CA_NAME: &str = "machine-config-server CA";
const CA_LIFE_SECS: i64 = 3653 * DAY_SECS;
const SERVING_LIFE_SECS: i64 = 730 * DAY_SECS;
const RENEW_WITHIN_SECS: i64 = 240 * DAY_SECS;
/// A host with a flat clock battery wakes in 1970, and checks our certificate before it has asked for the time.
const NOT_BEFORE: OffsetDateTime = OffsetDateTime::UNIX_EPOCH;
const LOOPBACK_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// How far a CA rotation has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rotation {
    Idle,
    /// New pointers trust both CAs, and the old one still signs.
    TrustingBoth,
    /// The new CA signs, and the old one cross-signs it.
    Switched,
}

struct Signer {
    issuer: Issuer<'static, KeyPair>,
    der: CertificateDer<'static>,
    certificate: Certificate,
}

impl Keys {
    /// Issues a serving certificate if the present one has other names, another CA or little time left.
    /// The key is kept, so that only one file changes. Returns whether it issued.
    pub fn ensure_serving(&mut self, hosts: impl IntoIterator<Item = String>, now: i64) -> Result<bool> {
        let signer = self.ca.signer(&self.ca.key)?;
        let names: BTreeSet<String> = hosts.into_iter().chain(LOOPBACK_NAMES.map(str::to_owned)).collect();
        let mut intermediates = match &self.ca.cross_certificate {
            Some(pem) => parse_certificates(pem.as_bytes()).context("the CA's cross-signed certificate")?,
            None => Vec::new(),
        };
        intermediates
            .retain(|der| Certificate::parse(der).is_ok_and(|cross| cross.key_id == signer.certificate.key_id));
        // Servers that get the pair as host files have no CA key to renew it with.
        let life = if self.host_files { CA_LIFE_SECS } else { SERVING_LIFE_SECS };
        let margin = if self.host_files { CA_LIFE_SECS } else { RENEW_WITHIN_SECS };
        let now = clock::plausible(now);
        let ca_ends = signer.certificate.not_after;
        let still_good = |pair: Pair| {
            pair.certificate.names == names
                && pair.certificate.not_before <= now
                && pair.certificate.not_after >= ca_ends.min(now + margin)
                && pair.key.cert.get(1..) == Some(&intermediates[..])
                && pair.key.cert.first().is_some_and(|leaf| signer.signed(leaf))
        };
        if self.serving.parse().is_ok_and(still_good) {
            return Ok(false);
        }

        let key = ensure_key(&mut self.serving.key)?;
        let mut params = CertificateParams::new(Vec::from_iter(names))?;
        params.distinguished_name = common_name("machine-config-server");
        params.not_before = NOT_BEFORE;
        params.not_after = OffsetDateTime::from_unix_timestamp(ca_ends.min(now + life))?;
        params.serial_number = Some(super::random_bytes::<16>()?.to_vec().into());
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        self.serving.chain = Some(params.signed_by(&key, &signer.issuer)?.pem() + &to_pem(&intermediates));
        Ok(true)
    }
}

impl Ca {
    /// Makes the CA if there is none. A key without its certificate is what a crash leaves, and is kept.
    pub fn ensure_exists(&mut self, now: i64) -> Result<()> {
        if self.certificates.is_none() {
            let key = ensure_key(&mut self.key)?;
            self.certificates = Some(ca_params(&key, now)?.self_signed(&key)?.pem());
        }
        Ok(())
    }

    pub fn rotation(&self) -> Rotation {
        match (&self.next_key, &self.cross_certificate) {
            (Some(_), Some(_)) if self.signer(&self.next_key).is_ok() => Rotation::TrustingBoth,
            (None, Some(_)) => Rotation::Switched,
            _ => Rotation::Idle,
        }
    }

    /// Returns the CA that remains when the rotation in progress is over.
    pub fn newest(&self) -> Result<Certificate> {
        let key = if self.rotation() == Rotation::TrustingBoth { &self.next_key } else { &self.key };
        Ok(self.signer(key)?.certificate)
    }

    pub fn trust_next(&mut self, now: i64) -> Result<()> {
        ensure!(self.rotation() == Rotation::Idle, "a rotation is already under way");
        let old = self.signer(&self.key)?;
        let key = ensure_key(&mut self.next_key)?;
        let mut params = ca_params(&key, now)?;
        self.certificates = Some(to_pem([&old.der, params.self_signed(&key)?.der()]));
        params.use_authority_key_identifier_extension = true;
        self.cross_certificate = Some(params.signed_by(&key, &old.issuer)?.pem());
        Ok(())
    }

    pub fn switch(&mut self) -> Result<()> {
        ensure!(self.rotation() == Rotation::TrustingBoth, "`switch` is the step directly after `ca rotate trust`");
        self.key = self.next_key.take();
        Ok(())
    }

    pub fn retire_old(&mut self) -> Result<()> {
        ensure!(self.rotation() == Rotation::Switched, "`retire` is the step directly after `ca rotate switch`");
        let signer = self.signer(&self.key)?;
        self.certificates = Some(to_pem([&signer.der]));
        self.cross_certificate = None;
        Ok(())
    }

    fn signer(&self, key: &Option<String>) -> Result<Signer> {
        let key = parse_key(key.as_ref().context("there is no CA key")?).context("the CA's key")?;
        let id = key_id(key.public_key_raw());
        let pem = self.certificates.as_ref().context("there is no CA certificate")?;
        for der in parse_certificates(pem.as_bytes()).context("the CA's certificate")? {
            let certificate = Certificate::parse(&der)?;
            if certificate.key_id == id {
                return Ok(Signer { issuer: Issuer::from_ca_cert_der(&der, key)?, der, certificate });
            }
        }
        Err(anyhow!("the CA's key is not the key of any of its certificates"))
    }
}

/// Tells whether some version of this program made the certificate.
pub fn is_our_ca(certificate: &Certificate) -> bool {
    certificate.subject == format!("CN={CA_NAME} {}", certificate.key_id)
}

fn parse_key(pem: &str) -> Result<KeyPair> {
    KeyPair::from_pem(pem).map_err(|_| anyhow!("the file holds no unencrypted PEM key"))
}

fn ensure_key(pem: &mut Option<String>) -> Result<KeyPair> {
    if let Some(pem) = pem {
        return parse_key(pem);
    }
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    parse_key(pem.insert(key.serialize_pem()))
}

impl Signer {
    /// Tells whether this CA signed the leaf. It compares key ids too, since another CA may go by the same name.
    fn signed(&self, leaf: &[u8]) -> bool {
        use x509_parser::extensions::ParsedExtension::{AuthorityKeyIdentifier, SubjectKeyIdentifier};
        let parse = x509_parser::parse_x509_certificate;
        let Ok((_, leaf)) = parse(leaf) else { return false };
        let Ok((_, ca)) = parse(&self.der) else { return false };
        let signer_id = leaf.extensions().iter().find_map(|extension| match extension.parsed_extension() {
            AuthorityKeyIdentifier(authority) => authority.key_identifier.as_ref(),
            _ => None,
        });
        let ca_id = ca.extensions().iter().find_map(|extension| match extension.parsed_extension() {
            SubjectKeyIdentifier(id) => Some(id),
            _ => None,
        });
        leaf.issuer().to_string() == self.certificate.subject && (ca_id.is_none() || ca_id == signer_id)
    }
}

fn ca_params(key: &KeyPair, now: i64) -> Result<CertificateParams> {
    let mut params = CertificateParams::default();
    params.distinguished_name = common_name(&format!("{CA_NAME} {}", key_id(key.public_key_raw())));
    params.not_before = NOT_BEFORE;
    params.not_after = OffsetDateTime::from_unix_timestamp(clock::plausible(now) + CA_LIFE_SECS)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params)
}

fn common_name(name: &str) -> DistinguishedName {
    let mut subject = DistinguishedName::new();
    subject.push(DnType::CommonName, name);
    subject
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = clock::EARLIEST_PLAUSIBLE + DAY_SECS;

    fn issued_at(now: i64) -> Keys {
        let mut keys = Keys::default();
        keys.ca.ensure_exists(now).unwrap();
        assert!(keys.ensure_serving(["a.test".to_owned()], now).unwrap());
        keys
    }

    #[test]
    fn a_certificate_is_reissued_only_for_new_names_or_near_expiry() {
        let mut keys = issued_at(NOW);
        let mut ensure = |name: &str, days: i64| keys.ensure_serving([name.to_owned()], NOW + days * DAY_SECS).unwrap();
        assert!(!ensure("a.test", 400));
        assert!(ensure("a.test", 500));
        assert!(ensure("b.test", 500));
        assert!(ensure("b.test", 3600));
        assert!(!ensure("b.test", 3650), "no certificate can outlast its CA");
    }

    #[test]
    fn keys_made_under_a_clock_at_1970_hold_before_and_after_its_repair() {
        let keys = issued_at(60);
        for certificate in [keys.serving.parse().unwrap().certificate, keys.ca.newest().unwrap()] {
            assert!(certificate.valid_at(60) && certificate.valid_at(NOW + 365 * DAY_SECS));
        }
    }

    #[test]
    fn a_rotation_takes_its_steps_in_order_and_signs_with_a_trusted_ca_at_each() {
        let mut keys = issued_at(NOW);
        let steps: [fn(&mut Ca) -> Result<()>; 3] = [|ca| ca.trust_next(NOW), Ca::switch, Ca::retire_old];
        let expected = [(Rotation::TrustingBoth, 2, 1), (Rotation::Switched, 2, 2), (Rotation::Idle, 1, 1)];
        for (next, (rotation, trusted_cas, chain_length)) in expected.into_iter().enumerate() {
            assert_eq!(steps.map(|step| step(&mut keys.ca.clone()).is_ok()), [0, 1, 2].map(|step| step == next));
            steps[next](&mut keys.ca).unwrap();
            keys.ensure_serving([], NOW).unwrap();
            keys = keys.to_files().parse().unwrap();
            let pair = keys.serving.parse().unwrap();
            let trusted = keys.trusted().unwrap();
            assert_eq!((keys.ca.rotation(), trusted.len(), pair.key.cert.len()), (rotation, trusted_cas, chain_length));
            assert!(trusted.iter().all(is_our_ca) && trusted.iter().any(|ca| ca.subject == pair.certificate.issuer));
        }
    }
}
