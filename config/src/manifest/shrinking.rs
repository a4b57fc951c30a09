//! Makes a MachineConfig take less memory, for a server, which keeps its inputs from one publish to the next.
//!
//! As a tree of values, an overlay takes thirty times its text. A large file is in a MachineConfig twice, as it was
//! written and as it was read.

use std::sync::Arc;

use mcs_packing::Packer;
use serde_json::Value;

use super::MachineConfig;
use super::object::Shrunk;
use crate::finding::{Finding, Severity};

const CONFIG_POINTER: &str = "/spec/config";
const LONG_STRING_BYTES: usize = 64 << 10;

impl MachineConfig {
    /// Does nothing if the object is shared, as its other owner expects it whole.
    pub(super) fn shrink(&mut self, packer: &mut Packer) {
        let is_sound_overlay = self.host().is_some() && !self.findings.iter().any(Finding::is_error);
        let Some(object) = Arc::get_mut(&mut self.object) else { return };
        let Some(config) = &self.config else { return };
        // The digests are of the whole object, so they are taken now.
        object.input_digest();
        if is_sound_overlay {
            object.pack(packer);
            self.config = None;
            self.labels.clear();
            return;
        }
        let Some(written) = object.value.pointer_mut(CONFIG_POINTER) else { return };
        let mut pointers = Vec::new();
        drop_long_strings(written, &config.value, "", &mut pointers);
        if !pointers.is_empty() {
            object.shrunk = Some(Shrunk::WithoutStrings(pointers).into());
        }
    }

    /// Returns the whole of a MachineConfig that was shrunk, or `None` if this one is whole.
    pub(crate) fn unpacked(&self) -> Option<Self> {
        let restored = match self.object.shrunk.as_deref()? {
            Shrunk::Packed(_) => self.object.unpacked(),
            Shrunk::WithoutStrings(pointers) => {
                self.value_with_strings(pointers).map(|value| self.object.with_value(value))
            }
        };
        let mut findings = self.findings.clone();
        if restored.is_none() {
            // This would be a fault of ours, and no host may get a config that lacks this part.
            findings.push(self.object.finding(Severity::Error, &[], "it cannot be unpacked; restart the server"));
        }
        let object = restored.map_or_else(|| self.object.clone(), Arc::new);
        Some(Self { findings, ..Self::read(object) })
    }

    fn value_with_strings(&self, pointers: &[String]) -> Option<Value> {
        let read = &self.config.as_ref()?.value;
        let mut value = self.object.value.clone();
        let written = value.pointer_mut(CONFIG_POINTER)?;
        for pointer in pointers {
            *written.pointer_mut(pointer)? = read.pointer(pointer)?.clone();
        }
        Some(value)
    }
}

/// Empties each long string that `read` has at the same place, and adds its JSON pointer to `pointers`.
///
/// `read` has only Ignition's keys, and none of those needs escaping in a pointer.
fn drop_long_strings(written: &mut Value, read: &Value, pointer: &str, pointers: &mut Vec<String>) {
    match written {
        Value::Object(members) => {
            for (key, member) in members {
                if let Some(read_member) = read.get(key) {
                    drop_long_strings(member, read_member, &format!("{pointer}/{key}"), pointers);
                }
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                if let Some(read_item) = read.get(index) {
                    drop_long_strings(item, read_item, &format!("{pointer}/{index}"), pointers);
                }
            }
        }
        Value::String(text) if text.len() > LONG_STRING_BYTES && read == text => {
            *text = String::new();
            pointers.push(pointer.to_owned());
        }
        _ => {}
    }
}
