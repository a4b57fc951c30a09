//! Reads specs 2.0 to 2.2 into the one model, and refuses what has no equivalent there.

use serde_json::{Value, json};

use super::{NODE_LISTS, ROOT_FILESYSTEM, model, repeats};
use crate::ignition::{Container, path};
use crate::rule::Rule;
use crate::schema::{At, Dialect, Problems, decode, items_mut, remove, text_of};
use crate::spec::Version;

pub fn raise(raw: &Value, version: Version, container: Container, problems: &mut Problems) -> Option<Value> {
    let mut config = decode(model::CONFIG, At::root(raw), Dialect::Ignition(version), problems);
    check_nodes(At::root(&config).get("storage"), container, problems);
    check_untranslatable(At::root(&config), container, problems);
    if container != Container::File && !problems.is_settled() {
        repeats::resolve_as_openshift(&mut config, problems);
    }
    if problems.is_settled() {
        return None;
    }
    for user in At::root(raw).get("passwd").get("users").items() {
        let create = user.get("create");
        problems.warn_if(create.is_set(), Rule::OldSpec, create, "it is ignored; move its fields up a level");
    }
    settle_zeroes(&mut config, version);
    translate(&mut config);
    if container == Container::File {
        repeats::fold_writes(&mut config);
    }
    Some(config)
}

/// A file on its own may be what a server wrote, with each filesystem named for its mount point.
fn is_placeable(filesystem: &str, container: Container) -> bool {
    filesystem == ROOT_FILESYSTEM || (container == Container::File && filesystem.starts_with('/'))
}

fn check_nodes(storage: At, container: Container, problems: &mut Problems) {
    problems.check_each(NODE_LISTS.into_iter().flat_map(|list| storage.get(list).items()), |node, problems| {
        let filesystem = node.get("filesystem");
        let path = node.get("path");
        let cause = "it must be root: spec 2 does not say where any other filesystem is mounted";
        problems.error_if(!is_placeable(filesystem.text(), container), filesystem, cause);
        if !path.text().starts_with('/') {
            problems.check(path, path::check(path.text()));
        }
        let contradictory = node.get("append").is_given() && node.get("overwrite").is_given();
        problems.error_if(contradictory, node, "it cannot both append and overwrite");
    });
}

fn check_untranslatable(root: At, container: Container, problems: &mut Problems) {
    let networkd = root.get("networkd").get("units");
    problems.error_if(networkd.is_given(), networkd, "spec 3 has none; write them as files in /etc/systemd/network");
    for partition in root.get("storage").get("disks").items().flat_map(|disk| disk.get("partitions").items()) {
        for sectors in [partition.get("size"), partition.get("start")] {
            problems.error_if(sectors.is_set(), sectors, "sectors cannot be translated; use spec 3 and its MiB fields");
        }
    }
    problems.check_each(root.get("storage").get("filesystems").items(), |filesystem, problems| {
        if filesystem.get("name").text() == ROOT_FILESYSTEM {
            problems.warn(Rule::OldSpec, filesystem, "a spec 2 filesystem named root is ignored; use spec 3");
        } else if container != Container::File {
            problems.error(filesystem, "spec 2 does not say where it is mounted; use spec 3 and give it a path");
        }
    });
}

/// The oldest specs cannot tell these zero values from absent ones, and what OpenShift makes of them decides a
/// rendered name.
fn settle_zeroes(config: &mut Value, version: Version) {
    if version < Version(2, 2) {
        for list in ["/storage/files", "/storage/directories"] {
            for node in items_mut(config, list) {
                fill(&mut node["mode"], 0);
            }
        }
    }
    if version < Version(2, 1) {
        for file in items_mut(config, "/storage/files") {
            fill(&mut file["user"]["id"], 0);
            fill(&mut file["group"]["id"], 0);
        }
        for user in items_mut(config, "/passwd/users").iter_mut().filter(|user| user["passwordHash"] == "") {
            remove(user, "passwordHash");
        }
    }
}

fn fill(slot: &mut Value, default: impl Into<Value>) {
    if slot.is_null() {
        *slot = default.into();
    }
}

fn translate(config: &mut Value) {
    remove(config, "networkd");
    if let Some(references) = config.pointer_mut("/ignition/config")
        && let appended @ Value::Array(_) = remove(references, "append")
    {
        references["merge"] = appended;
    }
    for unit in items_mut(config, "/systemd/units") {
        if remove(unit, "enable") == true {
            fill(&mut unit["enabled"], true);
        }
    }
    for list in NODE_LISTS {
        for node in items_mut(config, &format!("/storage/{list}")) {
            let filesystem = remove(node, "filesystem");
            let name = text_of(&filesystem);
            let mount_point = if name.starts_with('/') { name } else { "" };
            node["path"] = path::clean(&format!("{mount_point}/{}", text_of(&node["path"]))).into();
        }
    }
    for file in items_mut(config, "/storage/files") {
        translate_file(file);
    }
    if let Some(Value::Array(filesystems)) = config.pointer_mut("/storage/filesystems") {
        *filesystems = filesystems.drain(..).filter_map(translate_filesystem).collect();
    }
}

fn translate_file(file: &mut Value) {
    // An absent source is an empty file in spec 2, but a file that is left alone in spec 3.
    fill(&mut file["contents"]["source"], "");
    if remove(file, "append") == true {
        file["append"] = json!([remove(file, "contents")]);
        file["overwrite"] = false.into();
    }
    fill(&mut file["overwrite"], true);
}

fn translate_filesystem(mut filesystem: Value) -> Option<Value> {
    let name = remove(&mut filesystem, "name");
    let mut mount = remove(&mut filesystem, "mount");
    if mount.is_null() || name == ROOT_FILESYSTEM {
        return None;
    }
    if text_of(&name).starts_with('/') {
        mount["path"] = name;
    }
    Some(mount)
}
