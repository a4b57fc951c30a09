//! The hash in a rendered name, which must equal OpenShift's so that either renderer can follow the other.

use md5::{Digest, Md5};
use serde_json::Value;

use crate::document::{hash_go_yaml, sha256_of_json};

const SALT: &[u8; 80] = b"\
    \x10\x7c\xce\xe4\x8b\x38\xaf\xaf\x4f\xe5\x86\x76\x9d\x9a\xd3\x6e\x19\x5d\x2f\xfd\
    \xac\x6a\x25\x07\xae\x0d\xa0\xb9\x6e\x11\x57\x34\xdb\x83\x0c\xce\xda\x8d\x74\x87\
    \xbc\xb5\xc0\x97\xe9\x3e\x7e\xa5\x40\x53\xb3\x77\x0f\xa8\xd0\xc5\x92\x6b\x3a\xe3\
    \x85\xbc\xee\x1a\x21\x1a\xeb\xca\x20\xad\x1f\xea\x29\x90\x94\x4f\x06\xce\x17\x16";

/// Hashes the overlay of a declared Host. Only we render those, so this need not be OpenShift's hash, and it costs a
/// tenth as much.
pub fn fast_hash(spec: &Value) -> String {
    hex::encode(&sha256_of_json(spec)[..16])
}

pub fn openshift_hash(spec: &Value) -> String {
    let mut hasher = Md5::new_with_prefix(SALT);
    hash_go_yaml(spec, &mut hasher);
    hex::encode(hasher.finalize())
}
