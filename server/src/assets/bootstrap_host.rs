//! The bootstrap host: its Ignition config, and the static pod or unit that runs the server there.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use mcs_config::{API_GROUP, Additions, BOOTSTRAP_ROLE, Findings, ROLE_LABEL, Snapshot, Spec, data_url, to_yaml};
use serde_json::{Value, json};

use super::Install;
use super::folder::Files;
use super::install::Runtime;
use super::kubernetes::BINARY;
use crate::pki::{KeyFiles, Placement, key_files};
use crate::platform::files::{PUBLIC, SECRET};
use crate::protocol::BOOTSTRAP_HOST_METRICS_PORT as METRICS_PORT;

const NAME: &str = "machine-config-server-bootstrap";
const BOOTSTRAP_MANIFESTS: &str = "/etc/machine-config-server/bootstrap/manifests";
const CLUSTER_MANIFESTS: &str = "/etc/machine-config-server/manifests";
const SECRETS_DIR: &str = "/etc/machine-config-server/secrets";
/// Not a replica's, as the bootstrap host may go on to be a node.
const STATE_DIR: &str = "/var/lib/machine-config-server-bootstrap";
const PRIVATE_DIR: u32 = 0o700;

fn arguments(install: &Install) -> Vec<String> {
    let flags = install.flags;
    // Where the cluster's servers hand out the credential to join with, a worker must wait for them.
    let control_plane_only =
        !install.is_external() && (flags.apiserver_url.is_some() || flags.bootstrap_kubeconfig.is_some());
    let mut arguments = vec![
        "bootstrap".to_owned(),
        format!("--manifest-dir={BOOTSTRAP_MANIFESTS}"),
        format!("--state-dir={STATE_DIR}"),
        format!("--metrics-listen=127.0.0.1:{METRICS_PORT}"),
        format!("--pools={}", if control_plane_only { "master,arbiter" } else { "all" }),
        format!("--handoff-kubeconfig={}", flags.handoff_kubeconfig),
        format!("--handoff-manifests={CLUSTER_MANIFESTS}"),
    ];
    arguments.extend((!install.secrets.is_empty()).then(|| format!("--secrets-dir={SECRETS_DIR}")));
    arguments.extend(flags.handoff_to.iter().map(|url| format!("--handoff-to={url}")));
    arguments.extend(flags.proxy_protocol.iter().map(|networks| format!("--proxy-protocol={networks}")));
    arguments.extend(flags.boot_port.map(|port| format!("--boot-port={port}")));
    arguments.extend(flags.bootstrap_kubeconfig.iter().map(|path| format!("--bootstrap-kubeconfig={path}")));
    arguments.extend((flags.pki == Placement::HostFiles).then(|| "--pki=host-files".to_owned()));
    arguments
}

/// Each host directory, and whether it is only read. A kubeconfig's whole folder, as the file comes later.
fn mounts<'a>(install: &Install<'a>) -> BTreeMap<&'a str, bool> {
    let kubeconfigs = [&install.flags.handoff_kubeconfig].into_iter().chain(&install.flags.bootstrap_kubeconfig);
    let read =
        kubeconfigs.filter_map(|path| Some(path.rsplit_once('/')?.0)).chain([BOOTSTRAP_MANIFESTS, CLUSTER_MANIFESTS]);
    read.chain((!install.secrets.is_empty()).then_some(SECRETS_DIR))
        .map(|dir| (dir, true))
        .chain([(STATE_DIR, false)])
        .collect()
}

/// Its file name and text.
pub fn runner(install: &Install) -> (String, String) {
    match install.flags.runtime {
        Runtime::StaticPod => (format!("{NAME}-pod.yaml"), to_yaml(&static_pod(install))),
        Runtime::Podman => (format!("{NAME}.service"), podman_unit(install)),
    }
}

/// It runs as root, who owns the kubeconfig and the keys, but with no capability.
fn static_pod(install: &Install) -> Value {
    let volumes = mounts(install).into_iter().enumerate().map(|(index, (path, read_only))| {
        let name = format!("host-{index}");
        (
            json!({"name": name, "hostPath": {"path": path, "type": "DirectoryOrCreate"}}),
            json!({"name": name, "mountPath": path, "readOnly": read_only}),
        )
    });
    let (volumes, volume_mounts): (Vec<_>, Vec<_>) = volumes.unzip();
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": NAME, "namespace": "kube-system"},
        "spec": {
            "hostNetwork": true,
            "priorityClassName": "system-node-critical",
            "securityContext": {
                "runAsUser": 0,
                "seLinuxOptions": {"type": "spc_t"},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [{
                "name": "server",
                "image": install.flags.image,
                "command": [BINARY],
                "args": arguments(install),
                "env": [{"name": "MCS_STATE_DIR", "value": STATE_DIR}],
                "livenessProbe": {"httpGet": {"host": "127.0.0.1", "port": METRICS_PORT, "path": "/livez"}},
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": {"drop": ["ALL"]},
                },
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "volumeMounts": volume_mounts,
            }],
            "volumes": volumes,
        },
    })
}

/// systemd logs what podman prints, so podman itself must not.
fn podman_unit(install: &Install) -> String {
    let volume = |(path, read_only)| format!("--volume={path}:{path}{}", if read_only { ":ro" } else { "" });
    let (dirs, volumes) = (
        Vec::from_iter(mounts(install).into_keys()).join(" "),
        Vec::from_iter(mounts(install).into_iter().map(volume)),
    );
    let (volumes, arguments, image) =
        (volumes.join(" \\\n  "), arguments(install).join(" \\\n  "), &install.flags.image);
    format!(
        "[Unit]
Description=Serve Ignition configs until the cluster takes over
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
ExecStartPre=/usr/bin/mkdir -p {dirs}
ExecStart=/usr/bin/podman run --rm --replace --name={NAME} --network=host --user=0 --log-driver=none \\
  --read-only --cap-drop=all --security-opt=label=disable --security-opt=no-new-privileges \\
  --env=MCS_STATE_DIR={STATE_DIR} --entrypoint={BINARY} \\
  {volumes} \\
  {image} {arguments}
ExecStop=/usr/bin/podman stop --ignore --time=30 {NAME}
Restart=always
RestartSec=5

[Install]
WantedBy=multi-user.target
"
    )
}

/// Our files are one more MachineConfig of role `bootstrap`, so that they merge with the user's by the usual rules.
pub fn ignition(install: &Install, keys: &KeyFiles, for_bootstrap: &Files, for_cluster: &Files) -> Result<String> {
    let mut files = Vec::new();
    for (dir, set) in [(BOOTSTRAP_MANIFESTS, for_bootstrap), (CLUSTER_MANIFESTS, for_cluster)] {
        for (name, file) in set {
            files.push(file_entry(&format!("{dir}/{name}"), file.text.as_bytes(), file.mode)?);
        }
    }
    for (name, contents) in keys.iter() {
        files.push(file_entry(&format!("{STATE_DIR}/pki/{name}"), contents, key_files::mode_of(name))?);
    }
    for ((name, key), value) in install.secrets.iter().map(|(secret, value)| (secret.parts(), value)) {
        files.push(file_entry(&format!("{SECRETS_DIR}/{name}/{key}"), &value.to_bytes(), SECRET)?);
    }
    let ((name, text), mut units) = (runner(install), Vec::new());
    match install.flags.runtime {
        Runtime::StaticPod => {
            files.push(file_entry(&format!("/etc/kubernetes/manifests/{name}"), text.as_bytes(), PUBLIC)?)
        }
        Runtime::Podman => units.push(json!({"name": name, "enabled": true, "contents": text})),
    }
    let directories =
        [STATE_DIR.to_owned(), format!("{STATE_DIR}/pki")].map(|path| json!({"path": path, "mode": PRIVATE_DIR}));
    let config = json!({
        "ignition": {"version": "3.2.0"},
        "storage": {"directories": directories, "files": files},
        "systemd": {"units": units},
    });
    let metadata = json!({"name": format!("zz-{NAME}"), "labels": {ROLE_LABEL: BOOTSTRAP_ROLE}});
    let mut snapshot = Snapshot::default();
    snapshot.add_object(
        super::BOOTSTRAP_IGNITION,
        json!({
            "apiVersion": format!("{API_GROUP}/v1"),
            "kind": "MachineConfig",
            "metadata": metadata,
            "spec": {"config": config},
        }),
    );
    let own_pool = install.renders.pools.get(BOOTSTRAP_ROLE).and_then(|render| render.as_ref().ok());
    let takes_common = |name: &String| own_pool.is_some_and(|rendered| rendered.sources().contains(name));
    for object in
        install.snapshot.objects().filter(|it| it.is_for_bootstrap_host() || (it.is_common() && takes_common(&it.name)))
    {
        let mut config = object.value.clone();
        config["metadata"]["labels"] = json!({ROLE_LABEL: BOOTSTRAP_ROLE});
        snapshot.add_object(&object.file, config);
    }
    let rendered =
        mcs_config::render_role(&snapshot, BOOTSTRAP_ROLE).context("there is no config for the bootstrap host")?;
    let rendered = rendered.map_err(Findings)?;
    let additions = Additions { secrets: install.read_secrets(rendered.secrets())?, ..Additions::default() };
    let host = rendered
        .check_secrets(&additions.secrets)
        .and_then(|()| mcs_config::compose(&rendered, &additions))
        .map_err(Findings)?;
    // No server negotiates with this host, so it gets the oldest spec that can say it all.
    let bytes = Spec::ALL.into_iter().filter(|spec| *spec >= Spec::V3_2).find_map(|spec| host.at(spec).ok());
    Ok(String::from_utf8(bytes.context("no spec can express the bootstrap host's config")?)?)
}

/// Compressed where that is shorter, as user data is small.
fn file_entry(path: &str, contents: &[u8], mode: u32) -> Result<Value> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::best());
    gzip.write_all(contents)?;
    let packed = gzip.finish()?;
    let contents = match packed.len() + 32 < contents.len() {
        true => json!({"source": data_url(&packed), "compression": "gzip"}),
        false => json!({"source": data_url(contents)}),
    };
    Ok(json!({"path": path, "mode": mode, "overwrite": true, "contents": contents}))
}
