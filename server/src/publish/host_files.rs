//! The keys that control-plane hosts receive under `--pki host-files`. They are never stored, and never rendered.

use mcs_config::{AddedFile, AddedUnit, Additions, CONTROL_PLANE_POOL, Target};

use crate::pki::{KeyFiles, Keys, key_files};

/// Where the keys land on a host, and so what the DaemonSet mounts.
pub const HOST_PKI_DIR: &str = "/etc/machine-config-server/pki";
/// The user and group of the server's pods.
pub const POD_USER: u32 = 65532;

const SCRIPT_PATH: &str = "/etc/machine-config-server/label-node";
const UNIT_NAME: &str = "machine-config-server-label.service";

#[derive(Clone, PartialEq)]
pub struct HostFiles(KeyFiles);

impl HostFiles {
    /// Returns the files, if hosts are to get any. The CA's key is never among them.
    pub fn of(keys: &Keys) -> Option<Self> {
        if !keys.host_files {
            return None;
        }
        let mut given = Keys {
            serving: keys.serving.clone(),
            tokens: keys.tokens.clone(),
            advertised: keys.advertised.clone(),
            host_files: true,
            ..Keys::default()
        };
        given.ca.certificates.clone_from(&keys.ca.certificates);
        Some(Self(given.to_files()))
    }

    /// Returns the config that the files are added to.
    pub fn target() -> Target {
        Target::Pool(CONTROL_PLANE_POOL.to_owned())
    }

    pub(super) fn add_to(&self, additions: &Additions) -> Additions {
        let mut additions = additions.clone();
        additions.files.extend(self.0.iter().map(|(name, contents)| AddedFile {
            path: format!("{HOST_PKI_DIR}/{name}"),
            contents: contents.to_vec(),
            mode: key_files::mode_of(name),
            owner: Some(POD_USER),
        }));
        let script = include_bytes!("label-node.sh").to_vec();
        additions.files.push(AddedFile { path: SCRIPT_PATH.into(), contents: script, mode: 0o755, owner: None });
        additions.units.push(AddedUnit { name: UNIT_NAME.into(), contents: include_str!("label-node.service").into() });
        additions
    }
}
