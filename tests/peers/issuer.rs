//! Somebody else's CA.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::support::site::Site;

pub struct Issuer(CertifiedIssuer<'static, KeyPair>);

impl Issuer {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "another CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A client's certificate and key, as one PEM text.
    pub fn client(&self, user: &str, group: &str) -> String {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, user);
        params.distinguished_name.push(DnType::OrganizationName, group);
        params.signed_by(&key, &self.0).unwrap().pem() + &key.serialize_pem()
    }

    /// Writes `tls.crt` for 127.0.0.1, `tls.key` and `ca.crt`.
    pub fn issue(&self, site: &Site, last_year: i32) {
        self.issue_for(site, last_year, &KeyPair::generate().unwrap());
    }

    pub fn issue_for(&self, site: &Site, last_year: i32, key: &KeyPair) {
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        site.write("ca.crt", self.pem());
        site.write("tls.key", key.serialize_pem());
        site.write("tls.crt", params.signed_by(key, &self.0).unwrap().pem());
    }
}
