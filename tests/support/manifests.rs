//! Small manifests, as JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

pub const API: &str = "machineconfiguration.openshift.io/v1";
pub const ROLE: &str = "machineconfiguration.openshift.io/role";

pub fn pool(name: &str) -> Value {
    let spec = json!({"machineConfigSelector": {"matchLabels": {ROLE: name}}});
    json!({"apiVersion": API, "kind": "MachineConfigPool", "metadata": {"name": name}, "spec": spec})
}

pub fn file(path: &str, contents: impl AsRef<[u8]>) -> Value {
    json!({
        "path": path,
        "mode": 0o644,
        "contents": {"source": format!("data:;base64,{}", BASE64_STANDARD.encode(contents))},
    })
}

pub fn config(name: &str, role: &str, files: &[Value]) -> Value {
    let config = json!({"ignition": {"version": "3.2.0"}, "storage": {"files": files}});
    json!({
        "apiVersion": API,
        "kind": "MachineConfig",
        "metadata": {"name": name, "labels": {ROLE: role}},
        "spec": {"config": config},
    })
}

/// The MachineConfig `00-ROLE`, which sets `/etc/motd`.
pub fn motd(role: &str, text: &str) -> Value {
    config(&format!("00-{role}"), role, &[file("/etc/motd", text)])
}

/// Sets the host's `/etc/hostname`.
pub fn overlay(host: &str, pool: &str) -> Value {
    let mut overlay = config(&format!("host-{host}"), "", &[file("/etc/hostname", host)]);
    overlay["metadata"]["labels"] = json!({"machine-config-server/host": host});
    overlay["metadata"]["annotations"] = json!({"machine-config-server/pool": pool});
    overlay
}

/// The body starts on line 3.
pub fn fcos(body: &str) -> String {
    format!("variant: fcos\nversion: 1.6.0\n{body}\n")
}

/// Butane that sets `/etc/motd`, with contents such as `inline: text`.
pub fn butane_motd(contents: &str) -> String {
    fcos(&format!("storage:\n  files:\n    - path: /etc/motd\n      contents: {{{contents}}}"))
}

/// With every field that OpenShift's CRD requires.
pub fn controller_config() -> Value {
    let spec = json!({
        "baseOSContainerImage": "registry.example.test/os@sha256:1",
        "kubeAPIServerServingCAData": BASE64_STANDARD.encode("the kubelet's CA"),
        "additionalTrustBundle": null, "cloudProviderCAData": null, "dns": null, "infra": null, "network": null, "proxy": null,
        "cloudProviderConfig": "", "clusterDNSIP": "192.0.2.10", "images": {}, "ipFamilies": "IPv4", "releaseImage": "release", "rootCAData": "Y2E=",
    });
    json!({
        "apiVersion": API,
        "kind": "ControllerConfig",
        "metadata": {"name": "machine-config-controller"},
        "spec": spec,
    })
}

/// Text that does not compress much.
pub fn noise(seed: u64, bytes: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(|| random.alphanumeric()).take(bytes).collect()
}

/// A template that sets `/etc/hostname` to the host's name and `/etc/ip` to its variable `ip`.
pub fn host_template() -> String {
    let entry = |path, variable| format!("\n    - path: {path}\n      contents: {{inline: '{{{{ {variable} }}}}'}}");
    fcos(&format!("storage:\n  files:{}{}", entry("/etc/hostname", "name"), entry("/etc/ip", "ip")))
}

pub fn host(name: &str, pool: &str, ip: &str) -> Value {
    let spec = json!({"pool": pool, "vars": {"ip": ip}});
    json!({"apiVersion": "machine-config-server.internal/v1", "kind": "Host", "metadata": {"name": name}, "spec": spec})
}
