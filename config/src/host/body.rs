//! Serialises a host's config for each spec, writing its bulky lists only once.

use std::fmt;

use serde_json::{Map, Value};

use super::daemon::{Embedded, opened};
use crate::finding::printable;
use crate::ignition::{self, has_special_bits, mask_special_bits, needs, nodes};
use crate::render::Rendered;
use crate::schema::{Step, items, remove};
use crate::spec::Spec;

/// A finished config, ready to be written in any spec that can express it.
pub struct HostConfig {
    config: Value,
    native: Spec,
    floor: Option<Floor>,
    embedded: Option<Embedded>,
    layout: Layout,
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
    pub(super) fn new(config: Value, rendered: &Rendered, embedded: Option<Embedded>) -> Self {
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
        Self { layout: Layout::of(&config, embedded.is_some()), config, native, floor, embedded }
    }

    /// The spec that it was rendered in.
    pub fn native_spec(&self) -> Spec {
        self.native
    }

    /// The specs that [`Self::at`] succeeds for, oldest first.
    pub fn specs(&self) -> impl Iterator<Item = Spec> {
        Spec::ALL.into_iter().filter(|spec| self.floor.as_ref().is_none_or(|floor| floor.spec <= *spec))
    }

    /// Compact JSON in a few parts, to be sent one after another. The large ones are the same for every spec 3.
    pub fn at(&self, spec: Spec) -> Result<Vec<Vec<u8>>, Inexpressible> {
        if let Some(floor) = self.floor.as_ref().filter(|floor| floor.spec > spec) {
            return Err(Inexpressible { asked: spec, floor: floor.clone() });
        }
        let embedded = self.embedded.as_ref();
        if spec == Spec::V2_2 {
            let layout = Layout::of(&ignition::write(&self.config, spec), embedded.is_some());
            return Ok(layout.parts(layout.rest.clone(), embedded, spec));
        }
        let masked =
            (spec > self.native && nodes(&self.config).any(|(_, node)| has_special_bits(node.value))).then(|| {
                let mut config = self.config.clone();
                mask_special_bits(&mut config);
                Layout::of(&config, embedded.is_some())
            });
        let layout = masked.as_ref().unwrap_or(&self.layout);
        Ok(layout.parts(ignition::write(&layout.rest, spec), embedded, spec))
    }
}

/// A config taken apart. No spec 3 changes a unit, nor a file that it can express.
struct Layout {
    /// The JSON of the files, with commas between them.
    files: String,
    /// The JSON of the daemon's two MachineConfig files, each up to where its contents start.
    unfinished_files: Vec<String>,
    systemd: Option<String>,
    rest: Value,
}

impl Layout {
    fn of(config: &Value, has_embedded: bool) -> Self {
        let files = items(&config["storage"]["files"]);
        let mut rest = without(config, &["storage", "systemd"]);
        rest["storage"] = without(&config["storage"], &["files"]);
        let (finished, unfinished) = files.split_at(files.len().saturating_sub(if has_embedded { 2 } else { 0 }));
        let up_to_contents =
            |file| format!("{}\"contents\":{{\"source\":\"data:,", opened(&without(file, &["contents"])));
        Self {
            files: finished.iter().map(Value::to_string).collect::<Vec<_>>().join(","),
            unfinished_files: unfinished.iter().map(up_to_contents).collect(),
            systemd: config.get("systemd").map(Value::to_string),
            rest,
        }
    }

    fn parts(&self, mut rest: Value, embedded: Option<&Embedded>, spec: Spec) -> Vec<Vec<u8>> {
        let storage = remove(&mut rest, "storage");
        let mut parts = Parts::default();
        parts.text(opened(&rest).trim_end_matches(','));
        if !self.files.is_empty() {
            parts.text(",\"storage\":").bulk(opened(&storage).as_str()).text("\"files\":[").bulk(&self.files);
            if let (Some(embedded), [content, encapsulated]) = (embedded, &self.unfinished_files[..]) {
                let (before, after) = (&embedded.before_config, &embedded.after_config(spec));
                parts.text(",").text(content).text(before).bulk(&embedded.config).text(after).text("\"}},");
                parts.text(encapsulated).text(before).text(&Embedded::empty_config(spec)).text(after).text("\"}}");
            }
            parts.text("]}");
        } else if !storage.as_object().is_none_or(Map::is_empty) {
            parts.text(",\"storage\":").bulk(&storage.to_string());
        }
        if let Some(systemd) = &self.systemd {
            parts.text(",\"systemd\":").bulk(systemd);
        }
        parts.text("}");
        parts.done.push(parts.open);
        parts.done
    }
}

fn without(mapping: &Value, keys: &[&str]) -> Value {
    let kept = mapping.as_object().into_iter().flatten().filter(|(key, _)| !keys.contains(&key.as_str()));
    kept.map(|(key, value)| (key.clone(), value.clone())).collect()
}

#[derive(Default)]
struct Parts {
    done: Vec<Vec<u8>>,
    open: Vec<u8>,
}

impl Parts {
    /// Sharing less than this saves less than one more part costs.
    const WORTH_SHARING_BYTES: usize = 1024;

    fn text(&mut self, text: &str) -> &mut Self {
        self.open.extend_from_slice(text.as_bytes());
        self
    }

    fn bulk(&mut self, text: &str) -> &mut Self {
        if text.len() < Self::WORTH_SHARING_BYTES {
            return self.text(text);
        }
        self.done.extend([std::mem::take(&mut self.open), text.into()]);
        self
    }
}
