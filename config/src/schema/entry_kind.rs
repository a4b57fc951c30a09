//! Lists the kinds of entry in an Ignition config that have a name, and says what each entry is called.

use serde_json::Value;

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
