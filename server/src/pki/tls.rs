//! Chooses the TLS versions and cipher suites to offer, from upstream's flags or an APIServer's profile.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use rustls::crypto::{CryptoProvider, SupportedKxGroup, aws_lc_rs};
use rustls::server::{ClientHello, NoServerSessionStorage};
use rustls::sign::SingleCertAndKey;
use rustls::version::{TLS12, TLS13};
use rustls::{NamedGroup, ServerConfig, SupportedCipherSuite, SupportedProtocolVersion};
use serde_json::Value;
use tracing::warn;

use super::Pair;

#[derive(Clone)]
pub struct TlsProfile {
    provider: Arc<CryptoProvider>,
    versions: Vec<&'static SupportedProtocolVersion>,
}

impl TlsProfile {
    /// A flag that is given wins over the APIServer object.
    pub fn choose(min_version: Option<&str>, suites: &[String], api_server: Option<&Value>) -> Result<Self> {
        let profile = api_server.map_or(&Value::Null, |object| &object["spec"]["tlsSecurityProfile"]);
        let custom = if profile["type"] == "Custom" { &profile["custom"] } else { &Value::Null };
        let min_version = match min_version {
            Some(flag) if !flag.is_empty() => flag,
            _ if profile["type"] == "Modern" => "VersionTLS13",
            _ => custom["minTLSVersion"].as_str().unwrap_or("VersionTLS12"),
        };
        let mut named: Vec<_> = suites.iter().map(|name| name.trim()).filter(|name| !name.is_empty()).collect();
        if named.is_empty()
            && let Some(ciphers) = custom["ciphers"].as_array()
        {
            named.extend(ciphers.iter().filter_map(Value::as_str));
        }
        Self::new(min_version, &named)
    }

    fn new(min_version: &str, named: &[&str]) -> Result<Self> {
        let allows_12 = match min_version {
            "VersionTLS13" => false,
            "VersionTLS12" => true,
            "VersionTLS10" | "VersionTLS11" => {
                warn!("rustls has nothing older than TLS 1.2, which is the minimum in place of {min_version}");
                true
            }
            unknown => bail!("the minimum TLS version {unknown:?} is not VersionTLS12 or VersionTLS13"),
        };
        let mut provider = aws_lc_rs::default_provider();
        if !named.is_empty() {
            provider.cipher_suites = select(&provider.cipher_suites, named)?;
        }
        provider.cipher_suites.retain(|suite| allows_12 || is_13(suite));
        let mut versions = vec![&TLS13];
        if provider.cipher_suites.iter().any(|suite| !is_13(suite)) {
            versions.push(&TLS12);
        }
        Ok(Self { provider: Arc::new(provider), versions })
    }

    pub(super) fn server(&self, pair: Pair) -> Result<TlsServer> {
        let groups = &self.provider.kx_groups;
        let mut by_group = Vec::new();
        for group in groups {
            if !group.name().post_quantum_secure() {
                by_group.push((group.name(), self.config(&pair, vec![*group])?));
            }
        }
        let any_group = self.config(&pair, groups.clone())?;
        // rustls ranks the post-quantum groups first anyway, and TLS 1.2 needs another group beside them.
        let post_quantum = groups.iter().map(|group| group.name()).filter(NamedGroup::post_quantum_secure);
        by_group.extend(post_quantum.map(|group| (group, any_group.clone())));
        Ok(TlsServer { any_group, by_group, pair })
    }

    fn config(&self, pair: &Pair, kx_groups: Vec<&'static dyn SupportedKxGroup>) -> Result<Arc<ServerConfig>> {
        let provider = CryptoProvider { kx_groups, ..CryptoProvider::clone(&self.provider) };
        let builder = ServerConfig::builder_with_provider(provider.into()).with_protocol_versions(&self.versions)?;
        let resolver = Arc::new(SingleCertAndKey::from(pair.key.clone()));
        let mut config = builder.with_no_client_auth().with_cert_resolver(resolver);
        // A host connects once in its life, so it never resumes.
        config.send_tls13_tickets = 0;
        config.session_storage = Arc::new(NoServerSessionStorage {});
        Ok(Arc::new(config))
    }
}

/// A certificate, and the settings to serve it with.
#[derive(Clone)]
pub struct TlsServer {
    pub pair: Pair,
    pub any_group: Arc<ServerConfig>,
    by_group: Vec<(NamedGroup, Arc<ServerConfig>)>,
}

impl TlsServer {
    /// A client sends a key share for the group that it lists first. rustls would pick by its own ranking, and ask
    /// for another share in a second round trip.
    pub fn config_for(&self, hello: &ClientHello) -> Arc<ServerConfig> {
        let config_of = |wanted: &NamedGroup| self.by_group.iter().find(|(group, _)| group == wanted);
        match hello.named_groups().unwrap_or_default().iter().find_map(config_of) {
            Some((_, config)) => config.clone(),
            None => self.any_group.clone(),
        }
    }
}

fn select(known: &[SupportedCipherSuite], named: &[&str]) -> Result<Vec<SupportedCipherSuite>> {
    let (found, lacking): (Vec<&str>, Vec<&str>) =
        named.iter().partition(|name| known.iter().any(|suite| is_named(suite, name)));
    ensure!(!found.is_empty(), "rustls has none of the cipher suites {lacking:?}; it has only AEAD suites with ECDHE");
    if !lacking.is_empty() {
        warn!("leaving out the cipher suites that rustls lacks: {lacking:?}");
    }
    let chosen = |suite: &&SupportedCipherSuite| found.iter().any(|name| is_named(suite, name));
    // Go cannot configure TLS 1.3's suites, so a list written for it often names none and still means them all.
    let names_13 = known.iter().filter(chosen).any(is_13);
    Ok(known.iter().filter(|suite| chosen(suite) || (is_13(suite) && !names_13)).copied().collect())
}

fn is_13(suite: &SupportedCipherSuite) -> bool {
    suite.tls13().is_some()
}

/// Flags use IANA's names and profiles use OpenSSL's, which differ only in filler and in the optional hash of ChaCha20.
fn is_named(suite: &SupportedCipherSuite, name: &str) -> bool {
    let essence = |name: &str| {
        let words = name.split(['_', '-']).filter(|word| !matches!(*word, "TLS" | "TLS13" | "WITH"));
        words.collect::<String>().replace("POLY1305SHA256", "POLY1305")
    };
    suite.suite().as_str().is_some_and(|suite_name| essence(suite_name) == essence(name))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn suites(profile: &TlsProfile) -> Vec<&'static str> {
        profile.provider.cipher_suites.iter().filter_map(|suite| suite.suite().as_str()).collect()
    }

    #[test]
    fn a_custom_profile_is_read_in_openssl_names_unless_flags_are_given() {
        let ciphers = ["TLS_AES_128_GCM_SHA256", "ECDHE-RSA-CHACHA20-POLY1305", "DHE-RSA-AES128-GCM-SHA256"];
        let object = json!({"spec": {"tlsSecurityProfile": {"type": "Custom", "custom": {"ciphers": ciphers}}}});
        let profile = TlsProfile::choose(None, &[String::new()], Some(&object)).unwrap();
        assert_eq!(suites(&profile), ["TLS13_AES_128_GCM_SHA256", "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256"]);
        let flagged =
            TlsProfile::choose(Some("VersionTLS13"), &["TLS_AES_256_GCM_SHA384".into()], Some(&object)).unwrap();
        assert_eq!(suites(&flagged), ["TLS13_AES_256_GCM_SHA384"]);
    }

    #[test]
    fn a_list_of_only_older_suites_keeps_tls_13() {
        let profile = TlsProfile::new("VersionTLS12", &["TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"]).unwrap();
        assert_eq!((suites(&profile).len(), profile.versions.len()), (4, 2));
    }
}
