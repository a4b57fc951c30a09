//! What the API server says of a write that it asks about.

use serde::Deserialize;

use crate::kubernetes::resources::{BootImage, Host, MachineConfig, MachineConfigPool};
use crate::kubernetes::{KUBECTL_MANAGER, is_applied_client_side};

/// The field managers of Flux and Argo CD.
const GITOPS_MANAGERS: [&str; 3] = ["kustomize-controller", "helm-controller", "argocd-controller"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct AdmissionRequest {
    pub uid: String,
    pub sub_resource: Option<String>,
    pub object: Option<Reviewed>,
    pub old_object: Option<Reviewed>,
    dry_run: Option<bool>,
    options: Option<WriteOptions>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WriteOptions {
    field_manager: Option<String>,
}

impl AdmissionRequest {
    /// A dry run never sees the objects that were tried before it. A GitOps tool writes in an order of its own, and
    /// stops at a refusal. So for both, what the object lacks may be in the same commit.
    pub(super) fn may_precede_what_it_needs(&self) -> bool {
        self.dry_run == Some(true) || self.field_manager().is_some_and(|manager| GITOPS_MANAGERS.contains(&manager))
    }

    /// Tells whether this may be the first write of a server-side apply, whose second removes what client-side kubectl
    /// left.
    pub(super) fn may_take_over(&self) -> bool {
        let metadata = match &self.old_object {
            Some(Reviewed::MachineConfig(config)) => &config.metadata,
            Some(Reviewed::MachineConfigPool(pool)) => &pool.metadata,
            Some(Reviewed::Host(host)) => &host.metadata,
            Some(Reviewed::BootImage(image)) => &image.metadata,
            Some(Reviewed::Other) | None => return false,
        };
        is_applied_client_side(metadata) && self.field_manager() != Some(KUBECTL_MANAGER)
    }

    fn field_manager(&self) -> Option<&str> {
        self.options.as_ref()?.field_manager.as_deref()
    }
}

#[derive(Deserialize)]
#[serde(tag = "kind")]
pub(super) enum Reviewed {
    MachineConfig(MachineConfig),
    MachineConfigPool(MachineConfigPool),
    Host(Host),
    BootImage(BootImage),
    #[serde(other)]
    Other,
}
