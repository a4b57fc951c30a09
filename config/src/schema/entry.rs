//! Finds the entries of an Ignition config that people know by name, such as a file or a unit.

use serde_json::Value;

use super::At;
use crate::limits::LONGEST_PATH_BYTES;

pub struct EntryKind {
    pub section: &'static str,
    pub list: &'static str,
    pub noun: &'static str,
    name_field: &'static str,
}

const fn kind(section: &'static str, list: &'static str, noun: &'static str, name_field: &'static str) -> EntryKind {
    EntryKind { section, list, noun, name_field }
}

pub const ENTRY_KINDS: &[EntryKind] = &[
    kind("storage", "files", "file", "path"),
    kind("storage", "directories", "directory", "path"),
    kind("storage", "links", "link", "path"),
    kind("systemd", "units", "unit", "name"),
    kind("passwd", "users", "user", "name"),
    kind("passwd", "groups", "group", "name"),
    kind("storage", "disks", "disk", "device"),
    kind("storage", "raid", "RAID array", "name"),
    kind("storage", "luks", "LUKS volume", "name"),
    kind("storage", "filesystems", "filesystem", "device"),
];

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

/// Files, directories and links replace one another, so they share their ids.
pub fn entry_id(noun: &str, name: &str) -> String {
    let namespace = if matches!(noun, "file" | "directory" | "link") { "path" } else { noun };
    [namespace, " ", name].concat()
}

/// What an item of the named list is called, where that is safe to show.
pub fn item_name<'a>(list: &str, item: &'a Value) -> Option<&'a str> {
    let name_field = match list {
        "dropins" => "name",
        "partitions" => "label",
        _ => ENTRY_KINDS.iter().find(|kind| kind.list == list)?.name_field,
    };
    item[name_field].as_str().filter(|name| (1..=LONGEST_PATH_BYTES).contains(&name.len()))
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
