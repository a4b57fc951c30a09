//! Our own CA: making it, issuing serving certificates, and replacing it in steps.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::CertificateDer;
use time::OffsetDateTime;

use super::certificate::{key_id, to_pem};
use super::keyring::{CA_CERT, CA_KEY, CROSS_CERT, GIVEN_CA, HOST_FILES, NEXT_CA_KEY, TLS_CERT, TLS_KEY};
use super::{Facts, Keyring, Pair, parse_certificates};
use crate::clock::{self, DAY_SECS};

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
    /// The new CA signs, and the old one vouches for it.
    Switched,
}

struct Signer {
    issuer: Issuer<'static, KeyPair>,
    certificate: CertificateDer<'static>,
    facts: Facts,
}

impl Keyring {
    /// Makes a CA unless there is one. A key without its certificate is kept, so that its pointers still work.
    pub fn ensure_ca(&mut self, now: i64) -> Result<()> {
        if !self.has(CA_CERT) {
            let key = self.ensure_key(CA_KEY)?;
            self.set(CA_CERT, ca_params(&key, now)?.self_signed(&key)?.pem());
        }
        Ok(())
    }

    /// The CAs that pointers embed, as PEM. `None` where hosts rely on their own trust store.
    pub fn trust(&self) -> Result<Option<String>> {
        let name = if self.has(GIVEN_CA) { GIVEN_CA } else { CA_CERT };
        let pem = self.get(name).filter(|pem| !pem.is_empty());
        pem.map(|pem| Ok(to_pem(&parse_certificates(pem).context(name)?))).transpose()
    }

    pub fn trusted(&self) -> Result<Vec<Facts>> {
        let Some(pem) = self.trust()? else { return Ok(Vec::new()) };
        parse_certificates(pem.as_bytes())?.iter().map(|der| Facts::of(der)).collect()
    }

    /// Issues a serving certificate if the present one has other names, another CA or little time left.
    /// The key is kept, so that only one file changes. Returns whether it issued.
    pub fn ensure_serving(&mut self, hosts: impl IntoIterator<Item = String>, now: i64) -> Result<bool> {
        let signer = self.signer(CA_KEY)?;
        let names: BTreeSet<String> = hosts.into_iter().chain(LOOPBACK_NAMES.map(str::to_owned)).collect();
        let vouching =
            self.get(CROSS_CERT).map(parse_certificates).transpose().context(CROSS_CERT)?.unwrap_or_default();
        let vouching: Vec<_> = vouching
            .into_iter()
            .filter(|der| Facts::of(der).is_ok_and(|cross| cross.key_id == signer.facts.key_id))
            .collect();
        // Servers that get the pair as host files have no CA key to renew it with.
        let (life, margin) =
            if self.has(HOST_FILES) { (CA_LIFE_SECS, CA_LIFE_SECS) } else { (SERVING_LIFE_SECS, RENEW_WITHIN_SECS) };
        let now = clock::plausible(now);
        let still_good = |pair: Pair| {
            pair.facts.names == names
                && pair.facts.not_before <= now
                && pair.facts.not_after >= signer.facts.not_after.min(now + margin)
                && pair.key.cert.get(1..) == Some(&vouching[..])
                && pair.key.cert.first().is_some_and(|leaf| signer.signed(leaf))
        };
        if self.serving_pair().is_ok_and(still_good) {
            return Ok(false);
        }
        let key = self.ensure_key(TLS_KEY)?;
        let mut params = CertificateParams::new(Vec::from_iter(names))?;
        params.distinguished_name = common_name("machine-config-server");
        params.not_before = NOT_BEFORE;
        params.not_after = OffsetDateTime::from_unix_timestamp(signer.facts.not_after.min(now + life))?;
        params.serial_number = Some(super::token::random::<16>()?.to_vec().into());
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        self.set(TLS_CERT, params.signed_by(&key, &signer.issuer)?.pem() + &to_pem(&vouching));
        Ok(true)
    }

    pub fn serving_pair(&self) -> Result<Pair> {
        Pair::parse(self.require(TLS_CERT)?, self.require(TLS_KEY)?)
    }

    pub fn rotation(&self) -> Rotation {
        match (self.has(NEXT_CA_KEY), self.has(CROSS_CERT)) {
            (true, true) if self.signer(NEXT_CA_KEY).is_ok() => Rotation::TrustingBoth,
            (false, true) => Rotation::Switched,
            _ => Rotation::Idle,
        }
    }

    /// The CA that remains when the rotation in progress is over.
    pub fn newest_ca(&self) -> Result<Facts> {
        Ok(self.signer(if self.rotation() == Rotation::TrustingBoth { NEXT_CA_KEY } else { CA_KEY })?.facts)
    }

    pub fn trust_next_ca(&mut self, now: i64) -> Result<()> {
        ensure!(self.rotation() == Rotation::Idle, "a rotation is already under way");
        let old = self.signer(CA_KEY)?;
        let key = self.ensure_key(NEXT_CA_KEY)?;
        let mut params = ca_params(&key, now)?;
        self.set(CA_CERT, to_pem([&old.certificate, params.self_signed(&key)?.der()]));
        params.use_authority_key_identifier_extension = true;
        self.set(CROSS_CERT, params.signed_by(&key, &old.issuer)?.pem());
        Ok(())
    }

    pub fn switch_ca(&mut self) -> Result<()> {
        ensure!(self.rotation() == Rotation::TrustingBoth, "`switch` comes once, after `ca rotate trust`");
        self.set(CA_KEY, self.require(NEXT_CA_KEY)?.to_vec());
        self.put(NEXT_CA_KEY, None);
        Ok(())
    }

    pub fn retire_old_ca(&mut self) -> Result<()> {
        ensure!(self.rotation() == Rotation::Switched, "`retire` comes once, after `ca rotate switch`");
        self.set(CA_CERT, to_pem([&self.signer(CA_KEY)?.certificate]));
        self.put(CROSS_CERT, None);
        Ok(())
    }

    fn signer(&self, key_name: &str) -> Result<Signer> {
        let key = self.key(key_name)?;
        let id = key_id(key.public_key_raw());
        for certificate in parse_certificates(self.require(CA_CERT)?).context(CA_CERT)? {
            let facts = Facts::of(&certificate)?;
            if facts.key_id == id {
                return Ok(Signer { issuer: Issuer::from_ca_cert_der(&certificate, key)?, certificate, facts });
            }
        }
        Err(anyhow!("{key_name} is not the key of any certificate in {CA_CERT}"))
    }

    fn key(&self, name: &str) -> Result<KeyPair> {
        let pem = String::from_utf8_lossy(self.require(name)?);
        KeyPair::from_pem(&pem).map_err(|_| anyhow!("{name} holds no unencrypted PEM key"))
    }

    fn ensure_key(&mut self, name: &'static str) -> Result<KeyPair> {
        if !self.has(name) {
            self.set(name, KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?.serialize_pem());
        }
        self.key(name)
    }
}

impl Signer {
    /// By key id, since another CA may go by the same name.
    fn signed(&self, leaf: &[u8]) -> bool {
        use x509_parser::extensions::ParsedExtension::{AuthorityKeyIdentifier, SubjectKeyIdentifier};
        let parse = x509_parser::parse_x509_certificate;
        let (Ok((_, leaf)), Ok((_, ca))) = (parse(leaf), parse(&self.certificate)) else { return false };
        let signer_id = leaf.extensions().iter().find_map(|extension| match extension.parsed_extension() {
            AuthorityKeyIdentifier(authority) => authority.key_identifier.as_ref(),
            _ => None,
        });
        let own_id = ca.extensions().iter().find_map(|extension| match extension.parsed_extension() {
            SubjectKeyIdentifier(id) => Some(id),
            _ => None,
        });
        leaf.issuer().to_string() == self.facts.subject && (own_id.is_none() || own_id == signer_id)
    }
}

fn ca_params(key: &KeyPair, now: i64) -> Result<CertificateParams> {
    let mut params = CertificateParams::default();
    params.distinguished_name = common_name(&format!("machine-config-server CA {}", key_id(key.public_key_raw())));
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

    fn issued_at(now: i64) -> Keyring {
        let mut keyring = Keyring::default();
        keyring.ensure_ca(now).unwrap();
        assert!(keyring.ensure_serving(["a.test".to_owned()], now).unwrap());
        keyring
    }

    #[test]
    fn a_certificate_is_reissued_only_for_new_names_or_near_expiry() {
        let mut keyring = issued_at(NOW);
        let mut ensure =
            |name: &str, days: i64| keyring.ensure_serving([name.to_owned()], NOW + days * DAY_SECS).unwrap();
        assert!(!ensure("a.test", 400));
        assert!(ensure("a.test", 500));
        assert!(ensure("b.test", 500));
        assert!(ensure("b.test", 3600));
        assert!(!ensure("b.test", 3650), "no certificate can outlast its CA");
    }

    #[test]
    fn keys_made_under_a_clock_at_1970_hold_before_and_after_its_repair() {
        let keyring = issued_at(60);
        for facts in [keyring.serving_pair().unwrap().facts, keyring.newest_ca().unwrap()] {
            assert!(facts.valid_at(60) && facts.valid_at(NOW + 365 * DAY_SECS));
        }
    }
}
