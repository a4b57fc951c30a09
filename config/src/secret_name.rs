//! The name of a secret, as `secret://NAME/KEY` gives it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::names::is_valid_name;

const SCHEME: &str = "secret:";

/// `NAME/KEY`. Both are as Kubernetes allows them, so neither can lead out of a directory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SecretName(String);

impl SecretName {
    /// `None` for any other kind of source.
    pub(crate) fn parse(source: &str) -> Option<Result<Self, &'static str>> {
        let (_, rest) =
            source.split_at_checked(SCHEME.len()).filter(|(scheme, _)| scheme.eq_ignore_ascii_case(SCHEME))?;
        let is_key = |key: &str| {
            let is_plain = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
            is_plain && (1..=253).contains(&key.len()) && key != "." && !key.starts_with("..")
        };
        Some(match rest.strip_prefix("//").and_then(|path| path.split_once('/')) {
            Some((name, key)) if is_valid_name(name) && is_key(key) => Ok(Self(format!("{name}/{key}"))),
            _ => Err(
                "it must be secret://NAME/KEY, where NAME has only lower-case letters, digits, - and ., and KEY only \
                      letters, digits, -, _ and .",
            ),
        })
    }

    /// The Secret or folder, and the key or file.
    pub fn parts(&self) -> (&str, &str) {
        self.0.split_once('/').unwrap_or_default()
    }
}

impl fmt::Display for SecretName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{SCHEME}//{}", self.0)
    }
}
