//! Documents that are not one of our kinds, and what is worth saying about them.

use serde_json::Value;

use super::Object;
use crate::finding::{Finding, Severity, listed};
use crate::names::{
    API_GROUP, API_VERSION, BOOT_IMAGE, CONTROLLER_CONFIG, HOST, HOST_API_VERSION, HOST_LABEL, KINDS, MACHINE_CONFIG,
    ROLE_LABEL,
};
use crate::rule::Rule;
use crate::schema::{closest, text_of};

/// Whether a document with no kind may be what is left of one of our manifests.
pub fn is_cut_short(document: &Value) -> bool {
    let telling_fields = ["/spec/config/ignition", "/spec/machineConfigSelector", "/spec/kernelArguments"];
    match document {
        Value::Object(members) => {
            members.get("apiVersion").is_some_and(may_be_our_api_version)
                || telling_fields.iter().any(|field| document.pointer(field).is_some())
                || [ROLE_LABEL, HOST_LABEL].iter().any(|label| document["metadata"]["labels"].get(label).is_some())
        }
        Value::Array(items) => items.iter().any(|item| item["apiVersion"] == API_VERSION),
        // Ansible's encrypted files read as one string.
        scalar => !text_of(scalar).starts_with("$ANSIBLE_VAULT"),
    }
}

/// Whether the value is one of our API versions, or what is left of one that was cut short.
fn may_be_our_api_version(version: &Value) -> bool {
    match version {
        Value::Null => true,
        Value::String(text) => {
            API_VERSION.starts_with(text) || text.starts_with(API_GROUP) || HOST_API_VERSION.starts_with(text)
        }
        _ => false,
    }
}

/// Returns the error for a document with no kind. It may be a manifest that was cut short, so it cannot be skipped.
pub(super) fn without_kind(object: &Object) -> Finding {
    let value = &object.value;
    let cause = if value.get("variant").is_some() {
        "it is a Butane config, which must be the first document of its file"
    } else if value.get("ignition").is_some() {
        "it is an Ignition config, which must be a file of its own"
    } else if value.is_object() {
        "the document has no kind, so it is not a Kubernetes object"
    } else {
        "the document is not a mapping, so it is not a Kubernetes object"
    };
    object.finding(Severity::Error, &[], cause)
}

/// Returns a finding if the object is not of our kinds, but its author probably meant it to be read.
pub(super) fn near_miss(object: &Object) -> Option<Finding> {
    match misspelling(object) {
        Some(finding) => Some(finding.with_id(Rule::SkippedKind)),
        None => wrapper(object),
    }
}

fn misspelling(object: &Object) -> Option<Finding> {
    let kind = object.kind.as_str();
    let api_version = text_of(&object.value["apiVersion"]);
    // Other programs have a kind Host too, so the kind alone does not make an object ours.
    let is_ours_by_kind = [HOST, BOOT_IMAGE].contains(&kind) && ["", API_VERSION].contains(&api_version);
    if api_version.starts_with("machine-config-server") || is_ours_by_kind {
        let cause =
            format!("it is not read; our kinds are {HOST} and {BOOT_IMAGE}, with the apiVersion {HOST_API_VERSION}");
        return Some(object.finding(Severity::Error, &["kind"], &cause));
    }
    let cause = match closest(kind, KINDS) {
        Some(meant) if meant == kind => return wrong_api_version(object, api_version),
        _ if api_version != API_VERSION => return None,
        // These are real kinds of the same group.
        Some(_) if ["MachineOSConfig", "MachineConfigNode"].contains(&kind) => return None,
        Some(meant) => format!("it is skipped; did you mean {meant}?"),
        None if kind.bytes().all(|byte| byte.is_ascii_alphanumeric()) => return None,
        None => "it is skipped, as a kind has only ASCII letters and digits".to_owned(),
    };
    Some(object.finding(Severity::Warning, &["kind"], &cause))
}

fn wrong_api_version(object: &Object, api_version: &str) -> Option<Finding> {
    let is_of_another_program =
        object.kind == CONTROLLER_CONFIG && !api_version.is_empty() && !api_version.starts_with(API_GROUP);
    if is_of_another_program {
        return None;
    }
    let severity = if api_version.is_empty() { Severity::Error } else { Severity::Warning };
    let cause = format!("it is not read, as its apiVersion is not {API_VERSION}");
    Some(object.finding(severity, &["apiVersion"], &cause))
}

/// Warns of an object that holds a MachineConfig, such as a Template, a policy, or a ConfigMap that has one as text.
fn wrapper(object: &Object) -> Option<Finding> {
    let mut wrapped = Vec::new();
    collect_wrapped(&object.value, &mut wrapped);
    if wrapped.is_empty() {
        return None;
    }
    let names = Vec::from_iter(wrapped.into_iter().flatten());
    let contents = if names.is_empty() {
        "a MachineConfig".to_owned()
    } else {
        format!("the MachineConfig {}", listed(names.into_iter()))
    };
    let cause =
        format!("it holds {contents}, which is neither checked nor served; give the manifests that it produces");
    Some(object.finding(Severity::Warning, &["kind"], &cause).with_id(Rule::WrappedConfig))
}

/// Adds an item to `wrapped` for each MachineConfig within the value: its name, where that is known.
fn collect_wrapped<'a>(value: &'a Value, wrapped: &mut Vec<Option<&'a str>>) {
    // A mapping without a spec only refers to a MachineConfig.
    if value["kind"] == MACHINE_CONFIG && value["spec"].is_object() {
        wrapped.push(value["metadata"]["name"].as_str().filter(|name| !name.is_empty()));
        return;
    }
    match value {
        Value::Object(members) => {
            for member in members.values() {
                collect_wrapped(member, wrapped);
            }
        }
        Value::Array(items) => {
            for item in items {
                collect_wrapped(item, wrapped);
            }
        }
        Value::String(text) if has_machine_config(text) => wrapped.push(None),
        _ => {}
    }
}

fn has_machine_config(text: &str) -> bool {
    let has_line = |wanted: &str| text.lines().any(|line| line.trim() == wanted);
    text.contains(API_VERSION) && has_line("kind: MachineConfig") && has_line("spec:")
}
