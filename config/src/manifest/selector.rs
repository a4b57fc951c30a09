//! Label selectors, and an index that answers one without looking at every MachineConfig.

use std::collections::{BTreeSet, HashMap};

use super::Labels;
use super::object::labels_of;
use crate::names::ROLE_LABEL;
use crate::schema::{At, Problems};

#[derive(Debug, Default)]
pub(crate) struct Selector(Vec<Requirement>);

#[derive(Debug)]
struct Requirement {
    key: String,
    /// If there are no values, any value counts.
    values: BTreeSet<String>,
    negated: bool,
}

impl Requirement {
    /// Reads one item of `matchExpressions`.
    fn read(expression: At, problems: &mut Problems) -> Self {
        let key = expression.get("key");
        let operator = expression.get("operator");
        let values = expression.get("values");
        problems.error_if(!key.is_given(), key, "it is missing");
        match operator.text() {
            "In" | "NotIn" => problems.error_if(!values.is_given(), values, "In and NotIn need at least one"),
            "Exists" | "DoesNotExist" => problems.error_if(values.is_given(), values, "this operator takes none"),
            _ => {
                problems.error(operator, "it must be In, NotIn, Exists or DoesNotExist");
            }
        }
        Self {
            key: key.text().to_owned(),
            values: values.items().map(|value| value.text().to_owned()).collect(),
            negated: matches!(operator.text(), "NotIn" | "DoesNotExist"),
        }
    }

    fn is_met_by(&self, labels: &Labels) -> bool {
        let has_label =
            labels.get(&self.key).is_some_and(|value| self.values.is_empty() || self.values.contains(value));
        if self.negated { !has_label } else { has_label }
    }
}

impl Selector {
    pub fn read(at: At, problems: &mut Problems) -> Self {
        let mut requirements = Vec::new();
        for (key, value) in labels_of(at.get("matchLabels").value) {
            requirements.push(Requirement { key, values: [value].into(), negated: false });
        }
        problems.check_each(at.get("matchExpressions").items(), |expression, problems| {
            requirements.push(Requirement::read(expression, problems));
        });
        Self(requirements)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the selector takes a MachineConfig whose only label is that role.
    pub fn takes_role(&self, role: &str) -> bool {
        let labels = Labels::from([(ROLE_LABEL.to_owned(), role.to_owned())]);
        !self.is_empty() && self.is_met_by(&labels)
    }

    fn is_met_by(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.is_met_by(labels))
    }
}

pub(crate) struct LabelIndex<'a> {
    labels: Vec<&'a Labels>,
    /// The positions in `labels` that have each label, by key and value, and also by key alone.
    holders: HashMap<(&'a str, Option<&'a str>), Vec<usize>>,
}

impl<'a> LabelIndex<'a> {
    pub fn new(labels: Vec<&'a Labels>) -> Self {
        let mut holders: HashMap<_, Vec<_>> = HashMap::new();
        for (position, labels) in labels.iter().enumerate() {
            for (key, value) in *labels {
                holders.entry((key.as_str(), Some(value.as_str()))).or_default().push(position);
                holders.entry((key.as_str(), None)).or_default().push(position);
            }
        }
        Self { labels, holders }
    }

    /// Returns the positions of the label sets that match. Unlike elsewhere in Kubernetes, an empty selector matches
    /// none.
    pub fn select(&self, selector: &'a Selector) -> Vec<usize> {
        let positive = selector.0.iter().filter(|requirement| !requirement.negated);
        let narrowest = positive
            .map(|requirement| self.holders_of(requirement))
            .min_by_key(|lists| lists.iter().map(|list| list.len()).sum::<usize>());
        let mut selected = match narrowest {
            Some(lists) => lists.concat(),
            None if selector.is_empty() => Vec::new(),
            None => (0..self.labels.len()).collect(),
        };
        selected.retain(|position| selector.is_met_by(self.labels[*position]));
        selected
    }

    pub fn of_role(&self, role: &'a str) -> &[usize] {
        self.holders.get(&(ROLE_LABEL, Some(role))).map_or(&[], Vec::as_slice)
    }

    fn holders_of(&self, Requirement { key, values, .. }: &'a Requirement) -> Vec<&[usize]> {
        let holders = |value: Option<&'a str>| self.holders.get(&(key.as_str(), value)).map(Vec::as_slice);
        if values.is_empty() {
            return Vec::from_iter(holders(None));
        }
        values.iter().filter_map(|value| holders(Some(value))).collect()
    }
}
