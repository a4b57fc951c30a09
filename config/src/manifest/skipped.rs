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
    let starts_as_ours = |version: &Value| {
        version.is_null()
            || version.as_str().is_some_and(|it| {
                API_VERSION.starts_with(it) || it.starts_with(API_GROUP) || HOST_API_VERSION.starts_with(it)
            })
    };
    let fields = ["/spec/config/ignition", "/spec/machineConfigSelector", "/spec/kernelArguments"];
    match document {
        Value::Object(members) => {
            members.get("apiVersion").is_some_and(starts_as_ours)
                || fields.iter().any(|field| document.pointer(field).is_some())
                || [ROLE_LABEL, HOST_LABEL].iter().any(|label| document["metadata"]["labels"].get(label).is_some())
        }
        Value::Array(items) => items.iter().any(|item| item["apiVersion"] == API_VERSION),
        // Ansible's encrypted files read as one string.
        scalar => !text_of(scalar).starts_with("$ANSIBLE_VAULT"),
    }
}

/// Such a document may be a manifest that was cut short, so it cannot be skipped.
pub(super) fn without_kind(object: &Object) -> Finding {
    let cause = match &object.value {
        value if value.get("variant").is_some() => {
            "it is a Butane config, which must be the first document of its file"
        }
        value if value.get("ignition").is_some() => "it is an Ignition config, which must be a file of its own",
        Value::Object(_) => "the document has no kind, so it is not a Kubernetes object",
        _ => "the document is not a mapping, so it is not a Kubernetes object",
    };
    object.finding(Severity::Error, &[], cause)
}

pub(super) fn near_miss(object: &Object) -> Option<Finding> {
    misspelling(object).map(|finding| finding.with_id(Rule::SkippedKind)).or_else(|| wrapper(object))
}

fn misspelling(object: &Object) -> Option<Finding> {
    let api_version = text_of(&object.value["apiVersion"]);
    // Other programs have a kind Host too.
    if api_version.starts_with("machine-config-server")
        || ([HOST, BOOT_IMAGE].contains(&&*object.kind) && ["", API_VERSION].contains(&api_version))
    {
        let cause =
            format!("it is not read; our kinds are {HOST} and {BOOT_IMAGE}, with the apiVersion {HOST_API_VERSION}");
        return Some(object.finding(Severity::Error, &["kind"], &cause));
    }
    let Some(meant) = closest(&object.kind, KINDS) else {
        let impossible = api_version == API_VERSION && !object.kind.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let cause = "it is skipped, as a kind has only ASCII letters and digits";
        return impossible.then(|| object.finding(Severity::Warning, &["kind"], cause));
    };
    if meant != object.kind {
        // The same group has kinds such as MachineOSConfig and MachineConfigNode.
        let misspelt = api_version == API_VERSION && !["MachineOSConfig", "MachineConfigNode"].contains(&&*object.kind);
        return misspelt
            .then(|| object.finding(Severity::Warning, &["kind"], &format!("it is skipped; did you mean {meant}?")));
    }
    let severity = if api_version.is_empty() { Severity::Error } else { Severity::Warning };
    let anothers = meant == CONTROLLER_CONFIG && !api_version.is_empty() && !api_version.starts_with(API_GROUP);
    let cause = format!("it is not read, as its apiVersion is not {API_VERSION}");
    (!anothers).then(|| object.finding(severity, &["apiVersion"], &cause))
}

/// Such as a Template, a policy, or a ConfigMap that has one as text.
fn wrapper(object: &Object) -> Option<Finding> {
    let mut names = Vec::new();
    collect_wrapped(&object.value, &mut names);
    let inside = listed(names.iter().copied().filter(|name| !name.is_empty()).collect::<Vec<_>>().into_iter());
    let which = if inside.is_empty() { "a MachineConfig".to_owned() } else { format!("the MachineConfig {inside}") };
    let cause = format!("it holds {which}, which is neither checked nor served; give the manifests that it produces");
    (!names.is_empty()).then(|| object.finding(Severity::Warning, &["kind"], &cause).with_id(Rule::WrappedConfig))
}

fn collect_wrapped<'a>(value: &'a Value, names: &mut Vec<&'a str>) {
    match value {
        // Without a spec it only refers to one.
        _ if value["kind"] == MACHINE_CONFIG && value["spec"].is_object() => {
            names.push(text_of(&value["metadata"]["name"]))
        }
        Value::Object(members) => members.values().for_each(|member| collect_wrapped(member, names)),
        Value::Array(items) => items.iter().for_each(|item| collect_wrapped(item, names)),
        Value::String(text) if text.contains(API_VERSION) => {
            let has_line = |wanted: &str| text.lines().any(|line| line.trim() == wanted);
            names.extend((has_line("kind: MachineConfig") && has_line("spec:")).then_some(""));
        }
        _ => {}
    }
}
