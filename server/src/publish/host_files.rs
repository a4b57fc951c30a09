//! The keys that control-plane hosts receive under `--pki host-files`. They are never stored, and never rendered.

use mcs_config::{AddedFile, AddedUnit, Additions};
use mcs_store::Target;

use crate::pki::Keyring;
use crate::pki::keyring::{self, CA_CERT, HOST_FILES, PREVIOUS_TOKEN_KEYS, TLS_CERT, TLS_KEY, TOKEN_KEY};

/// Where the keys land on a host, and so what the DaemonSet mounts.
pub const HOST_PKI_DIR: &str = "/etc/machine-config-server/pki";
/// The label, with the value `true`, of the nodes that have them.
pub const NODE_LABEL: &str = "machine-config-server/pki";
/// The user and group of the server's pods.
pub const POD_USER: u32 = 65532;
pub const CONTROL_PLANE_POOL: &str = "master";

const SCRIPT_PATH: &str = "/etc/machine-config-server/label-node";
const UNIT_NAME: &str = "machine-config-server-label.service";

#[derive(Clone, PartialEq)]
pub struct HostFiles(Keyring);

impl HostFiles {
    pub fn of(keyring: &Keyring) -> Option<Self> {
        keyring
            .has(HOST_FILES)
            .then(|| Self(keyring.only(&[CA_CERT, TLS_CERT, TLS_KEY, TOKEN_KEY, PREVIOUS_TOKEN_KEYS, HOST_FILES])))
    }

    pub fn go_to(target: &Target) -> bool {
        target.pool() == Some(CONTROL_PLANE_POOL)
    }

    pub(super) fn add_to(&self, additions: &Additions) -> Additions {
        let mut additions = additions.clone();
        additions.files.extend(self.0.files().map(|(name, contents)| AddedFile {
            path: format!("{HOST_PKI_DIR}/{name}"),
            contents: contents.to_vec(),
            mode: keyring::mode_of(name),
            owner: Some(POD_USER),
        }));
        let script = include_bytes!("label-node.sh").to_vec();
        additions.files.push(AddedFile { path: SCRIPT_PATH.into(), contents: script, mode: 0o755, owner: None });
        additions.units.push(AddedUnit { name: UNIT_NAME.into(), contents: include_str!("label-node.service").into() });
        additions
    }
}
