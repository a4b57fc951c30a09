//! Walks a value while remembering the way, so that a problem can name its entry and field.

use std::fmt;

use serde_json::Value;

use super::{ENTRY_KINDS, entry_id, item_name, items, member, text_of};
use crate::finding::shortened;

/// Marks an unused slot of [`At::lists`].
const NO_LIST: u8 = u8::MAX;

/// A value and the way to it. What is absent is null, so lookups chain.
///
/// Every lookup copies this, and a copy of up to 128 bytes needs no call. The arrays fit the longest way in any shape.
#[derive(Clone, Copy)]
pub struct At<'a> {
    pub value: &'a Value,
    root: &'a Value,
    fields: [&'a str; 6],
    field_count: u8,
    /// The position taken in each list on the way.
    positions: [u32; 3],
    /// For each of those lists, the number of fields that lead to it.
    lists: [u8; 3],
}

impl<'a> At<'a> {
    pub fn root(root: &'a Value) -> Self {
        Self { value: root, root, fields: Default::default(), field_count: 0, positions: [0; 3], lists: [NO_LIST; 3] }
    }

    pub fn get(self, field: &'a str) -> Self {
        self.with_field(field, member(self.value, field).unwrap_or(&Value::Null))
    }

    /// Each member of a mapping, with its key.
    pub fn members(self) -> impl Iterator<Item = (&'a str, Self)> {
        let members = self.value.as_object().into_iter().flatten();
        members.map(move |(key, value)| (key.as_str(), self.with_field(key, value)))
    }

    pub fn items(self) -> impl Iterator<Item = Self> + Clone {
        items(self.value).iter().enumerate().map(move |(position, item)| self.with_item(position, item))
    }

    fn with_field(mut self, field: &'a str, value: &'a Value) -> Self {
        if let Some(slot) = self.fields.get_mut(usize::from(self.field_count)) {
            *slot = field;
            self.field_count += 1;
        }
        Self { value, ..self }
    }

    fn with_item(mut self, position: usize, value: &'a Value) -> Self {
        if let Some(slot) = self.lists.iter().position(|list| *list == NO_LIST) {
            self.lists[slot] = self.field_count;
            self.positions[slot] = position as u32;
        }
        Self { value, ..self }
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    /// Whether the value is something other than absent, `false`, `0`, `""` or an empty list.
    pub fn is_given(&self) -> bool {
        match self.value {
            Value::Null => false,
            Value::Bool(flag) => *flag,
            Value::Number(number) => number.as_i64() != Some(0),
            Value::String(text) => !text.is_empty(),
            Value::Array(items) => !items.is_empty(),
            Value::Object(_) => true,
        }
    }

    pub fn text(&self) -> &'a str {
        text_of(self.value)
    }

    pub fn place(&self) -> Place {
        let mut value = self.root;
        let mut list = "";
        let mut steps = Vec::new();
        for count in 0..=self.field_count {
            if let Some(name) = self.fields[..count.into()].last() {
                value = &value[name];
                list = name;
                steps.push(Step::Field(list.to_owned()));
            }
            for (_, position) in self.lists.iter().zip(self.positions).filter(|(after, _)| **after == count) {
                value = &value[position as usize];
                steps.push(Step::Item(position as usize, item_name(list, value).map(str::to_owned)));
            }
        }
        Place(steps)
    }
}

#[derive(Clone, Debug)]
pub enum Step {
    Field(String),
    /// A position in a list, and the item's name if it has one.
    Item(usize, Option<String>),
}

/// Displays as `file /etc/motd: contents.source`, or as `ignition.version` outside any entry.
#[derive(Clone, Debug, Default)]
pub struct Place(pub Vec<Step>);

impl Place {
    pub fn of_fields(fields: &[&str]) -> Self {
        Self(fields.iter().map(|field| Step::Field((*field).to_owned())).collect())
    }

    pub fn starts_with(&self, fields: &[&str]) -> bool {
        let mut steps = self.0.iter();
        fields.iter().all(|field| matches!(steps.next(), Some(Step::Field(name)) if name == field))
    }

    /// The value at this place, which must be in the value that the place came from.
    pub fn find_mut<'v>(&self, root: &'v mut Value) -> Option<&'v mut Value> {
        self.0.iter().try_fold(root, |value, step| match step {
            Step::Field(name) => value.get_mut(name),
            Step::Item(index, _) => value.get_mut(index),
        })
    }

    /// The same place in one of the configs that `merged` was made from, if that config has all of it.
    pub fn in_layer(&self, mut merged: &Value, mut layer: &Value) -> Option<Self> {
        let mut steps = Vec::new();
        let mut list = "";
        for step in &self.0 {
            match step {
                Step::Field(name) => {
                    merged = &merged[name];
                    layer = layer.get(name)?;
                    list = name;
                    steps.push(step.clone());
                }
                Step::Item(index, name) => {
                    merged = &merged[index];
                    let is_same = |item: &Value| match name.as_deref() {
                        Some(name) => item_name(list, item) == Some(name),
                        None => item == merged,
                    };
                    let position = items(layer).iter().position(is_same)?;
                    layer = &layer[position];
                    steps.push(Step::Item(position, name.clone()));
                }
            }
        }
        Some(Self(steps))
    }

    /// Returns the noun and the name of the entry that this place lies in, and the steps within that entry.
    fn entry(&self) -> Option<(&'static str, &str, &[Step])> {
        let [Step::Field(section), Step::Field(list), Step::Item(_, Some(name)), rest @ ..] = &self.0[..] else {
            return None;
        };
        let kind = ENTRY_KINDS.iter().find(|kind| kind.section == section && kind.list == list)?;
        Some((kind.noun, name, rest))
    }

    pub fn entry_id(&self) -> Option<String> {
        self.entry().map(|(noun, name, _)| entry_id(noun, name))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut steps = &self.0[..];
        let mut separator = "";
        if let Some((noun, name, rest)) = self.entry() {
            write!(out, "{noun} {}", shortened(name))?;
            steps = rest;
            separator = ": ";
        }
        for step in steps {
            match step {
                Step::Field(name) => write!(out, "{separator}{}", shortened(name))?,
                Step::Item(_, Some(name)) => write!(out, "[{}]", shortened(name))?,
                Step::Item(index, None) => write!(out, "[{index}]")?,
            }
            separator = ".";
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_longest_ways_fit() {
        fn last(list: At) -> At {
            list.items().last().unwrap()
        }
        let source = json!([{}, {"httpHeaders": [{}, {}, {}]}]);
        let config = json!({
            "ignition": {"security": {"tls": {"certificateAuthorities": source}}},
            "storage": {"files": [{"path": "/a", "append": source}]},
        });
        let root = At::root(&config);
        let header = |list| last(last(list).get("httpHeaders")).get("name").place();
        assert_eq!(
            header(root.get("ignition").get("security").get("tls").get("certificateAuthorities")).to_string(),
            "ignition.security.tls.certificateAuthorities[1].httpHeaders[2].name"
        );
        let appended = last(root.get("storage").get("files")).get("append");
        assert_eq!(header(appended).to_string(), "file /a: append[1].httpHeaders[2].name");
    }
}
