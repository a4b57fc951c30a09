//! Which MachineConfig set what.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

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
    /// By entry id: the positions in `sources` of those that set it, in merge order.
    entries: BTreeMap<String, Vec<usize>>,
    /// By place: the last to set a field that some spec lacks.
    fields: BTreeMap<String, usize>,
    /// By position in `sources`, for those that were made from Butane or Ignition.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    files: BTreeMap<usize, SourceLines>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct SourceLines {
    path: String,
    is_butane: bool,
    /// By entry id. A cluster has none.
    lines: BTreeMap<String, u32>,
}

impl Origins {
    pub(crate) fn of(members: &[&MachineConfig], native: Spec) -> Self {
        let mut origins = Self::default();
        for (position, member) in members.iter().enumerate() {
            origins.sources.push(member.name().to_owned());
            if !member.settings.kernel_arguments.is_empty() {
                origins.fields.insert(Place::of_fields(&["kernelArguments", "shouldExist"]).to_string(), position);
            }
            let config = member.config.as_ref().map_or(&serde_json::Value::Null, |config| &config.value);
            for (noun, argument) in stated_arguments(config, &member.settings) {
                origins.entries.entry(entry_id(noun, argument)).or_default().push(position);
            }
            let Some(config) = &member.config else { continue };
            let (mut lines, mut locator) = (BTreeMap::new(), Locator::default());
            for_each_entry(&config.value, |entry, at| {
                let setters = origins.entries.entry(entry.id()).or_default();
                if setters.is_empty() || (setters.last() != Some(&position) && !only_carries_dropins(&entry)) {
                    setters.push(position);
                }
                let line = member.object.translated.as_ref().and_then(|from| from.map.line(&at.place(), &mut locator));
                lines.extend(line.map(|line| (entry.id(), line)));
            });
            if let Some(path) = member.source_file() {
                let is_butane = member.object.is_butane() || path.ends_with(".bu");
                origins.files.insert(position, SourceLines { path: path.to_owned(), is_butane, lines });
            }
            origins.fields.extend(needs(&config.value, native).iter().map(|need| (need.place.to_string(), position)));
        }
        origins
    }

    pub(crate) fn sources(&self) -> &[String] {
        &self.sources
    }

    pub(crate) fn positions(&self, entry_id: &str) -> &[usize] {
        self.entries.get(entry_id).map_or(&[], Vec::as_slice)
    }

    /// These, followed by those of what is merged over them.
    pub(crate) fn then(&self, later: &Self) -> Self {
        let (mut all, offset) = (self.clone(), self.sources.len());
        all.sources.extend_from_slice(&later.sources);
        for (id, positions) in &later.entries {
            all.entries.entry(id.clone()).or_default().extend(positions.iter().map(|position| position + offset));
        }
        all.files.extend(later.files.iter().map(|(position, file)| (position + offset, file.clone())));
        all
    }

    /// A source's file, or else its name.
    pub(crate) fn known_as(&self, position: usize) -> &str {
        self.files.get(&position).map(|file| &file.path).or(self.sources.get(position)).map_or("", String::as_str)
    }

    /// The same with the entry's line, for each that set it. They are in merge order, so the last one won.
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

    /// `MachineConfig NAME` or a file, for a message.
    pub(crate) fn last_setter(&self, entry_id: &str) -> Option<String> {
        self.positions(entry_id).last().map(|last| self.mention(*last))
    }

    pub(crate) fn setter_of(&self, place: &Place) -> Option<String> {
        let of_field = self.fields.get(&place.to_string()).map(|position| self.mention(*position));
        of_field.or_else(|| self.last_setter(&place.entry_id()?))
    }

    fn mention(&self, position: usize) -> String {
        let kind = if self.files.contains_key(&position) { "" } else { "MachineConfig " };
        format!("{kind}{}", shortened(self.known_as(position)))
    }
}

fn only_carries_dropins(entry: &Entry) -> bool {
    entry.noun == "unit" && ["contents", "enabled", "mask"].iter().all(|field| entry.value.get(field).is_none())
}
