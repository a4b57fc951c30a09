//! The fields that `translate` printed of an object, without their values.
//!
//! An apply removes only the fields that it believes to be its own, and says nothing of the others. An outline shows
//! such a leftover, while an edit of a value, and the labels that GitOps tools add, leave it as it is.

use serde_json::{Map, Value, json};

use crate::names::{API_GROUP, CONTROLLER_CONFIG, FIELDS_ANNOTATION, MACHINE_CONFIG, OWN_PREFIX, POOL, SET_LABEL};
use crate::schema::{remove, text_of};

/// The object's mappings, with the number of values in place of each list or scalar. It has only what decides a render,
/// and nothing that a server or an API server writes.
pub(super) fn outline_of(object: &Value) -> Value {
    let mut outline = json!({"spec": counted(&object["spec"])});
    match text_of(&object["kind"]) {
        POOL => outline["spec"] = json!({"machineConfigSelector": counted(&object["spec"]["machineConfigSelector"])}),
        CONTROLLER_CONFIG => {
            // OpenShift's CRD fills in defaults here.
            remove(&mut outline["spec"], "infra");
            remove(&mut outline["spec"], "dns");
        }
        MACHINE_CONFIG => {
            for part in ["labels", "annotations"] {
                outline["metadata"][part] = meaningful_keys(&object["metadata"][part]);
            }
        }
        _ => {}
    }
    outline
}

/// The path of a field that the object has, or has more values in, than its annotation says.
pub(in crate::manifest) fn extra_field(object: &Value) -> Option<String> {
    let annotation = object["metadata"]["annotations"][FIELDS_ANNOTATION].as_str()?;
    // An outline that cannot be read vouches for no field.
    let printed = serde_json::from_str(annotation).unwrap_or(Value::Null);
    let mut path = first_extra(&outline_of(object), &printed)?;
    path.reverse();
    Some(path.join("."))
}

fn counted(value: &Value) -> Value {
    match value {
        Value::Object(members) => members.iter().map(|(key, member)| (key.clone(), counted(member))).collect(),
        other => count_values(other).into(),
    }
}

fn count_values(value: &Value) -> u64 {
    match value {
        Value::Null => 0,
        Value::Array(items) => items.iter().map(count_values).sum(),
        Value::Object(members) => members.values().map(count_values).sum(),
        _ => 1,
    }
}

fn meaningful_keys(labels: &Value) -> Value {
    let mut keys = Map::new();
    for key in labels.as_object().into_iter().flat_map(Map::keys) {
        let has_meaning = key.starts_with(OWN_PREFIX) || key.starts_with(API_GROUP);
        if has_meaning && key != SET_LABEL && key != FIELDS_ANNOTATION {
            keys.insert(key.clone(), 1.into());
        }
    }
    keys.into()
}

/// The steps to it, from the last to the first.
fn first_extra(present: &Value, printed: &Value) -> Option<Vec<String>> {
    let Value::Object(members) = present else {
        let has_more = present.as_u64() > Some(printed.as_u64().unwrap_or(0));
        return has_more.then(Vec::new);
    };
    for (key, member) in members {
        if let Some(mut path) = first_extra(member, &printed[key]) {
            path.push(key.clone());
            return Some(path);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_added_to_an_object_is_extra() {
        let config = json!({"storage": {"files": [{"path": "/a"}]}, "ignition": {"version": "3.4.0"}});
        let mut printed = json!({"kind": MACHINE_CONFIG, "metadata": {"name": "a"}, "spec": {"config": config}});
        printed["metadata"]["annotations"][FIELDS_ANNOTATION] = outline_of(&printed).to_string().into();

        let files = Some("spec.config.storage.files");
        let role = "metadata.labels.machineconfiguration.openshift.io/role";
        for (parent, key, value, expected) in [
            ("/spec/config", "passwd", json!({"users": [{"name": "old"}]}), Some("spec.config.passwd.users")),
            ("/spec/config/storage", "files", json!([{"path": "/a"}, {"path": "/b"}]), files),
            ("/spec/config/storage", "files", json!([{"path": "/a", "mode": 511}]), files),
            ("/spec", "fips", json!(false), Some("spec.fips")),
            ("/metadata", "labels", json!({"machineconfiguration.openshift.io/role": "master"}), Some(role)),
            ("/spec/config/storage", "files", json!([{"path": "/edited"}]), None),
            ("/spec/config", "storage", json!({}), None),
            ("/spec/config", "passwd", json!({"users": null}), None),
            ("/metadata", "labels", json!({"kustomize.toolkit.fluxcd.io/name": "fleet", SET_LABEL: "0-1"}), None),
            ("", "status", json!({"state": "up"}), None),
        ] {
            let mut present = printed.clone();
            present.pointer_mut(parent).unwrap()[key] = value;
            assert_eq!(extra_field(&present).as_deref(), expected, "{present}");
        }
    }
}
