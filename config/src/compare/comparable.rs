//! Puts a config from any source and of any spec into the form in which two can be compared.

use serde_json::Value;

use crate::ignition::{self, Budget, decoded, mask_special_bits};
use crate::manifest::{MachineConfig, Rendered};
use crate::schema::{items, items_mut, remove};
use crate::spec::{Spec, Version};

/// One side of a comparison.
#[derive(Clone)]
pub struct Comparable {
    pub(super) config: Value,
    /// The rest of a MachineConfig's spec. An Ignition file has none.
    pub(super) settings: Option<Value>,
}

impl Comparable {
    /// Takes a render's config and its other spec fields.
    pub fn from_rendered(rendered: &Rendered) -> Self {
        let settings = Some(rendered.settings().to_value());
        Self { settings, ..Self::of_merged(rendered.config().clone(), rendered.native_spec().version()) }
    }

    /// Takes a Butane file, or what was generated from it. Mount and swap units lose their comments, because in the
    /// units that sugar made those depend on the translator.
    pub(crate) fn of_generated(machine_config: &MachineConfig) -> Self {
        let config = machine_config.config.as_ref().map_or(&Value::Null, |config| &config.value);
        let mut comparable = Self::of(config, Spec::V3_6.version());
        let is_statement = |line: &&str| !line.trim().is_empty() && !line.starts_with('#');
        for unit in items_mut(&mut comparable.config, "/systemd/units") {
            let is_mount =
                unit["name"].as_str().is_some_and(|name| name.ends_with(".mount") || name.ends_with(".swap"));
            if is_mount && let Some(Value::String(text)) = unit.get_mut("contents") {
                *text = Vec::from_iter(text.lines().filter(is_statement)).join("\n");
            }
        }
        Self { settings: Some(machine_config.settings.to_value()), ..comparable }
    }

    pub(crate) fn of(config: &Value, written_in: Version) -> Self {
        Self::of_merged(ignition::merge(&[config]), written_in)
    }

    /// The config must come from a merge, which leaves out what is empty.
    fn of_merged(mut config: Value, written_in: Version) -> Self {
        remove(&mut config["ignition"], "version");
        if written_in < Spec::V3_6.version() {
            mask_special_bits(&mut config);
        }
        Self { config, settings: None }
    }

    /// Returns the bytes that a host would have at the path, appended parts included, if they are all inline.
    pub fn file_contents(&self, path: &str) -> Option<Vec<u8>> {
        let file = items(&self.config["storage"]["files"]).iter().find(|file| file["path"] == path)?;
        let mut budget = Budget::default();
        let mut bytes = Vec::new();
        if file["contents"].get("source").is_some() {
            bytes = decoded(&file["contents"], &mut budget)?;
        }
        for part in items(&file["append"]) {
            bytes.extend(decoded(part, &mut budget)?);
        }
        Some(bytes)
    }
}
