//! Finds what a host's configs ask of its machine.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::hazards::layers_of;
use crate::ignition;
use crate::manifest::Rendered;
use crate::schema::{items, text_of};

/// A machine tries at most this many sources.
const MOST_SOURCES: usize = 64;
/// CoreOS gives this name to whichever disk it has started from.
pub(super) const BOOT_DISK: &str = "/dev/disk/by-id/coreos-boot-disk";
const ADMINISTRATORS: [&str; 2] = ["core", "root"];
const ADMINISTRATOR_GROUPS: [&str; 2] = ["sudo", "wheel"];

#[derive(Debug, Default)]
pub struct Needs {
    /// The config uses these whole disks, and does not create them.
    pub(super) disks: BTreeSet<String>,
    /// The config reuses whatever filesystem or LUKS volume it finds on these devices.
    pub(super) kept: BTreeSet<String>,
    /// The config leaves nothing on these devices.
    pub(super) emptied: BTreeSet<String>,
    pub sources: Vec<RemoteSource>,
    /// Only the keys of administrators are here, as they open a live system as root.
    pub ssh_keys: Vec<String>,
}

/// A URL that the host fetches in its first boot, and that can be tried with no credential and no side effect.
#[derive(Debug, PartialEq)]
pub struct RemoteSource {
    /// This says what is fetched, such as `the file /etc/motd`.
    pub purpose: String,
    pub url: String,
}

impl Needs {
    pub fn of(pool: &Rendered, overlay: &Rendered) -> Self {
        Self::of_configs(&[pool.config(), overlay.config()])
    }

    /// The host merges the configs in this order.
    pub fn of_configs(configs: &[&Value]) -> Self {
        let layers = Vec::from_iter(configs.iter().flat_map(|config| layers_of(config, without_inline_contents)));
        let merged = ignition::merge(&Vec::from_iter(&layers));
        let mut needs = Self { ssh_keys: administrators_keys(&merged), ..Self::default() };
        needs.add_storage(&merged["storage"]);
        // The live system would not go through the host's proxy, and so might get another answer.
        let proxy = &merged["ignition"]["proxy"];
        if !proxy["httpProxy"].is_string() && !proxy["httpsProxy"].is_string() {
            for config in configs {
                needs.add_source(&config["ignition"]["config"]["replace"], "the config that replaces its own");
            }
            needs.add_sources(&merged);
        }
        needs
    }

    fn add_storage(&mut self, storage: &Value) {
        let mut named = Vec::new();
        for disk in items(&storage["disks"]) {
            let device = text_of(&disk["device"]);
            named.push(device);
            if disk["wipeTable"] == true {
                self.emptied.insert(device.to_owned());
            }
        }
        let mut created = BTreeSet::new();
        for array in items(&storage["raid"]) {
            created.insert(format!("/dev/md/{}", text_of(&array["name"])));
            for member in items(&array["devices"]).iter().map(text_of) {
                named.push(member);
                self.emptied.insert(member.to_owned());
            }
        }
        let mut reformatted = BTreeSet::new();
        for filesystem in items(&storage["filesystems"]) {
            let device = text_of(&filesystem["device"]);
            named.push(device);
            if filesystem["wipeFilesystem"] == true {
                reformatted.insert(device.to_owned());
            } else if filesystem["format"] != "swap" {
                self.kept.insert(device.to_owned());
            }
        }
        for volume in items(&storage["luks"]) {
            let device = text_of(&volume["device"]);
            let name = text_of(&volume["name"]);
            let opened = [format!("/dev/mapper/{name}"), format!("/dev/disk/by-id/dm-name-{name}")];
            named.push(device);
            if volume["wipeVolume"] == true {
                self.emptied.insert(device.to_owned());
            } else if !opened.iter().any(|path| reformatted.contains(path)) {
                self.kept.insert(device.to_owned());
            }
            created.extend(opened);
        }
        self.emptied.extend(reformatted);
        self.kept.retain(|device| !created.contains(device) && !self.emptied.contains(device));
        self.disks = named.into_iter().filter(|device| names_a_whole_disk(device)).map(str::to_owned).collect();
    }

    fn add_sources(&mut self, config: &Value) {
        let section = &config["ignition"];
        for merged in items(&section["config"]["merge"]) {
            self.add_source(merged, "a config that it merges");
        }
        for authority in items(&section["security"]["tls"]["certificateAuthorities"]) {
            self.add_source(authority, "a certificate authority");
        }
        for volume in items(&config["storage"]["luks"]) {
            self.add_source(&volume["keyFile"], &format!("the key of the LUKS volume {}", text_of(&volume["name"])));
        }
        for file in items(&config["storage"]["files"]) {
            for resource in [&file["contents"]].into_iter().chain(items(&file["append"])) {
                self.add_source(resource, &format!("the file {}", text_of(&file["path"])));
            }
        }
    }

    /// A URL with a query, a password or headers may be good for one use only, and must not be given away.
    fn add_source(&mut self, resource: &Value, purpose: &str) {
        let url = text_of(&resource["source"]);
        let Some(rest) = url.strip_prefix("http://").or(url.strip_prefix("https://")) else { return };
        let has_login = rest.split('/').next().is_some_and(|authority| authority.contains('@'));
        let is_public = !has_login && !url.contains('?') && items(&resource["httpHeaders"]).is_empty();
        let is_new = self.sources.iter().all(|known| known.url != url);
        if is_public && is_new && self.sources.len() < MOST_SOURCES {
            self.sources.push(RemoteSource { purpose: purpose.to_owned(), url: url.to_owned() });
        }
    }
}

/// Copies what is of use here. Inline contents may be large, and only need to hide an earlier config's URL.
fn without_inline_contents(config: &Value) -> Value {
    let outline = |resource: &Value| {
        if text_of(&resource["source"]).starts_with("data:") { json!({"source": "data:,"}) } else { resource.clone() }
    };
    let mut files = Vec::new();
    for file in items(&config["storage"]["files"]) {
        let mut copy =
            json!({"path": file["path"], "append": Vec::from_iter(items(&file["append"]).iter().map(outline))});
        if let Some(contents) = file.get("contents") {
            copy["contents"] = outline(contents);
        }
        files.push(copy);
    }
    let mut layer = json!({"storage": {"files": files}});
    for list in ["disks", "raid", "luks", "filesystems"] {
        if let Some(entries) = config["storage"].get(list) {
            layer["storage"][list] = entries.clone();
        }
    }
    for section in ["ignition", "passwd"] {
        if let Some(fields) = config.get(section) {
            layer[section] = fields.clone();
        }
    }
    layer
}

fn administrators_keys(config: &Value) -> Vec<String> {
    let mut keys = Vec::new();
    for user in items(&config["passwd"]["users"]) {
        let is_in_group = items(&user["groups"]).iter().any(|group| ADMINISTRATOR_GROUPS.contains(&text_of(group)));
        let is_administrator = ADMINISTRATORS.contains(&text_of(&user["name"])) || is_in_group;
        if !is_administrator || user["shouldExist"] == false {
            continue;
        }
        for key in items(&user["sshAuthorizedKeys"]).iter().map(text_of) {
            if keys.iter().all(|known| known != key) {
                keys.push(key.to_owned());
            }
        }
    }
    keys
}

/// Tells by its spelling whether a path names a whole disk that must be there before Ignition runs.
fn names_a_whole_disk(path: &str) -> bool {
    if let Some(id) = path.strip_prefix("/dev/disk/by-id/").or(path.strip_prefix("/dev/disk/by-path/")) {
        let is_partition = id.rsplit_once("-part").is_some_and(|(_, number)| number.parse::<u16>().is_ok());
        let is_assembled = ["dm-", "md-", "lvm-"].iter().any(|start| id.starts_with(start));
        return path != BOOT_DISK && !is_partition && !is_assembled;
    }
    let Some(name) = path.strip_prefix("/dev/") else { return false };
    if ["sd", "vd", "xvd", "hd"].iter().any(|start| name.starts_with(start)) {
        return name.bytes().all(|byte| byte.is_ascii_lowercase());
    }
    (name.starts_with("nvme") || name.starts_with("mmcblk")) && !name.contains('p')
}
