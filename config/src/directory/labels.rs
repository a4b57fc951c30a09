//! Fits objects to Kubernetes' rules for metadata, which a directory does not have.

use serde_json::{Map, Value};

use crate::finding::{Finding, quoted_word, shortened};
use crate::limits::MAX_ANNOTATIONS_BYTES;
use crate::names::{
    HOST_LABEL, LABEL_RULE, MACHINE_CONFIG, NAME_RULE, POOL, ROWS_ANNOTATION, as_label_value, is_label_value,
    is_valid_name,
};
use crate::rule::Rule;
use crate::schema::{items_mut, text_of};

/// The name of a pool or a host may be longer than a label. Selectors are shortened alike, so they select as before.
pub(super) fn shorten_labels(object: &mut Value) {
    let host = text_of(&object["metadata"]["labels"][HOST_LABEL]).to_owned();
    if object["kind"] == MACHINE_CONFIG && as_label_value(&host) != host {
        object["metadata"]["annotations"][HOST_LABEL] = host.into();
    }
    shorten_values(object.pointer_mut("/metadata/labels"));
    if object["kind"] == POOL {
        shorten_values(object.pointer_mut("/spec/machineConfigSelector/matchLabels"));
        for expression in items_mut(object, "/spec/machineConfigSelector/matchExpressions") {
            for value in items_mut(expression, "/values") {
                shorten(value);
            }
        }
    }
}

fn shorten_values(labels: Option<&mut Value>) {
    if let Some(Value::Object(labels)) = labels {
        for value in labels.values_mut() {
            shorten(value);
        }
    }
}

fn shorten(value: &mut Value) {
    if let Value::String(text) = value {
        *text = as_label_value(text).into_owned();
    }
}

pub(super) fn refusal_of(object: &Value) -> Option<Finding> {
    let metadata = &object["metadata"];
    let cause = mistake_in(metadata)?;
    let place = format!("{} {}", text_of(&object["kind"]), shortened(text_of(&metadata["name"])));
    Some(Finding::error(&place, format!("Kubernetes would refuse it: {cause}")).with_id(Rule::InvalidName))
}

fn mistake_in(metadata: &Value) -> Option<String> {
    if !is_valid_name(text_of(&metadata["name"])) {
        return Some(NAME_RULE.to_owned());
    }
    for (key, value) in members(&metadata["labels"]) {
        let is_valid_value = text_of(value).is_empty() || is_label_value(text_of(value));
        if !is_key(key) || !is_valid_value {
            return Some(format!("the label {} is not valid: {LABEL_RULE}", quoted_word(key)));
        }
    }
    let mut annotation_bytes = 0;
    for (key, value) in members(&metadata["annotations"]) {
        if !is_key(&key.to_ascii_lowercase()) {
            return Some(format!("the name of the annotation {} is not valid: {LABEL_RULE}", quoted_word(key)));
        }
        annotation_bytes += key.len() + text_of(value).len();
    }
    if annotation_bytes <= MAX_ANNOTATIONS_BYTES {
        return None;
    }
    let mut cause = format!("its annotations pass the limit of {} KiB", MAX_ANNOTATIONS_BYTES >> 10);
    if metadata["annotations"][ROWS_ANNOTATION].is_string() {
        cause.push_str(", as they list its Hosts; divide those among several pools");
    }
    Some(cause)
}

fn members(mapping: &Value) -> impl Iterator<Item = (&String, &Value)> {
    mapping.as_object().into_iter().flat_map(Map::iter)
}

fn is_key(key: &str) -> bool {
    match key.split_once('/') {
        Some((prefix, name)) => is_valid_name(prefix) && is_label_value(name),
        None => is_label_value(key),
    }
}
