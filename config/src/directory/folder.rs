//! Knows the folders `common/`, `pools/POOL/` and `hosts/NAME/`, and makes a MachineConfig of each file in them.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::hazards::Os;
use crate::manifest::keep_tang_advertisements;
use crate::names::{API_VERSION, FILE_ANNOTATION, HOST_LABEL, MACHINE_CONFIG, OS_ANNOTATION, ROLE_LABEL};

const LONGEST_STEM_BYTES: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Folder<'a> {
    Common,
    Pool(&'a str),
    Host(&'a str),
}

impl<'a> Folder<'a> {
    pub const TOPS: [&'static str; 3] = ["common", "pools", "hosts"];

    /// Returns the folder that a file lies directly in. The path is from the top of the directory.
    pub fn of(path: &'a str) -> Option<Self> {
        match path.splitn(4, '/').collect::<Vec<_>>()[..] {
            ["common", _] => Some(Self::Common),
            ["pools", pool, _] => Some(Self::Pool(pool)),
            ["hosts", host, _] => Some(Self::Host(host)),
            _ => None,
        }
    }

    pub(super) fn name(self) -> &'a str {
        match self {
            Self::Common => "common",
            Self::Pool(name) | Self::Host(name) => name,
        }
    }

    /// Makes the MachineConfig for the file at `path`. `config` is null if the file's errors left no config.
    pub(super) fn machine_config(self, path: &str, mut config: Value, os: Option<Os>) -> Value {
        keep_tang_advertisements(&mut config);
        let mut metadata = json!({"name": name_for(path), "annotations": {FILE_ANNOTATION: path}});
        if let Some(os) = os {
            metadata["annotations"][OS_ANNOTATION] = os.to_string().into();
        }
        match self {
            Self::Common => {}
            Self::Pool(pool) => metadata["labels"][ROLE_LABEL] = pool.into(),
            Self::Host(host) => metadata["labels"][HOST_LABEL] = host.into(),
        }
        let mut object = json!({"apiVersion": API_VERSION, "kind": MACHINE_CONFIG, "metadata": metadata});
        object["spec"]["config"] = config;
        object
    }
}

/// Gives one name to `a.bu` and the `a.ign` that was generated from it. The hash keeps apart paths of the same words.
fn name_for(path: &str) -> String {
    let stem = path.rsplit_once('.').map_or(path, |(stem, _)| stem);
    let words = stem.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut name = Vec::from_iter(words).join("-").to_ascii_lowercase();
    name.truncate(LONGEST_STEM_BYTES);
    format!("{name}-{}", hex::encode(&Sha256::digest(stem)[..4]))
}
