//! Serialises a host's config in any spec, without copying its files and units first.

use std::borrow::Cow;
use std::fmt;

use serde_json::{Map, Value};

use super::daemon::{Embedded, opened};
use crate::document::room_for_json;
use crate::finding::printable;
use crate::ignition::{self, has_special_bits, mask_special_bits, needs, nodes};
use crate::manifest::Rendered;
use crate::schema::{Place, Step, items, remove};
use crate::spec::Spec;

/// A finished config, ready to be written in any spec that can express it.
pub struct HostConfig {
    rendered: Rendered,
    /// The config, if it differs from the render's own.
    changed: Option<Value>,
    native: Spec,
    floor: Option<Floor>,
    embedded: Option<Embedded>,
}

/// The field that needs the newest spec.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Floor {
    spec: Spec,
    field: String,
    set_by: String,
}

/// Why a config cannot be served in an older spec. It displays the field, who set it, and the lowest spec that works.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inexpressible {
    asked: Spec,
    floor: Floor,
}

impl fmt::Display for Inexpressible {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let asked = self.asked;
        let spec = self.floor.spec;
        let field = printable(&self.floor.field);
        let set_by = printable(&self.floor.set_by);
        write!(out, "spec {asked} cannot express {field}, set by {set_by}; the lowest spec that can is {spec}")
    }
}

impl std::error::Error for Inexpressible {}

impl HostConfig {
    pub(super) fn new(config: Cow<Value>, rendered: &Rendered, embedded: Option<Embedded>) -> Self {
        let native = rendered.native_spec();
        let mut needs = needs(&config, native);
        if embedded.is_some() {
            // Where Ignition cannot add kernel arguments, the daemon does.
            needs.retain(|need| !is_added_kernel_arguments(&need.place));
        }
        // The list is reversed so that the first of several equal needs is the one reported.
        let floor = needs.iter().rev().max_by_key(|need| need.spec).map(|need| {
            let setter = rendered.shared_origins().setter_of(&need.place);
            let set_by = setter.unwrap_or_else(|| format!("MachineConfig {}", rendered.name()));
            Floor { spec: need.spec, field: need.place.to_string(), set_by }
        });
        let changed = match config {
            Cow::Owned(config) => Some(config),
            Cow::Borrowed(_) => None,
        };
        Self { rendered: rendered.clone(), changed, native, floor, embedded }
    }

    /// Returns the spec that the config was rendered in.
    pub fn native_spec(&self) -> Spec {
        self.native
    }

    /// Yields the specs that [`Self::at`] succeeds for, oldest first.
    pub fn specs(&self) -> impl Iterator<Item = Spec> {
        Spec::ALL.into_iter().filter(|spec| self.floor.as_ref().is_none_or(|floor| floor.spec <= *spec))
    }

    /// Writes the config in a spec, as compact JSON.
    pub fn at(&self, spec: Spec) -> Result<Vec<u8>, Inexpressible> {
        if let Some(floor) = &self.floor
            && floor.spec > spec
        {
            return Err(Inexpressible { asked: spec, floor: floor.clone() });
        }
        let mut config = Cow::Borrowed(self.changed.as_ref().unwrap_or(self.rendered.config()));
        if spec == Spec::V2_2 {
            config = Cow::Owned(ignition::write(&config, spec));
        } else if spec > self.native && nodes(&config).any(|(_, node)| has_special_bits(node.value)) {
            mask_special_bits(config.to_mut());
        }
        // No spec 3 changes a unit, nor a file that it can express, so only the rest is copied and translated.
        let mut rest = without(&config, &["storage", "systemd"]);
        rest["storage"] = without(&config["storage"], &["files"]);
        if spec != Spec::V2_2 {
            rest = ignition::write(&rest, spec);
        }
        let storage = remove(&mut rest, "storage");
        let files = items(&config["storage"]["files"]);

        let mut out = JsonWriter(opened(&rest).trim_end_matches(',').into());
        out.0.reserve(room_for_json(&config));
        if !files.is_empty() {
            out.text(",\"storage\":").text(&opened(&storage)).text("\"files\":[");
            self.write_files(files, spec, &mut out);
            out.text("]}");
        } else if !storage.as_object().is_none_or(Map::is_empty) {
            out.text(",\"storage\":").value(&storage);
        }
        if let Some(systemd) = config.get("systemd") {
            out.text(",\"systemd\":").value(systemd);
        }
        out.text("}");
        Ok(out.0)
    }

    /// The daemon's two MachineConfig files are last, and have no contents yet.
    fn write_files(&self, files: &[Value], spec: Spec, out: &mut JsonWriter) {
        let (Some(embedded), Some((finished, unfinished))) = (&self.embedded, files.split_last_chunk::<2>()) else {
            out.values(files);
            return;
        };
        out.values(finished);
        let before = embedded.before_config();
        let after = embedded.after_config(spec);
        for (file, config) in unfinished.iter().zip([embedded.config(), Embedded::empty_config(spec)]) {
            out.text(",").text(&opened(&without(file, &["contents"]))).text("\"contents\":{\"source\":\"data:,");
            out.text(&before).text(&config).text(&after).text("\"}}");
        }
    }
}

fn is_added_kernel_arguments(place: &Place) -> bool {
    let [Step::Field(section), Step::Field(list)] = &place.0[..] else { return false };
    section == "kernelArguments" && list == "shouldExist"
}

fn without(mapping: &Value, keys: &[&str]) -> Value {
    let kept = mapping.as_object().into_iter().flatten().filter(|(key, _)| !keys.contains(&key.as_str()));
    kept.map(|(key, value)| (key.clone(), value.clone())).collect()
}

struct JsonWriter(Vec<u8>);

impl JsonWriter {
    fn text(&mut self, text: &str) -> &mut Self {
        self.0.extend_from_slice(text.as_bytes());
        self
    }

    fn value(&mut self, value: &Value) {
        // A vector takes every write.
        let _ = serde_json::to_writer(&mut self.0, value);
    }

    /// Writes the values with commas between them.
    fn values(&mut self, values: &[Value]) {
        for (position, value) in values.iter().enumerate() {
            if position > 0 {
                self.text(",");
            }
            self.value(value);
        }
    }
}
