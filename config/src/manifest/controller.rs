//! The ControllerConfig, whose presence says that hosts run OpenShift's daemon.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::Object;
use crate::finding::Finding;
use crate::schema::{At, Problems};

/// A cluster's ControllerConfig.
#[derive(Debug)]
pub struct ControllerConfig {
    pub(crate) object: Arc<Object>,
    pub(crate) os_image: String,
    pub(crate) extensions_image: String,
    pub(crate) kubelet_ca: Option<String>,
    pub(crate) cloud_ca: Option<String>,
    pub(crate) findings: Vec<Finding>,
}

impl ControllerConfig {
    pub(super) fn read(object: Arc<Object>) -> Self {
        let spec = At::root(&object.value).get("spec");
        let mut problems = Problems::default();
        Self {
            os_image: text(spec.get("baseOSContainerImage"), &mut problems).to_owned(),
            extensions_image: text(spec.get("baseOSExtensionsContainerImage"), &mut problems).to_owned(),
            kubelet_ca: certificates(spec.get("kubeAPIServerServingCAData"), &mut problems),
            cloud_ca: certificates(spec.get("cloudProviderCAData"), &mut problems),
            findings: object.findings(&[], problems),
            object,
        }
    }

    /// Returns the whole object.
    pub fn value(&self) -> &Value {
        &self.object.value
    }
}

fn text<'a>(at: At<'a>, problems: &mut Problems) -> &'a str {
    problems.error_if(at.is_set() && !at.value.is_string(), at, "it must be a string");
    at.text()
}

/// Reads a field that holds PEM text in base64. Returns `None` if the field is empty or has an error.
fn certificates(at: At, problems: &mut Problems) -> Option<String> {
    let Some(pem) = decode_text(text(at, problems)) else {
        problems.error(at, "it must be the base64 of PEM text");
        return None;
    };
    if pem.is_empty() { None } else { Some(pem) }
}

fn decode_text(base64: &str) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(base64.replace(['\r', '\n'], "")).ok()?;
    String::from_utf8(bytes).ok()
}
