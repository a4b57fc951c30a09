//! Reads the Secrets in the servers' namespace that are labelled to be served.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use mcs_config::{SERVE_LABEL, SecretName, SecretValue};

use crate::kubernetes::names::PKI_SECRET;
use crate::kubernetes::{Watch, Watched};
use crate::publish::{SecretReads, SecretSource};

pub struct LabelledSecrets {
    watch: Watch<Secret>,
    namespace: String,
    /// The Secrets that the last read saw, and the names that it was asked for.
    last: Option<(Arc<Watched<Secret>>, BTreeSet<SecretName>)>,
}

impl LabelledSecrets {
    pub fn new(watch: Watch<Secret>, namespace: &str) -> Self {
        Self { watch, namespace: namespace.to_owned(), last: None }
    }

    fn value_of(&self, secrets: &Watched<Secret>, secret: &SecretName) -> Result<SecretValue, String> {
        let (name, key) = secret.parts();
        let namespace = &self.namespace;
        if name == PKI_SECRET {
            return Err("the servers' own keys are never served".to_owned());
        }
        if self.watch.is_absent() {
            return Err(format!(
                "the server may not list the Secrets in {namespace}; apply the RBAC rules of this version"
            ));
        }
        let Some(object) = secrets.get(name) else {
            return Err(format!("the Secret {namespace}/{name} is missing, or lacks the label {SERVE_LABEL}=true"));
        };
        let Some(value) = object.data.as_ref().and_then(|data| data.get(key)) else {
            return Err(format!("the key {key} is missing from the Secret {namespace}/{name}"));
        };
        SecretValue::new(&value.0)
    }
}

impl SecretSource for LabelledSecrets {
    fn read(&mut self, wanted: &BTreeSet<SecretName>) -> Option<SecretReads> {
        let secrets = self.watch.current()?;
        if self.last.as_ref().is_some_and(|(last, names)| Arc::ptr_eq(last, &secrets) && names == wanted) {
            return None;
        }
        let reads = wanted.iter().map(|name| (name.clone(), self.value_of(&secrets, name))).collect();
        self.last = Some((secrets, wanted.clone()));
        Some(reads)
    }
}
