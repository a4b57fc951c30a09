//! Expands `with_mount_unit` into mount and swap units.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::Expansion;
use crate::ignition::unit_file::escape_path;
use crate::schema::At;
use crate::spec::Spec;

impl Expansion<'_> {
    pub(super) fn expand_mount_units(&mut self, storage: At) {
        let volumes = storage.get("luks").items().filter(|volume| volume.get("clevis").get("tang").is_given());
        let unlocked_over_the_network: HashSet<_> = volumes.map(|volume| volume.get("name").text()).collect();
        let mut units = Vec::new();
        let mut names = HashSet::new();
        for filesystem in storage.get("filesystems").items() {
            if !filesystem.get("withMountUnit").is_given() {
                continue;
            }
            let format = filesystem.get("format");
            let path = filesystem.get("path");
            let is_swap = format.text() == "swap" && self.spec.ignition() >= Spec::V3_3;
            self.problems.error_if(!format.is_given(), format, "it is missing, and with_mount_unit needs it");
            self.problems.error_if(!path.is_given() && !is_swap, path, "it is missing, and with_mount_unit needs it");
            let is_writable = matches!(path.text().split('/').take(2).collect::<Vec<_>>()[..], ["", "etc" | "var"]);
            let is_forbidden = self.spec.is_fcos_since(6) && path.is_set() && !is_writable;
            self.problems.error_if(is_forbidden, path, "a mount unit's path must be under /etc or /var");

            let device = filesystem.get("device").text();
            let volume = device.strip_prefix("/dev/mapper/").or(device.strip_prefix("/dev/disk/by-id/dm-name-"));
            let is_remote = volume.is_some_and(|name| unlocked_over_the_network.contains(name));
            let unit = unit(filesystem, is_swap, is_remote);
            let is_new = names.insert(unit["name"].to_string());
            self.problems.error_if(!is_new, path, "another filesystem with a mount unit has it too");
            units.push((filesystem.get("withMountUnit").place(), json!({"systemd": {"units": [unit]}})));
        }
        self.merge_beneath(units);
    }
}

/// The settings are those of Butane's units, on which users' drop-ins depend.
fn unit(filesystem: At, is_swap: bool, is_remote: bool) -> Value {
    let device = filesystem.get("device").text();
    let path = filesystem.get("path").text();
    let format = filesystem.get("format").text();
    let mut options: Vec<_> = filesystem.get("mountOptions").items().map(|option| option.text()).collect();
    if is_remote {
        options.push("_netdev");
    }

    let mut contents = "# From with_mount_unit\n".to_owned();
    let name;
    let target;
    if is_swap {
        name = escape_path(device) + ".swap";
        target = "swap";
        contents += &format!("[Swap]\nWhat={device}\n");
    } else {
        name = escape_path(path) + ".mount";
        target = if is_remote { "remote-fs" } else { "local-fs" };
        let fsck = format!("systemd-fsck@{}.service", escape_path(device));
        contents += &format!("[Unit]\nRequires={fsck}\nAfter={fsck}\n\n");
        contents += &format!("[Mount]\nWhere={path}\nWhat={device}\nType={format}\n");
    }
    if !options.is_empty() {
        contents += &format!("Options={}\n", options.join(","));
    }
    contents += &format!("\n[Install]\nRequiredBy={target}.target\n");
    json!({"name": name, "enabled": true, "contents": contents})
}
