//! Reads an Ignition file for `diff`.

use crate::compare::Comparable;
use crate::directory::read_ignition;
use crate::document;
use crate::finding::Finding;

impl Comparable {
    /// Reads an Ignition config of any spec, such as a server's response. It must be valid.
    pub fn from_ignition(file: &str, bytes: &[u8]) -> Result<Self, Vec<Finding>> {
        let parsed = document::parse(file, bytes).map_err(|finding| vec![finding])?;
        let (config, mut findings) = read_ignition(file, parsed, |_, _| {});
        findings.retain(Finding::is_error);
        match config {
            Some(config) if findings.is_empty() => Ok(Self::of(&config.value, config.declared)),
            _ => Err(findings),
        }
    }
}
