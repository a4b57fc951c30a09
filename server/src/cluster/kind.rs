//! The kinds of object that we read or write.

use kube::api::{ApiResource, GroupVersionKind};
use mcs_config::API_GROUP;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    MachineConfig,
    MachineConfigPool,
    ControllerConfig,
    MachineOSConfig,
    MachineOSBuild,
    ConfigMap,
    Secret,
    Event,
    Node,
    Pod,
    Service,
    DaemonSet,
    Deployment,
    Lease,
    Route,
    ValidatingWebhookConfiguration,
}

impl Kind {
    pub fn resource(self) -> ApiResource {
        let group = match self {
            Self::MachineConfig
            | Self::MachineConfigPool
            | Self::ControllerConfig
            | Self::MachineOSConfig
            | Self::MachineOSBuild => API_GROUP,
            Self::ConfigMap | Self::Secret | Self::Event | Self::Node | Self::Pod | Self::Service => "",
            Self::DaemonSet | Self::Deployment => "apps",
            Self::Lease => "coordination.k8s.io",
            Self::Route => "route.openshift.io",
            Self::ValidatingWebhookConfiguration => "admissionregistration.k8s.io",
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", &format!("{self:?}")))
    }

    pub fn is_namespaced(self) -> bool {
        self.resource().group != API_GROUP && !matches!(self, Self::Node | Self::ValidatingWebhookConfiguration)
    }
}
