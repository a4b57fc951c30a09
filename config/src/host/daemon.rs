//! Writes the three JSON files from which OpenShift's daemon learns what its host was given.

use serde_json::{Map, Value, json};

use crate::ignition::escape;
use crate::manifest::Rendered;
use crate::names::{API_GROUP, API_VERSION, MACHINE_CONFIG};
use crate::schema::{items, text_of};
use crate::spec::Spec;

pub const NODE_ANNOTATIONS_PATH: &str = "/etc/machine-config-daemon/node-annotations.json";
pub const CONTENT_PATH: &str = "/etc/mcs-machine-config-content.json";
pub const ENCAPSULATED_PATH: &str = "/etc/ignition-machine-config-encapsulated.json";

pub fn node_annotations(rendered: &Rendered, layered_image: Option<&str>) -> String {
    let pre_built = rendered.object()["metadata"]["annotations"][format!("{API_GROUP}/pre-built-image")].as_str();
    let image = pre_built.filter(|image| !image.is_empty()).or(layered_image);
    let mut annotations = vec![
        ("currentConfig", rendered.name()),
        ("desiredConfig", rendered.name()),
        ("firstPivotConfig", rendered.name()),
        ("state", "Done"),
    ];
    if let Some(image) = image {
        annotations.push(("currentImage", image));
        annotations.push(("desiredImage", image));
    }
    let annotations: Value =
        annotations.into_iter().map(|(key, value)| (format!("{API_GROUP}/{key}"), value)).collect();
    annotations.to_string()
}

/// The rendered MachineConfig as percent-encoded JSON, in pieces, since only what follows its config varies by spec.
pub struct Embedded {
    rendered: Rendered,
    layered_image: Option<String>,
}

impl Embedded {
    pub fn new(rendered: &Rendered, layered_image: Option<&str>) -> Self {
        Self { rendered: rendered.clone(), layered_image: layered_image.map(str::to_owned) }
    }

    pub fn before_config(&self) -> String {
        let head =
            json!({"apiVersion": API_VERSION, "kind": MACHINE_CONFIG, "metadata": self.rendered.object()["metadata"]});
        escape(format!("{}\"spec\":{{\"config\":", opened(&head)).as_bytes())
    }

    pub fn config(&self) -> String {
        escape(self.rendered.object()["spec"]["config"].to_string().as_bytes())
    }

    /// The daemon refuses a MachineConfig whose Ignition version is newer than it knows.
    pub fn empty_config(spec: Spec) -> String {
        escape(json!({"ignition": {"version": spec}}).to_string().as_bytes())
    }

    /// Where Ignition cannot set kernel arguments, the daemon is asked to.
    pub fn after_config(&self, spec: Spec) -> String {
        let mut settings = self.rendered.settings().clone();
        if let Some(image) = &self.layered_image {
            settings.os_image = image.clone();
        }
        if spec < Spec::V3_3 {
            let arguments = items(&self.rendered.config()["kernelArguments"]["shouldExist"]);
            settings.kernel_arguments.extend(arguments.iter().map(|argument| text_of(argument).to_owned()));
        }
        // The settings continue the `spec` mapping, so a comma replaces their opening brace.
        let members = settings.to_value().to_string().replacen('{', ",", 1);
        escape(format!("{members}}}").as_bytes())
    }
}

/// Returns a mapping's JSON without its closing brace, ready for one more member.
pub fn opened(mapping: &Value) -> String {
    if mapping.as_object().is_none_or(Map::is_empty) {
        return "{".to_owned();
    }
    let mut json = mapping.to_string();
    json.pop();
    json + ","
}
