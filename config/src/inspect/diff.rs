//! Compares two configs entry by entry, by what a host would end up with.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use similar::TextDiff;

use super::Comparable;
use super::fields::{FieldValue, Fields, fields};
use crate::finding::{Finding, printable, printable_lines};
use crate::ignition::Budget;
use crate::manifest::{BootImages, Host};
use crate::names::{BOOT_IMAGE, HOST};
use crate::schema::entries;

/// Past it, a patch is still correct but no longer the shortest.
const PATCH_TIME: Duration = Duration::from_millis(200);
const SECTION: &str = "section";

/// What became of an entry between the first config and the second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Added,
    Removed,
    Changed,
}

impl Change {
    fn between<T: PartialEq>(old: &Option<T>, new: &Option<T>) -> Option<Self> {
        match (old, new) {
            _ if old == new => None,
            (None, _) => Some(Self::Added),
            (_, None) => Some(Self::Removed),
            _ => Some(Self::Changed),
        }
    }
}

/// One entry that differs. It displays as a line for the entry and one for each field, with no line feed at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    pub change: Change,
    /// Such as `file`, `unit` or `user`; or `section` for `ignition`, `kernelArguments` and the MachineConfig's `spec`.
    pub kind: &'static str,
    pub name: String,
    pub fields: Vec<FieldChange>,
}

/// One field that differs. Contents and secrets are given as their size.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FieldChange {
    pub field: String,
    pub before: Option<String>,
    pub after: Option<String>,
    /// A unified diff, if contents were asked for and are text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<String>,
}

/// By kind and name. Order, spec and encoding are not differences. `spec` is compared only if both sides have one.
pub fn diff(before: &Comparable, after: &Comparable, with_contents: bool) -> Vec<Difference> {
    let with_settings = before.settings.is_some() && after.settings.is_some();
    let (old, new) = (by_kind_and_name(before, with_settings), by_kind_and_name(after, with_settings));
    let (mut old_budget, mut new_budget) = (Budget::default(), Budget::default());
    let mut differences = Vec::new();
    for key @ (kind, name) in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        let (old, new) = (old.get(key), new.get(key));
        let Some(change) = Change::between(&old, &new) else { continue };
        let flattened = |entry: Option<&&Value>, budget| entry.map(|entry| fields(entry, budget)).unwrap_or_default();
        let mut fields = changes(&flattened(old, &mut old_budget), &flattened(new, &mut new_budget), with_contents);
        fields.retain(|field| {
            field.before.as_ref().xor(field.after.as_ref()).is_none_or(|only| !names_it(field, only, name))
        });
        if change != Change::Changed || !fields.is_empty() {
            differences.push(Difference { change, kind, name: name.clone(), fields });
        }
    }
    differences
}

/// How a Host's own fields differ.
pub fn diff_hosts(before: Option<&Host>, after: Option<&Host>) -> Option<Difference> {
    let fields_of = |host: Option<&Host>| {
        let spec = host.map(|host| serde_json::json!(host.spec)).unwrap_or_default();
        let open = |(name, value): (&String, &Value)| {
            (name.clone(), FieldValue::Open(value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
        };
        let own = spec.as_object().into_iter().flatten().filter(|(name, _)| *name != "vars").map(open);
        Fields::from_iter(own.chain(spec["vars"].as_object().into_iter().flatten().map(open)))
    };
    let [old, new] = [before, after].map(|host| host.map(|host| &host.spec));
    let (change, host) = (Change::between(&old, &new)?, after.or(before)?);
    Some(Difference {
        change,
        kind: HOST,
        name: host.name.clone(),
        fields: changes(&fields_of(before), &fields_of(after), false),
    })
}

/// How the BootImages differ, and which one each pool names. A URL is secret, as it may hold credentials.
pub fn diff_images(before: &BootImages, after: &BootImages) -> Result<Vec<Difference>, Vec<Finding>> {
    let all = before.by_name.values().chain(after.by_name.values());
    let errors = Vec::from_iter(all.filter_map(|image| image.as_ref().err()).cloned());
    if !errors.is_empty() {
        return Err(errors);
    }
    let fields_of = |images: &BootImages, name: &String| {
        let spec = images.by_name.get(name)?.as_ref().ok()?;
        let pools = images.of_pools.iter().filter(|(_, image)| *image == name).map(|(pool, _)| pool.as_str());
        let pools = Some(Vec::from_iter(BTreeSet::from_iter(pools)).join(", ")).filter(|pools| !pools.is_empty());
        let mut own = vec![("os".to_owned(), spec.os.to_string()), ("version".to_owned(), spec.version.clone())];
        own.extend(pools.map(|pools| ("pools".to_owned(), pools)));
        let mut fields = Fields::from_iter(own.into_iter().map(|(field, value)| (field, FieldValue::Open(value))));
        for (architecture, files) in &spec.architectures {
            for (part, file) in files.by_part() {
                fields.insert(format!("{architecture}.{part}"), FieldValue::Open(file.hash.clone()));
                fields.insert(format!("{architecture}.{part}.source"), FieldValue::Secret(file.source.clone().into()));
            }
        }
        Some(fields)
    };
    let difference = |name: &String| {
        let (old, new) = (fields_of(before, name), fields_of(after, name));
        let change = Change::between(&old, &new)?;
        let fields = changes(&old.unwrap_or_default(), &new.unwrap_or_default(), false);
        Some(Difference { change, kind: BOOT_IMAGE, name: name.clone(), fields })
    };
    let names = BTreeSet::from_iter(before.by_name.keys().chain(after.by_name.keys()));
    Ok(names.into_iter().filter_map(difference).collect())
}

fn names_it(field: &FieldChange, value: &str, name: &str) -> bool {
    matches!(field.field.as_str(), "path" | "name" | "device") && name.ends_with(value)
}

fn by_kind_and_name(side: &Comparable, with_settings: bool) -> BTreeMap<(&'static str, String), &Value> {
    let sections = ["ignition", "kernelArguments"].map(|name| (name, &side.config[name])).into_iter();
    let sections = sections.chain(side.settings.iter().filter(|_| with_settings).map(|settings| ("spec", settings)));
    let entries = entries(&side.config).into_iter().map(|entry| ((entry.noun, entry.name), entry.value));
    sections.map(|(name, value)| ((SECTION, name.to_owned()), value)).chain(entries).collect()
}

fn changes(old: &Fields, new: &Fields, with_contents: bool) -> Vec<FieldChange> {
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let pairs = names.into_iter().map(|name| (name, old.get(name), new.get(name))).filter(|(_, old, new)| old != new);
    let change = |(name, old, new): (&String, Option<&FieldValue>, Option<&FieldValue>)| FieldChange {
        field: name.clone(),
        before: old.map(FieldValue::summary),
        after: new.map(FieldValue::summary),
        patch: with_contents.then(|| patch(old, new)).flatten(),
    };
    pairs.map(change).collect()
}

fn patch(old: Option<&FieldValue>, new: Option<&FieldValue>) -> Option<String> {
    fn text(side: Option<&FieldValue>) -> Option<&str> {
        side.map_or(Some(""), |value| str::from_utf8(value.secret()?).ok())
    }
    Some(TextDiff::configure().timeout(PATCH_TIME).diff_lines(text(old)?, text(new)?).unified_diff().to_string())
}

impl fmt::Display for Difference {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let verb = match self.change {
            Change::Added => "added",
            Change::Removed => "removed",
            Change::Changed => "changed",
        };
        write!(out, "{verb} {} {}", self.kind, printable(&self.name))?;
        for FieldChange { field, before, after, patch } in &self.fields {
            let [before, after] = [before, after].map(|side| printable(side.as_deref().unwrap_or("(unset)")));
            write!(out, "\n    {}: ", printable(field))?;
            match self.change {
                Change::Added => write!(out, "{after}")?,
                Change::Removed => write!(out, "{before}")?,
                Change::Changed if before == after => write!(out, "differs {after}")?,
                Change::Changed => write!(out, "{before} -> {after}")?,
            }
            if let Some(patch) = patch.as_ref().filter(|patch| !patch.is_empty()) {
                write!(out, "\n{}", printable_lines(patch.strip_suffix('\n').unwrap_or(patch)))?;
            }
        }
        Ok(())
    }
}
