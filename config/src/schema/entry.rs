//! Finds the entries of an Ignition config that people know by name, such as a file or a unit.

use serde_json::Value;

use super::{At, ENTRY_KINDS, entry_id, item_name};

pub struct Entry<'a> {
    pub noun: &'static str,
    /// A drop-in's name is `UNIT.d/NAME`, as on disk.
    pub name: String,
    pub value: &'a Value,
}

impl Entry<'_> {
    pub fn id(&self) -> String {
        entry_id(self.noun, &self.name)
    }
}

/// Returns every entry, kind by kind, with each drop-in after its unit.
pub fn entries(config: &Value) -> Vec<Entry<'_>> {
    let mut entries = Vec::new();
    for_each_entry(config, |entry, _| entries.push(entry));
    entries
}

pub fn for_each_entry<'a>(config: &'a Value, mut visit: impl FnMut(Entry<'a>, At<'a>)) {
    for kind in ENTRY_KINDS {
        for at in At::root(config).get(kind.section).get(kind.list).items() {
            let name = item_name(kind.list, at.value).unwrap_or_default();
            visit(Entry { noun: kind.noun, name: name.to_owned(), value: at.value }, at);
            for dropin in at.get("dropins").items() {
                let dropin_name = item_name("dropins", dropin.value).unwrap_or_default();
                visit(Entry { noun: "drop-in", name: format!("{name}.d/{dropin_name}"), value: dropin.value }, dropin);
            }
        }
    }
}
