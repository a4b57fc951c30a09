//! Lists the pointers made from a state directory, so that a CA rotation can say which must be reissued.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Claims;
use crate::pki::Keys;
use crate::platform::state_dir::StateDir;
use crate::platform::{clock, files};

const ISSUED_FILE: &str = "issued";

/// One line of the list. It holds no token.
#[derive(Serialize, Deserialize)]
pub struct Issued {
    #[serde(flatten)]
    pub claims: Claims,
    pub made: i64,
    /// The key ids of the CAs that the pointer trusts.
    pub trusts: Vec<String>,
    /// The id of the key that signed its token.
    #[serde(default)]
    pub signer: Option<String>,
}

impl Issued {
    pub fn now(keys: &Keys, claims: &Claims) -> Result<Self> {
        let trusts = keys.trusted()?.into_iter().map(|ca| ca.key_id).collect();
        Ok(Self { claims: claims.clone(), made: clock::now(), trusts, signer: Some(keys.token_keys()?.current_id()) })
    }

    pub fn record(state: &StateDir, keys: &Keys, claims: &Claims) -> Result<()> {
        let line = serde_json::to_string(&Self::now(keys, claims)?)? + "\n";
        let path = state.pointers().join(ISSUED_FILE);
        let failure = || format!("cannot write {}", path.display());
        let mut file =
            OpenOptions::new().append(true).create(true).mode(files::SECRET).open(&path).with_context(failure)?;
        file.write_all(line.as_bytes()).with_context(failure)
    }

    pub fn all(state: &StateDir) -> Result<Vec<Self>> {
        let list = files::read_if_present(&state.pointers().join(ISSUED_FILE))?.unwrap_or_default();
        Ok(list.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect())
    }
}
