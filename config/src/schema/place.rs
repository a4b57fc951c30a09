//! Walks a value while remembering the way, so that a problem can name its entry and field.

use std::fmt;

use serde_json::Value;

use super::{ENTRY_KINDS, entry_id, item_name, items, member, text_of};
use crate::finding::{Severity, shortened};
use crate::limits::MAX_PROBLEMS;
use crate::rule::Rule;

const NO_LIST: u8 = u8::MAX;

/// A value and the way to it. What is absent is null, so lookups chain.
///
/// Every lookup copies it, which up to 128 bytes needs no call. No shape has a longer way than fits.
#[derive(Clone, Copy)]
pub struct At<'a> {
    pub value: &'a Value,
    root: &'a Value,
    fields: [&'a str; 6],
    field_count: u8,
    /// Each position in a list, after how many fields.
    positions: [u32; 3],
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
        if let Some((list, slot)) = self.lists.iter_mut().zip(&mut self.positions).find(|(list, _)| **list == NO_LIST) {
            (*list, *slot) = (self.field_count, position as u32);
        }
        Self { value, ..self }
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    /// Whether it is something other than absent, `false`, `0`, `""` or an empty list.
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
        let (mut value, mut list, mut steps) = (self.root, "", Vec::new());
        for count in 0..=self.field_count {
            if let Some(name) = self.fields[..count.into()].last() {
                (value, list) = (&value[name], name);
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
        let is_at =
            |(index, field): (usize, &&str)| matches!(self.0.get(index), Some(Step::Field(own)) if own == field);
        fields.iter().enumerate().all(is_at)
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
        let (mut steps, mut list) = (Vec::new(), "");
        for step in &self.0 {
            match step {
                Step::Field(name) => {
                    (merged, layer, list) = (&merged[name], layer.get(name)?, name);
                    steps.push(step.clone());
                }
                Step::Item(index, name) => {
                    merged = &merged[index];
                    let is_same = |item: &Value| {
                        name.as_deref().map_or(item == merged, |name| item_name(list, item) == Some(name))
                    };
                    let position = items(layer).iter().position(is_same)?;
                    layer = &layer[position];
                    steps.push(Step::Item(position, name.clone()));
                }
            }
        }
        Some(Self(steps))
    }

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
        let (mut steps, mut separator) = (&self.0[..], "");
        if let Some((noun, name, rest)) = self.entry() {
            write!(out, "{noun} {}", shortened(name))?;
            (steps, separator) = (rest, ": ");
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

/// A finding that does not know its file yet.
#[derive(Clone, Debug)]
pub struct Problem {
    pub severity: Severity,
    pub rule: Rule,
    pub place: Place,
    pub cause: String,
    /// The id of the entry that it collides with.
    pub other: Option<String>,
    /// Whether the cause is about the last step of the place, which is then not worth showing.
    pub names_its_key: bool,
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let shown = self.place.0.len().saturating_sub(usize::from(self.names_its_key));
        if shown > 0 {
            write!(out, "{}: ", Place(self.place.0[..shown].to_vec()))?;
        }
        out.write_str(&self.cause)
    }
}

#[derive(Default)]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    pub fn add(&mut self, severity: Severity, rule: Rule, place: Place, cause: impl Into<String>) -> &mut Problem {
        let mut problem = Problem { severity, rule, place, cause: cause.into(), other: None, names_its_key: false };
        if self.0.len() >= MAX_PROBLEMS {
            // One last slot stands for all the rest, and is an error if any of them is.
            problem.severity = self.0.drain(MAX_PROBLEMS..).map(|overflow| overflow.severity).fold(severity, Ord::min);
            problem.place = Place::default();
            problem.cause = format!("there are more findings than the limit of {MAX_PROBLEMS} a config");
        }
        self.0.push_mut(problem)
    }

    pub fn push(&mut self, problem: Problem) {
        let added = self.add(problem.severity, problem.rule, problem.place, problem.cause);
        (added.other, added.names_its_key) = (problem.other, problem.names_its_key);
    }

    pub fn error(&mut self, at: At, cause: impl Into<String>) -> &mut Problem {
        self.refuse(Rule::Invalid, at, cause)
    }

    /// An error with an id of its own.
    pub fn refuse(&mut self, rule: Rule, at: At, cause: impl Into<String>) -> &mut Problem {
        self.add(Severity::Error, rule, at.place(), cause)
    }

    pub fn warn(&mut self, rule: Rule, at: At, cause: impl Into<String>) -> &mut Problem {
        self.add(Severity::Warning, rule, at.place(), cause)
    }

    /// Checks each item, until the outcome is settled.
    pub fn check_each<T>(&mut self, items: impl IntoIterator<Item = T>, mut check: impl FnMut(T, &mut Self)) {
        for item in items {
            if self.is_settled() {
                return;
            }
            check(item, self);
        }
    }

    pub fn error_if(&mut self, wrong: bool, at: At, cause: &str) {
        if wrong {
            self.error(at, cause);
        }
    }

    pub fn warn_if(&mut self, doubtful: bool, rule: Rule, at: At, cause: &str) {
        if doubtful {
            self.warn(rule, at, cause);
        }
    }

    pub fn check<T>(&mut self, at: At, verdict: Result<T, impl ToString>) -> Option<T> {
        verdict.map_err(|cause| self.error(at, cause.to_string())).ok()
    }

    /// Whether the limit is passed and the verdict is an error, so that looking further would change nothing.
    pub fn is_settled(&self) -> bool {
        self.0.get(MAX_PROBLEMS).is_some_and(|overflow| overflow.severity == Severity::Error)
    }

    pub fn has_errors(&self) -> bool {
        self.0.iter().any(|problem| problem.severity == Severity::Error)
    }

    pub fn only_errors(mut self) -> Self {
        self.0.retain(|problem| problem.severity == Severity::Error);
        self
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
        let (root, header) = (At::root(&config), |list| last(last(list).get("httpHeaders")).get("name").place());
        assert_eq!(
            header(root.get("ignition").get("security").get("tls").get("certificateAuthorities")).to_string(),
            "ignition.security.tls.certificateAuthorities[1].httpHeaders[2].name"
        );
        let appended = last(root.get("storage").get("files")).get("append");
        assert_eq!(header(appended).to_string(), "file /a: append[1].httpHeaders[2].name");
    }
}
