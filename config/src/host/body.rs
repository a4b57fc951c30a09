//! Serialises a host's config in any spec, without copying its files and units first.

use std::borrow::Cow;
use std::fmt;

use serde_json::{Map, Value};

use super::daemon::{Embedded, opened};
use crate::document::room_for_json;
use crate::finding::printable;
use crate::ignition::{self, has_special_bits, mask_special_bits, needs, nodes};
use crate::manifest::Rendered;
use crate::schema::{Step, items, remove};
use crate::spec::Spec;

/// A finished config, ready to be written in any spec that can express it.
pub struct HostConfig {
    rendered: Rendered,
    /// Unless it is the render's own.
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
        let (asked, Floor { spec, field, set_by }) = (self.asked, &self.floor);
        let (field, set_by) = (printable(field), printable(set_by));
        write!(out, "spec {asked} cannot express {field}, set by {set_by}; the lowest spec that can is {spec}")
    }
}

impl std::error::Error for Inexpressible {}

impl HostConfig {
    pub(super) fn new(config: Cow<Value>, rendered: &Rendered, embedded: Option<Embedded>) -> Self {
        let native = rendered.native_spec();
        let mut needs = needs(&config, native);
        if embedded.is_some() {
            needs.retain(|need| {
                !matches!(&need.place.0[..], [Step::Field(section), Step::Field(list)]
                    if section == "kernelArguments" && list == "shouldExist")
            });
        }
        let floor = needs.iter().rev().max_by_key(|need| need.spec).map(|need| Floor {
            spec: need.spec,
            field: need.place.to_string(),
            set_by: rendered
                .shared_origins()
                .setter_of(&need.place)
                .unwrap_or_else(|| format!("MachineConfig {}", rendered.name())),
        });
        let changed = if let Cow::Owned(config) = config { Some(config) } else { None };
        Self { rendered: rendered.clone(), changed, native, floor, embedded }
    }

    /// The spec that it was rendered in.
    pub fn native_spec(&self) -> Spec {
        self.native
    }

    /// The specs that [`Self::at`] succeeds for, oldest first.
    pub fn specs(&self) -> impl Iterator<Item = Spec> {
        Spec::ALL.into_iter().filter(|spec| self.floor.as_ref().is_none_or(|floor| floor.spec <= *spec))
    }

    /// As compact JSON.
    pub fn at(&self, spec: Spec) -> Result<Vec<u8>, Inexpressible> {
        if let Some(floor) = self.floor.as_ref().filter(|floor| floor.spec > spec) {
            return Err(Inexpressible { asked: spec, floor: floor.clone() });
        }
        let mut config = Cow::Borrowed(self.changed.as_ref().unwrap_or(self.rendered.config()));
        if spec == Spec::V2_2 {
            config = Cow::Owned(ignition::write(&config, spec));
        } else if spec > self.native && nodes(&config).any(|(_, node)| has_special_bits(node.value)) {
            mask_special_bits(config.to_mut());
        }
        // No spec 3 changes a unit, nor a file that it can express.
        let mut rest = without(&config, &["storage", "systemd"]);
        rest["storage"] = without(&config["storage"], &["files"]);
        let mut rest = if spec == Spec::V2_2 { rest } else { ignition::write(&rest, spec) };
        let (storage, files) = (remove(&mut rest, "storage"), items(&config["storage"]["files"]));

        let mut out = Json(opened(&rest).trim_end_matches(',').into());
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
    fn write_files(&self, files: &[Value], spec: Spec, out: &mut Json) {
        let unfinished = self.embedded.as_ref().zip(files.split_last_chunk::<2>());
        for (position, file) in unfinished.map_or(files, |(_, (finished, _))| finished).iter().enumerate() {
            out.text(if position > 0 { "," } else { "" }).value(file);
        }
        let Some((embedded, (_, last))) = unfinished else { return };
        let (before, after) = (embedded.before_config(), embedded.after_config(spec));
        for (file, config) in last.iter().zip([embedded.config(), Embedded::empty_config(spec)]) {
            out.text(",").text(&opened(&without(file, &["contents"]))).text("\"contents\":{\"source\":\"data:,");
            out.text(&before).text(&config).text(&after).text("\"}}");
        }
    }
}

fn without(mapping: &Value, keys: &[&str]) -> Value {
    let kept = mapping.as_object().into_iter().flatten().filter(|(key, _)| !keys.contains(&key.as_str()));
    kept.map(|(key, value)| (key.clone(), value.clone())).collect()
}

struct Json(Vec<u8>);

impl Json {
    fn text(&mut self, text: &str) -> &mut Self {
        self.0.extend_from_slice(text.as_bytes());
        self
    }

    fn value(&mut self, value: &Value) {
        // A vector takes every write.
        let _ = serde_json::to_writer(&mut self.0, value);
    }
}
