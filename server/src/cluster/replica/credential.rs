//! The kubeconfig that new hosts join with, made from a service account's token.

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use mcs_config::Finding;
use serde_json::json;

use super::view::{Feed, View};
use super::watch::KUBECONFIG_DATA;
use crate::cluster::keys::decode;

pub struct HostCredential {
    pub apiserver_url: String,
    /// Holds `token` and `ca.crt`.
    pub token_dir: PathBuf,
}

impl HostCredential {
    pub(super) fn kubeconfig(&self, view: &View) -> Result<String, Finding> {
        let bundle = view
            .get(Feed::KubeconfigData, KUBECONFIG_DATA)
            .and_then(|map| decode(&map.value["binaryData"]["ca-bundle.crt"]));
        let ca = bundle.filter(|bundle| !bundle.is_empty()).map_or_else(|| self.read("ca.crt"), Ok)?;
        let token = self.read("token")?;
        Ok(mcs_config::to_yaml(&json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{
                "name": "local",
                "cluster": {"server": self.apiserver_url, "certificate-authority-data": BASE64_STANDARD.encode(ca)},
            }],
            "users": [{"name": "kubelet", "user": {"token": String::from_utf8_lossy(&token).trim()}}],
            "contexts": [{"name": "kubelet", "context": {"cluster": "local", "user": "kubelet"}}],
            "current-context": "kubelet",
        })))
    }

    fn read(&self, name: &str) -> Result<Vec<u8>, Finding> {
        let path = self.token_dir.join(name);
        let cause = match std::fs::read(&path) {
            Ok(bytes) if !bytes.trim_ascii().is_empty() => return Ok(bytes),
            Ok(_) => "it is empty".to_owned(),
            Err(error) => format!("cannot read it: {error}"),
        };
        Err(Finding::error(&path.to_string_lossy(), format!("--bootstrap-token-dir: {cause}")))
    }
}
