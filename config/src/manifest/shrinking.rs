//! A server keeps its inputs from one publish to the next. As trees, an overlay takes thirty times its text, and a large
//! file is there twice.

use std::sync::Arc;

use serde_json::Value;

use super::snapshot::Meaning;
use super::{MachineConfig, Object, Snapshot};
use crate::document::Document;
use crate::finding::Finding;
use crate::packing::{PackedText, Packer};

const CONFIG: &str = "/spec/config";
const LONG_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub(super) enum Shrunk {
    /// An overlay: its value and its file's outline, as JSON. Its MachineConfig has neither config nor labels.
    Packed(PackedText),
    /// The long strings at these places of its config are empty, and its MachineConfig has them.
    WithoutStrings(Vec<String>),
}

impl Snapshot {
    /// It renders as before, but [`Object::value`] of its MachineConfigs is no longer whole. What is shared with another
    /// snapshot stays as it is.
    pub fn shrink(&mut self, packer: &mut Packer) {
        self.index.take();
        for (own, meaning) in &mut self.objects {
            let Meaning::MachineConfig(config) = meaning else { continue };
            let Some(config) = Arc::get_mut(config) else { continue };
            *own = Object::new("", Document::default()).into();
            config.shrink(packer);
            *own = config.object.clone();
        }
        self.objects.shrink_to_fit();
        self.hosts.shrink_to_fit();
    }
}

impl MachineConfig {
    fn shrink(&mut self, packer: &mut Packer) {
        let is_sound_overlay = self.host().is_some() && !self.findings.iter().any(Finding::is_error);
        let (Some(object), Some(config)) = (Arc::get_mut(&mut self.object), &self.config) else { return };
        object.input_digest();
        let mut places = Vec::new();
        if is_sound_overlay {
            let outline = object.translated.as_mut().map(|from| from.map.outline.value.take());
            let text = Value::from_iter([object.value.take(), outline.into()]).to_string();
            object.shrunk = Some(Shrunk::Packed(packer.pack(&text)).into());
            (self.config, self.labels) = Default::default();
        } else if let Some(written) = object.value.pointer_mut(CONFIG) {
            drop_long_strings(written, &config.value, &mut String::new(), &mut places);
            object.shrunk = (!places.is_empty()).then(|| Shrunk::WithoutStrings(places).into());
        }
    }

    /// `None` if it is whole as it is.
    pub(crate) fn unpacked(&self) -> Option<Self> {
        let object = match self.object.shrunk.as_deref()? {
            Shrunk::Packed(_) => self.object.unpacked()?,
            Shrunk::WithoutStrings(places) => {
                let mut value = self.object.value.clone();
                for place in places {
                    value
                        .pointer_mut(CONFIG)?
                        .pointer_mut(place)?
                        .clone_from(self.config.as_ref()?.value.pointer(place)?);
                }
                self.object.with_value(value)
            }
        };
        Some(Self { findings: self.findings.clone(), ..Self::read(object.into()) })
    }
}

impl Object {
    /// `None` unless it is packed.
    pub(super) fn unpacked(&self) -> Option<Self> {
        let Shrunk::Packed(text) = self.shrunk.as_deref()? else { return None };
        let (value, outline) = serde_json::from_str(&text.unpack()).ok()?;
        let mut object = self.with_value(value);
        if let Some(from) = &mut object.translated {
            from.map.outline.value = outline;
        }
        Some(object)
    }

    fn with_value(&self, value: Value) -> Self {
        let mut object = Self::new(&self.file, Document { value, lines: self.lines.clone() });
        (object.translated, object.input_digest) = (self.translated.clone(), self.input_digest.clone());
        object
    }
}

/// Those that `read` has too, at the same `place`. No key of its has a slash or a tilde.
fn drop_long_strings(written: &mut Value, read: &Value, place: &mut String, places: &mut Vec<String>) {
    let mut enter = |step: &dyn std::fmt::Display, written: &mut Value, read: &Value| {
        if !read.is_null() {
            let length = place.len();
            *place += &format!("/{step}");
            drop_long_strings(written, read, place, places);
            place.truncate(length);
        }
    };
    match written {
        Value::Object(members) => members.iter_mut().for_each(|(key, member)| enter(key, member, &read[key])),
        Value::Array(items) => items.iter_mut().enumerate().for_each(|(index, item)| enter(&index, item, &read[index])),
        Value::String(text) if text.len() > LONG_BYTES && read == text => {
            *text = String::new();
            places.push(place.clone());
        }
        _ => {}
    }
}
