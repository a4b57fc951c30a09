//! Which MachineConfig set what.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::ignition::needs;
use crate::manifest::MachineConfig;
use crate::schema::{Entry, Place, entries};
use crate::spec::Spec;

/// The MachineConfigs behind a render and its entries. It holds only names, so it is the same wherever files lie.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origins {
    sources: Vec<String>,
    /// By entry id: the positions in `sources` of those that set it, in merge order.
    entries: BTreeMap<String, Vec<usize>>,
    /// By place: the last to set a field that some spec lacks.
    fields: BTreeMap<String, usize>,
}

impl Origins {
    pub(super) fn of(members: &[&MachineConfig], native: Spec) -> Self {
        let mut origins = Self::default();
        for (position, member) in members.iter().enumerate() {
            origins.sources.push(member.name().to_owned());
            if !member.settings.kernel_arguments.is_empty() {
                origins.fields.insert(Place::of_fields(&["kernelArguments", "shouldExist"]).to_string(), position);
            }
            let Some(config) = &member.config else { continue };
            for entry in entries(&config.value) {
                let setters = origins.entries.entry(entry.id()).or_default();
                if setters.is_empty() || (setters.last() != Some(&position) && !only_carries_dropins(&entry)) {
                    setters.push(position);
                }
            }
            origins.fields.extend(needs(&config.value, native).iter().map(|need| (need.place.to_string(), position)));
        }
        origins
    }

    pub(crate) fn sources(&self) -> &[String] {
        &self.sources
    }

    pub(super) fn positions(&self, entry_id: &str) -> &[usize] {
        self.entries.get(entry_id).map_or(&[], Vec::as_slice)
    }

    /// In merge order, so the last one won.
    pub(crate) fn setters(&self, entry_id: &str) -> Vec<&str> {
        self.positions(entry_id).iter().filter_map(|position| self.sources.get(*position)).map(String::as_str).collect()
    }

    pub(crate) fn setter_of(&self, place: &Place) -> Option<&str> {
        let of_field = self.fields.get(&place.to_string());
        let position = of_field.or_else(|| self.positions(&place.entry_id()?).last())?;
        self.sources.get(*position).map(String::as_str)
    }
}

fn only_carries_dropins(entry: &Entry) -> bool {
    entry.noun == "unit" && ["contents", "enabled", "mask"].iter().all(|field| entry.value.get(field).is_none())
}
