//! Checks a server's certificate as Ignition does, and says which part of the check failed.

use std::sync::{Arc, LazyLock, OnceLock};

use anyhow::{Context, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::{FetchFailure, FetchStep};
use crate::pki::{Certificate, parse_certificates};
use crate::platform::clock;

static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

#[derive(Debug)]
pub(super) struct Trust {
    given: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub fn new(authorities: &[impl AsRef<[u8]>]) -> Result<Self> {
        let mut given = Vec::new();
        for pem in authorities {
            given.extend(parse_certificates(pem.as_ref()).context("the CA is unusable")?);
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(given.iter().cloned());
        Ok(Self { given, roots, algorithms: aws_lc_rs::default_provider().signature_verification_algorithms })
    }

    /// Returns the config for one connection, and the place where its refusal of a certificate will be explained.
    pub fn client_config(self: &Arc<Self>) -> (Result<Arc<ClientConfig>>, Arc<OnceLock<FetchFailure>>) {
        let verdict = Arc::new(OnceLock::new());
        let verifier = Arc::new(CertificateVerifier { trust: self.clone(), verdict: verdict.clone() });
        let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions();
        let config = builder.map_err(Into::into).map(|builder| {
            let mut config = builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
            config.resumption = Resumption::disabled();
            Arc::new(config)
        });
        (config, verdict)
    }

    fn check(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        now: UnixTime,
    ) -> Result<(), FetchFailure> {
        let malformed =
            || FetchFailure::new(FetchStep::Tls, "the server's certificate is malformed", "give the server another");
        let certificate = Certificate::parse(leaf).map_err(|_| malformed())?;
        let parsed = ParsedCertificate::try_from(leaf).map_err(|_| malformed())?;
        let signed = |roots| verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, self.algorithms.all);
        // Go takes a certificate that is its own CA, which webpki does not.
        let trusted = self.given.contains(leaf) || signed(&self.roots).is_ok() || signed(&SYSTEM_ROOTS).is_ok();
        // Go also minds the dates of the CA itself.
        let issuers: Vec<_> = chain
            .iter()
            .chain(&self.given)
            .filter_map(|der| Certificate::parse(der).ok())
            .filter(|ca| ca.subject == certificate.issuer)
            .collect();
        if !certificate.valid_at(clock::now()) {
            return Err(out_of_date(&certificate));
        }
        if let Some(issuer) = issuers.first()
            && !issuers.iter().any(|ca| ca.valid_at(clock::now()))
        {
            return Err(out_of_date(issuer));
        }
        if !trusted {
            let problem = format!("the certificate is signed by {}, which is not the pointer's CA", certificate.issuer);
            return Err(FetchFailure::new(
                FetchStep::Ca,
                problem,
                "make a new pointer from this server (which with --cert needs --ca), or give the server a \
                 certificate of the pointer's CA",
            ));
        }
        verify_server_name(&parsed, name).map_err(|_| {
            let problem =
                format!("the certificate is for {}, and not for the name {}", certificate.list_names(), name.to_str());
            FetchFailure::new(
                FetchStep::CertificateName,
                problem,
                "add the name with --advertise, or use one that the certificate has",
            )
        })
    }
}

fn out_of_date(certificate: &Certificate) -> FetchFailure {
    let from = clock::show(certificate.not_before);
    let to = clock::show(certificate.not_after);
    let now = clock::show(clock::now());
    let problem = format!("the certificate {} is valid from {from} to {to}, and it is {now}", certificate.subject);
    FetchFailure::new(FetchStep::CertificateDates, problem, "renew the certificate, or set the clock")
}

#[derive(Debug)]
struct CertificateVerifier {
    trust: Arc<Trust>,
    verdict: Arc<OnceLock<FetchFailure>>,
}

impl ServerCertVerifier for CertificateVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Err(failure) = self.trust.check(leaf, chain, name, now) else { return Ok(ServerCertVerified::assertion()) };
        // This decides the alert, and so the cause that the server records.
        let error = match self.verdict.get_or_init(|| failure).step {
            FetchStep::Ca => CertificateError::UnknownIssuer,
            FetchStep::CertificateDates => CertificateError::Expired,
            _ => CertificateError::NotValidForName,
        };
        Err(error.into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, leaf, signed, &self.trust.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, leaf, signed, &self.trust.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.trust.algorithms.supported_schemes()
    }
}
