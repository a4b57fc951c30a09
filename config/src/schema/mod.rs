//! Describes a format as tables of fields. Decoding, merging and downgrading all work from those tables.

mod decode;
mod entry;
mod entry_kind;
mod place;
mod problem;

use std::borrow::Cow;

use serde_json::Value;

pub use decode::{Dialect, closest, decode, known_fields};
pub use entry::{Entry, entries, for_each_entry};
pub use entry_kind::{ENTRY_KINDS, entry_id, item_name};
pub use place::{At, Place, Step};
pub use problem::{Problem, Problems};

use crate::butane_spec::ButaneSpec;
use crate::spec::Version;

pub type Shape = &'static [Field];

#[derive(Clone, Copy)]
pub struct Field {
    pub name: &'static str,
    pub kind: Kind,
    /// The first spec that can express it.
    pub since: Version,
    /// The value that means the same as leaving it out, so that an older spec loses nothing by it.
    pub default: Option<bool>,
    /// Whether `false`, `0` and `""` are read as absent.
    pub omits_zero: bool,
    /// Sibling lists with the same namespace cannot both hold a key.
    pub namespace: &'static str,
    /// Whether only Butane has it, and expands it into other fields.
    pub is_sugar: bool,
    /// Which Butane specs have it, among those whose Ignition spec is new enough.
    in_butane: fn(ButaneSpec) -> bool,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    Integer,
    Flag,
    /// A mapping of any keys to text.
    Labels,
    /// The value is left for another reader.
    Opaque,
    Object(Shape),
    Texts(Key),
    Objects(Shape, Key),
}

/// What makes two items of a list the same item.
#[derive(Clone, Copy, PartialEq)]
pub enum Key {
    /// Items may repeat, and a merge concatenates them.
    None,
    Itself,
    /// A field that is always written, even when empty.
    Field(&'static str),
    Source,
    NumberOrLabel,
}

impl Key {
    pub fn of(self, item: &Value) -> Cow<'_, str> {
        match self {
            Self::None | Self::Itself => text_of(item).into(),
            Self::Field(name) => text_of(&item[name]).into(),
            Self::Source => text_of(&item["source"]).into(),
            Self::NumberOrLabel => match item["number"].as_i64() {
                Some(number) => format!("number {number}").into(),
                None => format!("label {}", item["label"]).into(),
            },
        }
    }
}

pub const fn field(name: &'static str, kind: Kind) -> Field {
    Field {
        name,
        kind,
        since: Version(0, 0),
        default: None,
        omits_zero: false,
        namespace: name,
        is_sugar: false,
        in_butane: |_| true,
    }
}

pub const fn text(name: &'static str) -> Field {
    field(name, Kind::Text)
}

pub const fn integer(name: &'static str) -> Field {
    field(name, Kind::Integer)
}

pub const fn flag(name: &'static str) -> Field {
    field(name, Kind::Flag)
}

pub const fn object(name: &'static str, shape: Shape) -> Field {
    field(name, Kind::Object(shape))
}

/// A list of text in which items may repeat.
pub const fn texts(name: &'static str) -> Field {
    field(name, Kind::Texts(Key::None))
}

/// A list of text that holds each item once.
pub const fn set(name: &'static str) -> Field {
    field(name, Kind::Texts(Key::Itself))
}

pub const fn objects(name: &'static str, shape: Shape, key: Key) -> Field {
    field(name, Kind::Objects(shape, key))
}

impl Field {
    pub const fn since(self, major: u64, minor: u64) -> Self {
        Self { since: Version(major, minor), ..self }
    }

    pub const fn defaults_to(self, default: bool) -> Self {
        Self { default: Some(default), ..self }
    }

    pub const fn omit_zero(self) -> Self {
        Self { omits_zero: true, ..self }
    }

    pub const fn within(self, namespace: &'static str) -> Self {
        Self { namespace, ..self }
    }

    pub const fn sugar(self) -> Self {
        Self { is_sugar: true, ..self }
    }

    pub const fn in_butane_if(self, in_butane: fn(ButaneSpec) -> bool) -> Self {
        Self { in_butane, ..self }
    }

    pub fn is_in(&self, spec: ButaneSpec) -> bool {
        self.since <= spec.ignition().version() && (self.in_butane)(spec)
    }

    /// Whether Butane spells it as this key.
    pub fn is_butane_key(&self, key: &str) -> bool {
        self.name.as_bytes().first() == key.as_bytes().first() && snake_case(self.name).eq(key.chars())
    }

    /// The key of a list whose items cannot repeat.
    pub fn key(&self) -> Option<Key> {
        match self.kind {
            Kind::Texts(key) | Kind::Objects(_, key) if key != Key::None => Some(key),
            _ => None,
        }
    }
}

/// Butane's spelling of a field's name, such as `size_mib` for `sizeMiB`.
pub fn snake_case(name: &str) -> impl Iterator<Item = char> {
    let (words, unit) = match name.strip_suffix("MiB") {
        Some(words) => (words, "_mib"),
        None => (name, ""),
    };
    let letters = words.chars().flat_map(|letter| {
        let underscore = if letter.is_ascii_uppercase() { Some('_') } else { None };
        [underscore, Some(letter.to_ascii_lowercase())]
    });
    letters.flatten().chain(unit.chars())
}

/// Does what [`Value::get`] does, but faster: most mappings are small, and most keys differ in length, which a tree's
/// search does not use.
pub fn member<'a>(mapping: &'a Value, key: &str) -> Option<&'a Value> {
    let members = mapping.as_object()?;
    if members.len() > 4 {
        return members.get(key);
    }
    members.iter().find(|(name, _)| *name == key).map(|(_, value)| value)
}

/// The items of a list, or none if it is anything else.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn items_mut<'a>(root: &'a mut Value, pointer: &str) -> &'a mut [Value] {
    root.pointer_mut(pointer).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

/// The text of a string, or nothing if it is anything else.
pub fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Takes a member out of a mapping. Returns null if there was no such member.
pub fn remove(mapping: &mut Value, key: &str) -> Value {
    mapping.as_object_mut().and_then(|members| members.remove(key)).unwrap_or_default()
}
