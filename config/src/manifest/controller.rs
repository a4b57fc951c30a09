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
        let (spec, mut problems) = (At::root(&object.value).get("spec"), Problems::default());
        Self {
            os_image: text(spec.get("baseOSContainerImage"), &mut problems).to_owned(),
            extensions_image: text(spec.get("baseOSExtensionsContainerImage"), &mut problems).to_owned(),
            kubelet_ca: certificates(spec.get("kubeAPIServerServingCAData"), &mut problems),
            cloud_ca: certificates(spec.get("cloudProviderCAData"), &mut problems),
            findings: object.findings(&[], problems),
            object,
        }
    }

    /// The whole object.
    pub fn value(&self) -> &Value {
        &self.object.value
    }
}

fn text<'a>(at: At<'a>, problems: &mut Problems) -> &'a str {
    problems.error_if(at.is_set() && !at.value.is_string(), at, "it must be a string");
    at.text()
}

fn certificates(at: At, problems: &mut Problems) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(text(at, problems).replace(['\r', '\n'], "")).ok();
    let pem = bytes.and_then(|bytes| String::from_utf8(bytes).ok()).ok_or("it must be the base64 of PEM text");
    problems.check(at, pem).filter(|pem| !pem.is_empty())
}
