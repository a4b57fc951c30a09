//! The names of our objects in a cluster, which the manifests and the running code must agree on.

/// The workload, its ServiceAccount and roles, the Lease and the webhook configuration.
pub const APP: &str = "machine-config-server";
pub const NAMESPACE: &str = APP;
pub const OPENSHIFT_NAMESPACE: &str = "openshift-machine-config-operator";
/// The Deployments and Leases that show OpenShift's operator to be there.
pub const OPENSHIFT_DEPLOYMENTS: [&str; 2] = ["machine-config-operator", "machine-config-controller"];
pub const OPENSHIFT_LEASES: [&str; 2] = ["machine-config", "machine-config-controller"];
pub const APP_LABEL: &str = "app.kubernetes.io/name";
pub const PKI_SECRET: &str = "machine-config-server-pki";
/// Holds the CA's certificate, and shows that there was a CA when the Secret is gone.
pub const CA_CONFIG_MAP: &str = "machine-config-server-ca";
/// Has a key for each revoked token id.
pub const REVOKED_CONFIG_MAP: &str = "machine-config-server-revoked";
pub const WEBHOOK_SERVICE: &str = "machine-config-server-webhook";
/// On a pool that was rendered with a ControllerConfig, which is then held while there is none.
pub const NEEDS_CONTROLLER_ANNOTATION: &str = "machine-config-server/needs-controller-config";

pub fn webhook_host(namespace: &str) -> String {
    format!("{WEBHOOK_SERVICE}.{namespace}.svc")
}
