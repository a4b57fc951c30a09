//! Copies the fields that a shape knows out of a value, and reports the wrong types and unknown keys.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::{At, Field, Key, Kind, Problems, Shape};
use crate::finding::quoted_word;
use crate::limits::MAX_PROBLEMS;
use crate::spec::Version;

#[derive(Clone, Copy)]
pub enum Dialect {
    Kubernetes,
    /// Fields newer than the version are left out. Keys match in any case, as Go's JSON decoder matches them.
    Ignition(Version),
}

/// Nulls and values of the wrong type are left out. List items keep their positions.
/// Lists are cut short once the value is sure to be refused with more findings than are listed.
pub fn decode(shape: Shape, at: At, dialect: Dialect, problems: &mut Problems) -> Value {
    Decoder { dialect, problems, duplicates: 0 }.object(shape, at).into()
}

/// The candidate that the word is probably a misspelling of.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let lowered = word.get(..word.len().min(64))?.to_ascii_lowercase();
    let distance = |candidate: &str| strsim::osa_distance(&lowered, &candidate.to_ascii_lowercase());
    let ranked = candidates.into_iter().map(|candidate| (distance(candidate), candidate));
    ranked.filter(|(distance, candidate)| *distance <= (candidate.len() / 3).clamp(1, 3)).min().map(|(_, best)| best)
}

struct Decoder<'p> {
    dialect: Dialect,
    problems: &'p mut Problems,
    /// Validation makes an error of each, but only after they have all taken their memory.
    duplicates: usize,
}

impl Decoder<'_> {
    fn object(&mut self, shape: Shape, at: At) -> Map<String, Value> {
        let mut decoded = Map::new();
        let Some(members) = at.value.as_object() else {
            self.mismatch(at, "a mapping");
            return decoded;
        };
        for key in members.keys() {
            let at = at.get(key);
            let Some(field) = self.field_for(shape, key, at) else { continue };
            if let Some(value) = self.value(field.kind, at).filter(|_| at.is_given() || !field.omits_zero) {
                decoded.insert(field.name.to_owned(), value);
            }
        }
        decoded
    }

    fn field_for(&mut self, shape: Shape, key: &str, at: At) -> Option<&'static Field> {
        let field = shape.iter().find(|field| field.name.eq_ignore_ascii_case(key));
        match (field, self.dialect) {
            (Some(field), Dialect::Ignition(version)) if field.since > version => {
                let cause = format!("it needs spec {} and is ignored in this spec {version} config", field.since);
                self.problems.warn_if(at.is_set(), at, &cause);
                return None;
            }
            (Some(field), _) if field.name == key => {}
            (Some(field), Dialect::Ignition(_)) => {
                self.problems.warn(at, format!("it is read as {}; write it that way", field.name));
            }
            _ => {
                let cause = format!("the unknown key {} is ignored{}", quoted_word(key), suggestion(shape, key));
                self.problems.warn(at, cause).names_its_key = true;
                return None;
            }
        }
        field
    }

    fn value(&mut self, kind: Kind, at: At) -> Option<Value> {
        let expected = match (kind, at.value) {
            (_, Value::Null) | (Kind::Opaque, _) => return None,
            (Kind::Text, Value::String(_)) | (Kind::Flag, Value::Bool(_)) => return Some(at.value.clone()),
            (Kind::Integer, number) if number.is_i64() => return Some(number.clone()),
            (Kind::Object(shape), Value::Object(_)) => return Some(self.object(shape, at).into()),
            (Kind::Labels, Value::Object(labels)) => {
                return Some(labels.keys().map(|key| (key.clone(), self.text(at.get(key)))).collect());
            }
            (Kind::Texts(key), Value::Array(_)) => return Some(self.list(key, at, Self::text)),
            (Kind::Objects(shape, key), Value::Array(_)) => {
                return Some(self.list(key, at, |decoder, item| decoder.item(shape, key, item)));
            }
            (Kind::Text, _) => "a string",
            (Kind::Integer, _) => "a whole number",
            (Kind::Flag, _) => "true or false",
            (Kind::Object(_) | Kind::Labels, _) => "a mapping",
            (Kind::Texts(_) | Kind::Objects(..), _) => "a list",
        };
        self.mismatch(at, expected);
        None
    }

    fn list(&mut self, key: Key, at: At, decode_item: impl Fn(&mut Self, At) -> Value) -> Value {
        let (mut decoded, mut keys) = (Vec::new(), HashSet::new());
        for item in at.items() {
            if self.duplicates > MAX_PROBLEMS || self.problems.is_settled() {
                break;
            }
            let item = decoded.push_mut(decode_item(self, item));
            self.duplicates += usize::from(key != Key::None && !keys.insert(key.of(item).into_owned()));
        }
        decoded.into()
    }

    fn text(&mut self, at: At) -> Value {
        self.value(Kind::Text, at).unwrap_or_else(|| "".into())
    }

    fn item(&mut self, shape: Shape, key: Key, at: At) -> Value {
        let mut item = self.object(shape, at);
        if let Key::Field(name) = key {
            item.entry(name).or_insert_with(|| "".into());
        }
        item.into()
    }

    fn mismatch(&mut self, at: At, expected: &str) {
        let found = match at.value {
            Value::Null => return,
            Value::Bool(_) => "a boolean",
            Value::Number(number) if number.is_f64() => "a number with a point or an exponent",
            Value::Number(number) if number.is_i64() => "a number",
            Value::Number(_) => "a number this large",
            Value::String(_) => "a string",
            Value::Array(_) => "a list",
            Value::Object(_) => "a mapping",
        };
        let remedy = match (expected, at.value) {
            ("a string", Value::Bool(_) | Value::Number(_)) => "; put it in quotes",
            ("a whole number" | "true or false", Value::String(_)) => "; write it without quotes",
            ("a list", _) => "; start each item with \"- \"",
            _ => "",
        };
        self.problems.error(at, format!("it must be {expected}, not {found}{remedy}"));
    }
}

fn suggestion(shape: Shape, key: &str) -> String {
    let holds_it = |field: &&Field| match field.kind {
        Kind::Object(inner) | Kind::Objects(inner, _) => inner.iter().any(|inner| inner.name == key),
        _ => false,
    };
    match (closest(key, shape.iter().map(|field| field.name)), shape.iter().find(holds_it)) {
        (Some(name), _) => format!("; did you mean {name}?"),
        (None, Some(parent)) => format!("; does it belong under {}?", parent.name),
        (None, None) if key == "filesystem" => "; only spec 2 has it".to_owned(),
        (None, None) if matches!(key, "inline" | "local") => {
            "; only Butane has it, and Ignition needs a source".to_owned()
        }
        (None, None) => String::new(),
    }
}
