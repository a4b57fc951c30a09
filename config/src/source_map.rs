//! The way back from a place in a config to the line, and the words, of the Butane or Ignition file that it came from.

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
    /// Without the text of anything but names.
    pub outline: Document,
    pub butane: Option<ButaneSpec>,
    /// By entry id.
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
        let cause = self.butane.map_or_else(|| problem.cause.clone(), |spec| in_butanes_words(&problem.cause, spec));
        let message = Problem { place, cause, ..problem.clone() }.to_string();
        let (message, line) = match self.sugar_behind(&problem.place, locator) {
            Some((sugar, line)) => (format!("{sugar}: {message}"), line),
            None => (message, line),
        };
        Finding::new(problem.severity, file, line, message).with_id(problem.rule)
    }

    pub fn line<'a>(&'a self, place: &Place, locator: &mut Locator<'a>) -> Option<u32> {
        self.sugar_behind(place, locator).unwrap_or_else(|| self.follow(place, false, locator)).1
    }

    fn sugar_behind<'a>(&'a self, place: &Place, locator: &mut Locator<'a>) -> Option<(Place, Option<u32>)> {
        Some(self.follow(self.generated.get(&place.entry_id()?)?, false, locator))
    }

    /// The place as the file spells it, and the line of as much of it as the file has.
    fn follow<'a>(&'a self, place: &Place, is_verbatim: bool, locator: &mut Locator<'a>) -> (Place, Option<u32>) {
        let (mut here, mut line) = (Some((&self.outline.value, &self.outline.lines)), self.outline.lines.line);
        let (mut steps, mut list) = (Vec::new(), String::new());
        for step in &place.0 {
            let step = match step {
                Step::Field(name) if self.butane.is_some() && !is_verbatim => {
                    Step::Field(key_in(here.map_or(&Value::Null, |(mapping, _)| mapping), name))
                }
                step => step.clone(),
            };
            here = here.and_then(|(value, lines)| locator.child(value, lines, &list, &step));
            line = here.map_or(line, |(_, lines)| lines.line);
            if let Step::Field(name) = &step {
                list.clone_from(name);
            }
            steps.push(step);
        }
        (Place(steps), Some(line).filter(|line| *line > 0))
    }
}

fn key_in(mapping: &Value, field: &str) -> String {
    let key: String = snake_case(field).collect();
    let mut sugar = SUGAR.iter().filter(|(plain, _)| *plain == key && mapping.get(plain).is_none());
    sugar.find(|(_, sugar)| mapping.get(sugar).is_some()).map_or(key.clone(), |(_, sugar)| (*sugar).to_owned())
}

fn in_butanes_words(cause: &str, butane: ButaneSpec) -> String {
    let word = |word: &str| match word.trim_end_matches([',', ';', ':']) {
        field if MENTIONED.contains(&field) => snake_case(word).collect(),
        _ if let Some(field) = word.strip_prefix("spec.") => "openshift.".chars().chain(snake_case(field)).collect(),
        _ => word.to_owned(),
    };
    let cause = Vec::from_iter(cause.split(' ').map(word)).join(" ");
    Spec::ALL.into_iter().fold(cause, |cause, spec| match butane.variant.specs().find(|it| it.ignition() >= spec) {
        Some(first) => cause.replace(&format!("spec {spec}"), &format!("version {}", first.version)),
        None => cause,
    })
}

fn keep_only_names(value: &mut Value) {
    match value {
        Value::String(text) => *text = String::new(),
        Value::Array(items) => items.iter_mut().for_each(keep_only_names),
        Value::Object(members) => {
            let others =
                members.iter_mut().filter(|(key, _)| !matches!(key.as_str(), "name" | "path" | "device" | "label"));
            others.for_each(|(_, member)| keep_only_names(member));
        }
        _ => {}
    }
}
