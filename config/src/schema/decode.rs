//! Copies the fields that a shape knows out of a value, and reports the wrong types and unknown keys.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::{At, Field, Key, Kind, Problems, Shape, snake_case};
use crate::butane_spec::ButaneSpec;
use crate::finding::quoted_word;
use crate::limits::MAX_PROBLEMS;
use crate::rule::Rule;
use crate::spec::Version;

#[derive(Clone, Copy)]
pub enum Dialect {
    Kubernetes,
    /// Fields newer than the version are left out. Keys match in any case, as Go's JSON decoder matches them.
    Ignition(Version),
    /// Keys are in snake case, and are decoded to Ignition's names.
    Butane(ButaneSpec),
}

impl Dialect {
    /// Returns the key under which the field is written, if this dialect has the field.
    fn key_of(self, field: &Field) -> Option<String> {
        match self {
            Self::Butane(spec) if field.is_in(spec) => Some(snake_case(field.name).collect()),
            Self::Kubernetes | Self::Ignition(_) if !field.is_sugar => Some(field.name.to_owned()),
            _ => None,
        }
    }
}

/// Copies the fields that the shape and the dialect know, and reports the others.
///
/// Nulls and values of the wrong type are left out. List items keep their positions.
/// Lists are cut short once the value is sure to be refused with more findings than are listed.
pub fn decode(shape: Shape, at: At, dialect: Dialect, problems: &mut Problems) -> Value {
    Decoder { dialect, problems, duplicates: 0, is_quiet: false }.object(shape, at).into()
}

/// Decodes a value that is known to be sound. The fields that the dialect lacks are left out without a report.
pub fn known_fields(shape: Shape, at: At, dialect: Dialect) -> Value {
    Decoder { dialect, problems: &mut Problems::default(), duplicates: 0, is_quiet: true }.object(shape, at).into()
}

/// Returns the candidate that the word is probably a misspelling of.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let lowered = word.get(..word.len().min(64))?.to_ascii_lowercase();
    let (_, best) = candidates
        .into_iter()
        .map(|candidate| (strsim::osa_distance(&lowered, &candidate.to_ascii_lowercase()), candidate))
        .filter(|(distance, candidate)| *distance <= (candidate.len() / 3).clamp(1, 3))
        .min()?;
    Some(best)
}

struct Decoder<'p> {
    dialect: Dialect,
    problems: &'p mut Problems,
    /// The number of list items whose key repeats. Validation makes an error of each, but
    /// only after they have all taken their memory.
    duplicates: usize,
    /// Whether to spare the search for what an unknown key may have meant.
    is_quiet: bool,
}

impl Decoder<'_> {
    fn object(&mut self, shape: Shape, at: At) -> Map<String, Value> {
        let mut decoded = Map::new();
        if !at.value.is_object() {
            self.mismatch(at, "a mapping");
        }
        for (key, at) in at.members() {
            let Some(field) = self.field_for(shape, key, at) else { continue };
            let Some(value) = self.value(field.kind, at) else { continue };
            if at.is_given() || !field.omits_zero {
                decoded.insert(field.name.to_owned(), value);
            }
        }
        decoded
    }

    /// Returns the field that a key stands for, or reports why the key is ignored.
    fn field_for(&mut self, shape: Shape, key: &str, at: At) -> Option<&'static Field> {
        let field = shape.iter().find(|field| match self.dialect {
            Dialect::Butane(_) => field.is_butane_key(key),
            _ => !field.is_sugar && field.name.eq_ignore_ascii_case(key),
        });
        let too_new = match (field, self.dialect) {
            (Some(field), Dialect::Butane(spec)) if field.is_in(spec) => return Some(field),
            (Some(field), Dialect::Butane(spec))
                if let Some(first) = spec.variant.specs().find(|version| field.is_in(*version)) =>
            {
                format!("it needs version {} and is ignored in this {spec} config", first.version)
            }
            (Some(field), Dialect::Ignition(version)) if field.since > version => {
                format!("it needs spec {} and is ignored in this spec {version} config", field.since)
            }
            (Some(field), Dialect::Ignition(_) | Dialect::Kubernetes) if field.name == key => return Some(field),
            (Some(field), Dialect::Ignition(_)) => {
                self.problems.warn(Rule::KeyCase, at, format!("it is read as {}; write it that way", field.name));
                return Some(field);
            }
            _ => {
                self.unknown_key(shape, key, at);
                return None;
            }
        };
        self.problems.warn_if(at.is_set(), Rule::NewerField, at, &too_new);
        None
    }

    fn unknown_key(&mut self, shape: Shape, key: &str, at: At) {
        if self.is_quiet {
            return;
        }
        let mut cause = format!("the unknown key {} is ignored", quoted_word(key));
        if let Some(hint) = suggestion(shape, key, self.dialect) {
            cause += &format!("; {hint}");
        }
        self.problems.warn(Rule::UnknownKey, at, cause).names_its_key = true;
    }

    fn value(&mut self, kind: Kind, at: At) -> Option<Value> {
        let expected = match (kind, at.value) {
            (_, Value::Null) | (Kind::Opaque, _) => return None,
            (Kind::Text, Value::String(_)) | (Kind::Flag, Value::Bool(_)) => return Some(at.value.clone()),
            (Kind::Integer, number) if number.is_i64() => return Some(number.clone()),
            (Kind::Object(shape), Value::Object(_)) => return Some(self.object(shape, at).into()),
            (Kind::Labels, Value::Object(_)) => {
                return Some(at.members().map(|(key, label)| (key, self.text(label))).collect());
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
        let counts_duplicates = !self.is_quiet && key != Key::None;
        let mut decoded = Vec::new();
        let mut seen_keys = HashSet::new();
        for item in at.items() {
            if self.duplicates > MAX_PROBLEMS || self.problems.is_settled() {
                break;
            }
            let item = decode_item(self, item);
            if counts_duplicates && !seen_keys.insert(key.of(&item).into_owned()) {
                self.duplicates += 1;
            }
            decoded.push(item);
        }
        decoded.into()
    }

    /// Decodes a list item or a label. What is not text becomes empty text, so that it keeps its position or its key.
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
        self.problems.refuse(Rule::WrongType, at, format!("it must be {expected}, not {found}{remedy}"));
    }
}

/// Guesses what the writer of an unknown key meant.
fn suggestion(shape: Shape, key: &str, dialect: Dialect) -> Option<String> {
    if let Some(namesake) = shape.iter().find(|field| field.is_butane_key(key)) {
        if let Dialect::Butane(spec) = dialect {
            return Some(format!("the variant {} does not have it", spec.variant));
        }
        if namesake.is_sugar {
            return Some("only Butane has it".to_owned());
        }
    }

    let keys_of = |shape: Shape| shape.iter().filter_map(move |field| dialect.key_of(field));
    let known_keys: Vec<String> = keys_of(shape).collect();
    if let Some(name) = closest(key, known_keys.iter().map(String::as_str)) {
        return Some(format!("did you mean {name}?"));
    }

    let holds_key = |field: &&Field| match field.kind {
        Kind::Object(inner) | Kind::Objects(inner, _) => keys_of(inner).any(|inner_key| inner_key == key),
        _ => false,
    };
    if let Some(parent) = shape.iter().filter(holds_key).find_map(|field| dialect.key_of(field)) {
        return Some(format!("does it belong under {parent}?"));
    }
    if key == "filesystem" {
        return Some("only spec 2 has it".to_owned());
    }
    None
}
