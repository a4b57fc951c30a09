//! Leads from a place in a config back to the line, and the words, of the Butane or Ignition file that it came from.

use std::collections::HashMap;

use serde_json::Value;

use crate::butane_spec::ButaneSpec;
use crate::document::{Document, Locator};
use crate::finding::Finding;
use crate::schema::{Place, Problem, Problems, Step, snake_case};
use crate::spec::Spec;

/// Each field, and the sugar that may have been written in its place.
const SUGAR: [(&str, &str); 4] = [
    ("source", "inline"),
    ("source", "local"),
    ("contents", "contents_local"),
    ("ssh_authorized_keys", "ssh_authorized_keys_local"),
];
/// The fields that messages mention.
const MENTIONED: [&str; 12] = [
    "homeDir",
    "keyFile",
    "mountOptions",
    "noUserGroup",
    "primaryGroup",
    "shouldExist",
    "shouldNotExist",
    "sizeMiB",
    "startMiB",
    "wipeFilesystem",
    "wipePartitionEntry",
    "wipeTable",
];

#[derive(Clone, Debug)]
pub(crate) struct SourceMap {
    /// The file's document, in which every string but the entries' names is emptied.
    pub outline: Document,
    pub butane: Option<ButaneSpec>,
    /// For the id of each entry that Butane generated, the place of the sugar that it came from.
    generated: HashMap<String, Place>,
}

impl SourceMap {
    pub fn new(mut document: Document, butane: Option<ButaneSpec>) -> Self {
        keep_only_names(&mut document.value);
        Self { outline: document, butane, generated: HashMap::new() }
    }

    pub fn with_generated(self, generated: HashMap<String, Place>) -> Self {
        Self { generated, ..self }
    }

    pub fn findings(&self, file: &str, problems: &Problems) -> Vec<Finding> {
        let mut locator = Locator::default();
        problems.0.iter().map(|problem| self.finding(file, problem, &mut locator)).collect()
    }

    pub fn finding<'a>(&'a self, file: &str, problem: &Problem, locator: &mut Locator<'a>) -> Finding {
        let (place, line) = self.follow(&problem.place, problem.names_its_key, locator);
        let cause = match self.butane {
            Some(spec) => in_butanes_words(&problem.cause, spec),
            None => problem.cause.clone(),
        };
        let message = Problem { place, cause, ..problem.clone() }.to_string();
        let (message, line) = match self.sugar_behind(&problem.place, locator) {
            Some((sugar, line)) => (format!("{sugar}: {message}"), line),
            None => (message, line),
        };
        Finding::new(problem.severity, file, line, message).with_id(problem.rule)
    }

    pub fn line<'a>(&'a self, place: &Place, locator: &mut Locator<'a>) -> Option<u32> {
        let (_, line) = match self.sugar_behind(place, locator) {
            Some(sugar) => sugar,
            None => self.follow(place, false, locator),
        };
        line
    }

    /// If the place is in an entry that Butane generated, returns the place and the line of its sugar.
    fn sugar_behind<'a>(&'a self, place: &Place, locator: &mut Locator<'a>) -> Option<(Place, Option<u32>)> {
        let sugar = self.generated.get(&place.entry_id()?)?;
        Some(self.follow(sugar, false, locator))
    }

    /// Returns the place as the file spells it, and the line of as much of it as the file has.
    fn follow<'a>(&'a self, place: &Place, is_verbatim: bool, locator: &mut Locator<'a>) -> (Place, Option<u32>) {
        // This is `None` from the first step that the file does not have.
        let mut here = Some((&self.outline.value, &self.outline.lines));
        let mut line = self.outline.lines.line;
        let mut list = String::new();
        let mut steps = Vec::new();
        for step in &place.0 {
            let step = match step {
                Step::Field(name) if self.butane.is_some() && !is_verbatim => {
                    let mapping = here.map_or(&Value::Null, |(mapping, _)| mapping);
                    Step::Field(butane_key_in(mapping, name))
                }
                step => step.clone(),
            };
            here = here.and_then(|(value, lines)| locator.child(value, lines, &list, &step));
            if let Some((_, lines)) = here {
                line = lines.line;
            }
            if let Step::Field(name) = &step {
                list.clone_from(name);
            }
            steps.push(step);
        }
        let line = if line > 0 { Some(line) } else { None };
        (Place(steps), line)
    }
}

/// Returns the key that stands for an Ignition field in a Butane mapping, which may be that of the field's sugar.
fn butane_key_in(mapping: &Value, field: &str) -> String {
    let key: String = snake_case(field).collect();
    for (plain, sugar) in SUGAR {
        if plain == key && mapping.get(plain).is_none() && mapping.get(sugar).is_some() {
            return sugar.to_owned();
        }
    }
    key
}

/// Replaces Ignition's field names and specs in a message with Butane's keys and versions.
fn in_butanes_words(cause: &str, butane: ButaneSpec) -> String {
    let words: Vec<String> = cause.split(' ').map(butanes_word).collect();
    let mut cause = words.join(" ");
    for spec in Spec::ALL {
        if let Some(first) = butane.variant.specs().find(|candidate| candidate.ignition() >= spec) {
            cause = cause.replace(&format!("spec {spec}"), &format!("version {}", first.version));
        }
    }
    cause
}

fn butanes_word(word: &str) -> String {
    if MENTIONED.contains(&word.trim_end_matches([',', ';', ':'])) {
        snake_case(word).collect()
    } else if let Some(field) = word.strip_prefix("spec.") {
        "openshift.".chars().chain(snake_case(field)).collect()
    } else {
        word.to_owned()
    }
}

fn keep_only_names(value: &mut Value) {
    match value {
        Value::String(text) => *text = String::new(),
        Value::Array(items) => {
            for item in items {
                keep_only_names(item);
            }
        }
        Value::Object(members) => {
            for (key, member) in members {
                if !matches!(key.as_str(), "name" | "path" | "device" | "label") {
                    keep_only_names(member);
                }
            }
        }
        _ => {}
    }
}
