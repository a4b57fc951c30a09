//! Parses the name of a secret, as `secret://NAME/KEY` gives it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::names::is_valid_name;

const SCHEME: &str = "secret:";
const MALFORMED: &str = "it must be secret://NAME/KEY, where NAME has only lower-case letters, digits, - and ., and \
                         KEY only letters, digits, -, _ and .";

/// `NAME/KEY`. Both are as Kubernetes allows them, so neither can lead out of a directory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SecretName(String);

impl SecretName {
    /// Returns `None` for a source with any other scheme, and an error for a malformed name.
    pub(crate) fn parse(source: &str) -> Option<Result<Self, &'static str>> {
        let (scheme, rest) = source.split_at_checked(SCHEME.len())?;
        if !scheme.eq_ignore_ascii_case(SCHEME) {
            return None;
        }
        match rest.strip_prefix("//").and_then(|path| path.split_once('/')) {
            Some((name, key)) if is_valid_name(name) && is_valid_key(key) => Some(Ok(Self(format!("{name}/{key}")))),
            _ => Some(Err(MALFORMED)),
        }
    }

    /// Returns the name of the Secret or folder, and that of the key or file in it.
    pub fn parts(&self) -> (&str, &str) {
        self.0.split_once('/').unwrap_or_default()
    }
}

fn is_valid_key(key: &str) -> bool {
    let is_plain = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    is_plain && (1..=253).contains(&key.len()) && key != "." && !key.starts_with("..")
}

impl fmt::Display for SecretName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{SCHEME}//{}", self.0)
    }
}
