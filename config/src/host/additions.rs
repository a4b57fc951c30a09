//! Describes what the server hands to hosts besides the render.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::manifest::ControllerConfig;
use crate::secret::SecretValues;

/// Everything that is served with a render but is no part of its name. It holds credentials, so it has no `Debug`.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Additions {
    /// Whether hosts run OpenShift's daemon, and so get its three JSON files.
    pub daemon: bool,
    /// PEM for `/etc/kubernetes/kubelet-ca.crt`.
    pub kubelet_ca: Option<String>,
    /// PEM for the cloud provider's `ca-bundle.pem`.
    pub cloud_ca: Option<String>,
    /// The text of `/etc/kubernetes/kubeconfig`.
    pub kubeconfig: Option<String>,
    /// The time at which the kubeconfig's credential expires, in Unix seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubeconfig_expires: Option<i64>,
    /// PEM by registry, for `/etc/docker/certs.d/REGISTRY/ca.crt`.
    pub registry_certs: BTreeMap<String, String>,
    /// An image that replaces `osImageURL` in what the daemon is told.
    pub layered_image: Option<String>,
    pub files: Vec<AddedFile>,
    pub units: Vec<AddedUnit>,
    /// The secrets that the render uses, and no others.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: SecretValues,
}

/// A file that replaces whatever the render has at its path.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddedFile {
    pub path: String,
    pub contents: Vec<u8>,
    pub mode: u32,
    /// Both the user id and the group id.
    pub owner: Option<u32>,
}

/// An enabled unit that replaces any of its name in the render.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddedUnit {
    pub name: String,
    pub contents: String,
}

impl Additions {
    /// Returns the daemon's files and the two CA bundles if there is a ControllerConfig, and otherwise nothing.
    pub fn for_controller(controller: Option<&ControllerConfig>) -> Self {
        let Some(controller) = controller else { return Self::default() };
        Self {
            daemon: true,
            kubelet_ca: controller.kubelet_ca.clone(),
            cloud_ca: controller.cloud_ca.clone(),
            ..Self::default()
        }
    }
}
