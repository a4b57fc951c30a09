//! Merges as Ignition does, but any number of configs in one pass, so that the cost is the size of the input.

use std::borrow::Cow;
use std::collections::HashMap;

use serde_json::{Map, Value};

use super::model;
use crate::schema::{Kind, Shape, items, items_mut, member};

/// Later configs win, field by field. Empty lists and mappings are left out.
pub fn merge(configs: &[&Value]) -> Value {
    merge_objects(model::CONFIG, configs).into()
}

/// Each version of one list item, oldest first. It is empty once the item has been removed.
type Versions<'a> = Vec<&'a Value>;

fn merge_objects(shape: Shape, layers: &[&Value]) -> Map<String, Value> {
    let mut merged = Map::new();
    let lists = line_up_items(shape, layers);
    for (position, field) in shape.iter().enumerate() {
        let stated = layers.iter().filter_map(|layer| member(layer, field.name));
        let Some(last) = stated.clone().next_back() else { continue };
        let kept = lists.get(position).into_iter().flatten().filter(|versions| !versions.is_empty());
        let value = match field.kind {
            Kind::Object(inner) => merge_objects(inner, &stated.collect::<Vec<_>>()).into(),
            Kind::Objects(inner, _) => kept.map(|versions| merge_objects(inner, versions)).collect(),
            Kind::Texts(_) => kept.map(|versions| versions[0].clone()).collect(),
            _ => last.clone(),
        };
        if !is_empty(&value) {
            merged.insert(field.name.to_owned(), value);
        }
    }
    merged
}

/// Returns, for each field, its items in their merged order. The result is empty if no field has any items.
fn line_up_items<'a>(shape: Shape, layers: &[&'a Value]) -> Vec<Vec<Versions<'a>>> {
    let mut lists: Vec<Vec<Versions>> = Vec::new();
    // This maps a namespace and a key to the list that holds the item, and to its slot in that list.
    let mut holders: HashMap<(&str, Cow<str>), (usize, usize)> = HashMap::new();
    for layer in layers {
        for (list, field) in shape.iter().enumerate() {
            if !matches!(field.kind, Kind::Objects(..) | Kind::Texts(_)) {
                continue;
            }
            let Some(stated) = member(layer, field.name) else { continue };
            for item in items(stated) {
                lists.resize(shape.len(), Vec::new());
                let Some(key) = field.key().map(|key| (field.namespace, key.of(item))) else {
                    lists[list].push(vec![item]);
                    continue;
                };
                let removes = field.name == "httpHeaders" && item["value"].is_null();
                match holders.get(&key).copied() {
                    Some((_, slot)) if removes => {
                        lists[list][slot].clear();
                        holders.remove(&key);
                    }
                    Some((held_in, slot)) if held_in == list => lists[list][slot].push(item),
                    elsewhere => {
                        if let Some((held_in, slot)) = elsewhere {
                            lists[held_in][slot].clear();
                        }
                        holders.insert(key, (list, lists[list].len()));
                        lists[list].push(vec![item]);
                    }
                }
            }
        }
    }
    lists
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty)
}

/// Gives each file's contents an explicit `compression`, so that none inherits one when a host merges the overlay.
pub fn state_compression(overlay: &mut Value) {
    for file in items_mut(overlay, "/storage/files") {
        if let Some(Value::Object(contents)) = file.get_mut("contents")
            && contents.contains_key("source")
        {
            contents.entry("compression").or_insert_with(|| "".into());
        }
    }
}
