//! Makes objects look as if `kubectl apply` had created them.
//!
//! An apply removes only what it finds to be its own: kubectl's client side by an annotation, and the API server by a
//! field manager. Server-side kubectl, Flux and Argo CD all take over from client-side kubectl, and from nobody else.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use kube::ResourceExt;
use kube::api::{DynamicObject, ObjectMeta};
use mcs_config::{LAST_APPLIED, MAX_ANNOTATIONS_BYTES, NEEDS_CONTROLLER_ANNOTATION, ROLLBACK_ANNOTATION};
use serde_json::{Map, Value, json};

use super::names::{APP, APP_LABEL};

pub const KUBECTL_MANAGER: &str = "kubectl-client-side-apply";

/// Who created an object in a way that no apply takes over from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Creator {
    /// A client that gave no name, as the hand-off of 0.3.0 did.
    Unnamed,
    KubectlCreate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Creation {
    pub by: Creator,
    pub at: Timestamp,
}

impl Creation {
    pub fn of(metadata: &ObjectMeta) -> Option<Self> {
        let by = metadata.managed_fields.as_ref()?.iter().find_map(creator_in)?;
        Some(Self { by, at: metadata.creation_timestamp.as_ref()?.0 })
    }
}

fn creator_in(entry: &ManagedFieldsEntry) -> Option<Creator> {
    // Whoever only changed a field of the spec does not own the spec itself.
    let spec = entry.fields_v1.as_ref()?.0["f:spec"].as_object()?;
    if !spec.is_empty() && !spec.contains_key(".") {
        return None;
    }
    match entry.manager.as_deref()? {
        "unknown" => Some(Creator::Unnamed),
        "kubectl-create" => Some(Creator::KubectlCreate),
        _ => None,
    }
}

/// Adds what kubectl would to an object that is about to be created.
pub(super) fn mark_as_applied(object: &mut DynamicObject) {
    // With a copy, a server-side apply of `deploy/` would replace the flags that `assets` gave, and see no conflict.
    let is_ours = object.labels().get(APP_LABEL).is_some_and(|name| name == APP);
    if is_ours && object.data["spec"]["template"].is_object() {
        return;
    }
    object.annotations_mut().remove(LAST_APPLIED);
    let manifest = json!(object);
    add_copy(&mut object.metadata, manifest);
}

/// Returns the metadata that gives kubectl what the object's creator still owns, or `None` if there is no such creator.
pub(super) fn given_to_kubectl(object: &DynamicObject) -> Option<ObjectMeta> {
    let mut metadata = object.metadata.clone();
    let mut entries = metadata.managed_fields.take()?;
    let position = entries.iter().position(|entry| creator_in(entry).is_some())?;
    let mut entry = entries.remove(position);
    let mut fields = entry.fields_v1.take()?.0;
    leave_out_servers_fields(&mut fields);

    // An earlier apply may have left behind fields that were removed. With them in the copy, the next one removes them.
    let whole = json!(object);
    let mut manifest = match object.annotations().get(LAST_APPLIED) {
        // A copy that does not parse is as good as none, and is built anew below.
        Some(copy) => serde_json::from_str(copy).unwrap_or(Value::Null),
        None => Value::Null,
    };
    let identity =
        json!({"apiVersion": whole["apiVersion"], "kind": whole["kind"], "metadata": {"name": metadata.name}});
    add_missing(&mut manifest, identity);
    add_missing(&mut manifest, owned_part(&whole, &fields));
    add_copy(&mut metadata, manifest);

    // The owner of the copy is the one that a server-side apply takes over from.
    add_missing(&mut fields, json!({"f:metadata": {"f:annotations": {format!("f:{LAST_APPLIED}"): {}}}}));
    for earlier in entries.extract_if(.., |earlier| earlier.manager.as_deref() == Some(KUBECTL_MANAGER)) {
        if let Some(earlier_fields) = earlier.fields_v1 {
            add_missing(&mut fields, earlier_fields.0);
        }
    }
    entry.manager = Some(KUBECTL_MANAGER.to_owned());
    entry.fields_v1 = Some(FieldsV1(fields));
    entries.push(entry);
    metadata.managed_fields = Some(entries);
    Some(metadata)
}

/// The servers of 0.3.0 wrote these under the same name as its hand-off. An apply must not undo a rollback.
fn leave_out_servers_fields(fields: &mut Value) {
    if let Some(Value::Object(spec)) = fields.get_mut("f:spec") {
        spec.remove("f:configuration");
    }
    if let Some(Value::Object(annotations)) = fields.pointer_mut("/f:metadata/f:annotations") {
        for annotation in [ROLLBACK_ANNOTATION, NEEDS_CONTROLLER_ANNOTATION, LAST_APPLIED] {
            annotations.remove(&format!("f:{annotation}"));
        }
        // An empty set would stand for all annotations.
        annotations.insert(".".to_owned(), json!({}));
    }
}

fn add_copy(metadata: &mut ObjectMeta, manifest: Value) {
    let annotations = metadata.annotations.get_or_insert_default();
    annotations.insert(LAST_APPLIED.to_owned(), manifest.to_string());
    let bytes: usize = annotations.iter().map(|(key, value)| key.len() + value.len()).sum();
    // The keys are all that a removal needs. A Secret's copy would outlast a rotation of its values.
    if bytes > MAX_ANNOTATIONS_BYTES || manifest["kind"] == "Secret" {
        annotations.insert(LAST_APPLIED.to_owned(), without_values(&manifest).to_string());
    }
}

fn without_values(value: &Value) -> Value {
    match value {
        Value::Object(members) => members.iter().map(|(key, member)| (key.clone(), without_values(member))).collect(),
        _ => Value::Null,
    }
}

/// `fields` is a field manager's set, in which `f:NAME` stands for a member and an empty set for a whole value.
fn owned_part(value: &Value, fields: &Value) -> Value {
    let Value::Object(members) = value else { return value.clone() };
    let Value::Object(owned) = fields else { return value.clone() };
    if owned.is_empty() {
        return value.clone();
    }
    let mut part = Map::new();
    for (key, member) in members {
        if let Some(inner) = owned.get(&format!("f:{key}")) {
            part.insert(key.clone(), owned_part(member, inner));
        }
    }
    part.into()
}

fn add_missing(target: &mut Value, source: Value) {
    match (target, source) {
        (Value::Object(members), Value::Object(additions)) => {
            for (key, addition) in additions {
                add_missing(members.entry(key).or_insert(Value::Null), addition);
            }
        }
        (absent @ Value::Null, source) => *absent = source,
        _ => {}
    }
}

/// Tells whether client-side kubectl owns some of the object. A server-side apply then writes twice, and removes fields
/// only the second time.
pub fn is_applied_client_side(metadata: &ObjectMeta) -> bool {
    metadata.managed_fields.iter().flatten().any(|entry| entry.manager.as_deref() == Some(KUBECTL_MANAGER))
}
