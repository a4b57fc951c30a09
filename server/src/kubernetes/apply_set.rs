//! What the documented `kubectl apply --prune --applyset` needs, to prune objects that it has never applied.
//!
//! kubectl looks for its label, and only among the kinds that a ConfigMap lists. Its first run would make both too late.

use anyhow::Result;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use mcs_config::{API_GROUP, OWN_API_GROUP};
use sha2::{Digest, Sha256};

use super::names::{APPLY_SET_CONFIG_MAP, NAMESPACE};
use super::{Cluster, Objects, named};

const MEMBER_LABEL: &str = "applyset.kubernetes.io/part-of";

/// As kubectl derives it from the ConfigMap's name.
fn apply_set_id() -> String {
    let hash = Sha256::digest(format!("{APPLY_SET_CONFIG_MAP}.{NAMESPACE}.ConfigMap."));
    format!("applyset-{}-v1", BASE64_URL_SAFE_NO_PAD.encode(hash))
}

/// An object that is in another ApplySet stays there.
pub(super) fn add_to_apply_set(metadata: &mut ObjectMeta) {
    metadata.labels.get_or_insert_default().entry(MEMBER_LABEL.to_owned()).or_insert_with(apply_set_id);
}

pub fn is_in_apply_set(metadata: &ObjectMeta) -> bool {
    let label = metadata.labels.as_ref().and_then(|labels| labels.get(MEMBER_LABEL));
    label.is_some_and(|id| *id == apply_set_id())
}

impl Cluster {
    /// Creates the ConfigMap as kubectl would have, unless it is there.
    pub async fn start_apply_set(&self) -> Result<()> {
        let maps = Objects::<ConfigMap> { field_manager: "kubectl-applyset", ..self.objects_in(NAMESPACE) };
        if maps.get(APPLY_SET_CONFIG_MAP).await?.is_some() {
            return Ok(());
        }
        let kinds = [
            format!("BootImage.{OWN_API_GROUP}"),
            format!("ControllerConfig.{API_GROUP}"),
            format!("Host.{OWN_API_GROUP}"),
            format!("MachineConfig.{API_GROUP}"),
            format!("MachineConfigPool.{API_GROUP}"),
        ];
        let mut map = ConfigMap { metadata: named(APPLY_SET_CONFIG_MAP), ..ConfigMap::default() };
        map.labels_mut().insert("applyset.kubernetes.io/id".to_owned(), apply_set_id());
        map.annotations_mut().insert("applyset.kubernetes.io/tooling".to_owned(), "kubectl/v1.28".to_owned());
        map.annotations_mut().insert("applyset.kubernetes.io/contains-group-kinds".to_owned(), kinds.join(","));
        maps.apply(&map).await
    }
}
