//! Records which MachineConfig set each entry of a render, so that a message can name it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::document::Locator;
use crate::finding::shortened;
use crate::ignition::needs;
use crate::manifest::{MachineConfig, stated_arguments};
use crate::schema::{Entry, Place, entry_id, for_each_entry};
use crate::spec::Spec;

/// The MachineConfigs behind a render and its entries. Its paths are relative, so it is the same wherever they lie.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origins {
    sources: Vec<String>,
    /// For each entry's id, the positions in `sources` of the MachineConfigs that set it, in merge order.
    entries: BTreeMap<String, Vec<usize>>,
    /// For the place of each field that some spec lacks, the position of the last source to set it.
    fields: BTreeMap<String, usize>,
    /// The files of the sources that were made from Butane or Ignition, by position in `sources`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    files: BTreeMap<usize, SourceLines>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct SourceLines {
    path: String,
    is_butane: bool,
    /// The line of each entry, by its id. Objects in a cluster have no lines.
    lines: BTreeMap<String, u32>,
}

impl Origins {
    pub(crate) fn of(members: &[&MachineConfig], native: Spec) -> Self {
        let mut origins = Self::default();
        for member in members {
            origins.add_source(member, native);
        }
        origins
    }

    fn add_source(&mut self, member: &MachineConfig, native: Spec) {
        let position = self.sources.len();
        self.sources.push(member.name().to_owned());
        self.add_kernel_arguments(member, position);

        let Some(config) = &member.config else { return };
        let mut lines = BTreeMap::new();
        let mut locator = Locator::default();
        for_each_entry(&config.value, |entry, at| {
            let setters = self.entries.entry(entry.id()).or_default();
            if setters.is_empty() || (setters.last() != Some(&position) && !only_carries_dropins(&entry)) {
                setters.push(position);
            }
            if let Some(from) = &member.object.translated
                && let Some(line) = from.map.line(&at.place(), &mut locator)
            {
                lines.insert(entry.id(), line);
            }
        });
        if let Some(path) = member.source_file() {
            let is_butane = member.object.is_butane() || path.ends_with(".bu");
            self.files.insert(position, SourceLines { path: path.to_owned(), is_butane, lines });
        }
        for need in needs(&config.value, native) {
            self.fields.insert(need.place.to_string(), position);
        }
    }

    fn add_kernel_arguments(&mut self, member: &MachineConfig, position: usize) {
        if !member.settings.kernel_arguments.is_empty() {
            self.fields.insert(Place::of_fields(&["kernelArguments", "shouldExist"]).to_string(), position);
        }
        let config = member.config.as_ref().map_or(&Value::Null, |config| &config.value);
        for (noun, argument) in stated_arguments(config, &member.settings) {
            self.entries.entry(entry_id(noun, argument)).or_default().push(position);
        }
    }

    pub(crate) fn sources(&self) -> &[String] {
        &self.sources
    }

    pub(crate) fn positions(&self, entry_id: &str) -> &[usize] {
        self.entries.get(entry_id).map_or(&[], Vec::as_slice)
    }

    /// Returns these origins, followed by those of a render that is merged over them.
    pub(crate) fn then(&self, later: &Self) -> Self {
        let offset = self.sources.len();
        let mut combined = self.clone();
        combined.sources.extend_from_slice(&later.sources);
        for (id, positions) in &later.entries {
            combined.entries.entry(id.clone()).or_default().extend(positions.iter().map(|position| position + offset));
        }
        combined.files.extend(later.files.iter().map(|(position, file)| (position + offset, file.clone())));
        combined
    }

    /// Returns a source's file, or else its name.
    pub(crate) fn known_as(&self, position: usize) -> &str {
        match self.files.get(&position) {
            Some(file) => &file.path,
            None => self.sources.get(position).map_or("", String::as_str),
        }
    }

    /// Names each source that set the entry, with the entry's line if that is known. They are in merge order, so the
    /// last one won.
    pub(crate) fn setters(&self, entry_id: &str) -> Vec<String> {
        let with_line = |position: &usize| match self.files.get(position).and_then(|file| file.lines.get(entry_id)) {
            Some(line) => format!("{}:{line}", self.known_as(*position)),
            None => self.known_as(*position).to_owned(),
        };
        self.positions(entry_id).iter().map(with_line).collect()
    }

    pub(crate) fn was_set_in_butane(&self, entry_id: &str) -> bool {
        self.positions(entry_id).last().and_then(|last| self.files.get(last)).is_some_and(|file| file.is_butane)
    }

    /// Names the last source to set the entry, for a message: its file, or `MachineConfig NAME`.
    pub(crate) fn last_setter(&self, entry_id: &str) -> Option<String> {
        self.positions(entry_id).last().map(|last| self.mention(*last))
    }

    pub(crate) fn setter_of(&self, place: &Place) -> Option<String> {
        match self.fields.get(&place.to_string()) {
            Some(position) => Some(self.mention(*position)),
            None => self.last_setter(&place.entry_id()?),
        }
    }

    fn mention(&self, position: usize) -> String {
        let kind = if self.files.contains_key(&position) { "" } else { "MachineConfig " };
        format!("{kind}{}", shortened(self.known_as(position)))
    }
}

fn only_carries_dropins(entry: &Entry) -> bool {
    entry.noun == "unit" && ["contents", "enabled", "mask"].iter().all(|field| entry.value.get(field).is_none())
}
