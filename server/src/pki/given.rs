//! The certificate that `--cert`, `--key` and `--ca` name.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{Certificate, Pair, parse_certificates, to_pem};
use crate::platform::files;

#[derive(Clone, Debug)]
pub struct GivenFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    pub ca: Option<PathBuf>,
}

#[derive(Clone)]
pub(super) struct Given {
    contents: [Vec<u8>; 3],
    pub pair: Pair,
    /// What pointers embed. It is empty where hosts must already trust the issuer.
    pub trust: String,
}

impl GivenFiles {
    /// Reads the files. `known` spares parsing the key again when no file has changed.
    pub(super) fn load(&self, known: Option<&Given>) -> Result<Given> {
        let ca = match &self.ca {
            Some(path) => files::read(path).context("--ca")?,
            None => Vec::new(),
        };
        let cert = files::read(&self.cert).context("--cert")?;
        let key = files::read(&self.key).context("--key")?;
        let contents = [cert, key, ca];
        if let Some(known) = known
            && known.contents == contents
        {
            return Ok(known.clone());
        }
        let [cert, key, ca] = &contents;
        let pair = Pair::parse(cert, key)
            .with_context(|| format!("cannot use --cert {} with --key {}", self.cert.display(), self.key.display()))?;
        let trust = match &self.ca {
            Some(path) => {
                to_pem(&parse_certificates(ca).with_context(|| format!("cannot use --ca {}", path.display()))?)
            }
            // A chain that ends in its own root says what to trust.
            None => match pair.key.cert.last() {
                Some(root) if is_self_signed(root) => to_pem([root]),
                _ => String::new(),
            },
        };
        Ok(Given { contents, pair, trust })
    }
}

fn is_self_signed(der: &[u8]) -> bool {
    Certificate::parse(der).is_ok_and(|certificate| certificate.subject == certificate.issuer)
}
