//! Validates disks, partitions, RAID arrays and filesystems.

use std::collections::{HashMap, HashSet};

use super::{needs_spec, refuse_long_label};
use crate::ignition::path;
use crate::rule::Rule;
use crate::schema::{At, Problems};
use crate::spec::Spec;

pub fn validate(storage: At, spec: Spec, problems: &mut Problems) {
    let mut disks = HashMap::new();
    for disk in storage.get("disks").items() {
        validate_disk(disk, problems);
        disks.insert(disk.get("device").text(), disk);
    }
    for array in storage.get("raid").items() {
        validate_raid(array, problems);
    }
    for filesystem in storage.get("filesystems").items() {
        validate_filesystem(filesystem, spec, problems);
        let device = filesystem.get("device");
        let Some(disk) = disks.get(device.text()) else { continue };
        if disk.get("partitions").is_given() {
            let cause = "it is a whole disk, so the filesystem overwrites that disk's partitions";
            problems.warn(Rule::WholeDisk, device, cause);
        } else if disk.get("wipeTable").is_given() && !filesystem.get("wipeFilesystem").is_given() {
            let cause = "the disk's wipeTable wipes this filesystem, though wipeFilesystem is not set";
            problems.warn(Rule::WholeDisk, device, cause);
        }
    }
}

fn validate_disk(disk: At, problems: &mut Problems) {
    problems.check(disk.get("device"), path::check(disk.get("device").text()));
    let mut labels = HashSet::new();
    let mut extents = Vec::new();
    for partition in disk.get("partitions").items() {
        validate_partition(partition, problems);
        let label = partition.get("label");
        let is_repeated = label.is_set() && !labels.insert(label.text());
        problems.error_if(is_repeated, label, "another partition has it too");
        if let Some(start) = partition.get("startMiB").value.as_i64()
            && start != 0
            && let Some(size) = partition.get("sizeMiB").value.as_i64()
        {
            extents.push((start, start.saturating_add(size.max(1) - 1), partition));
        }
    }
    extents.sort_by_key(|(start, ..)| *start);
    let mut used_to = None;
    for (start, end, partition) in extents {
        problems.error_if(used_to >= Some(start), partition, "it overlaps another partition");
        used_to = used_to.max(Some(end));
    }
}

fn validate_partition(partition: At, problems: &mut Problems) {
    let label = partition.get("label");
    let described = ["label", "startMiB", "sizeMiB"].iter().any(|name| partition.get(name).is_set())
        || ["guid", "typeGuid"].iter().any(|name| partition.get(name).is_given());
    let removed = partition.get("shouldExist").value == false;
    problems.error_if(removed && described, partition, "with shouldExist false it can have only a number");
    let is_identified = partition.get("number").is_given() || label.is_set();
    problems.error_if(!is_identified, partition, "it needs a number or a label");
    refuse_long_label(label, 36, problems);
    problems.error_if(label.text().contains(':'), label, "it cannot hold a colon");
    for guid in [partition.get("guid"), partition.get("typeGuid")].into_iter().filter(At::is_given) {
        let well_formed = guid.text().split('-').map(str::len).eq([8, 4, 4, 4, 12])
            && guid.text().bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit());
        problems.error_if(!well_formed, guid, "it must be a GUID, hex digits in groups of 8-4-4-4-12");
    }
}

fn validate_raid(array: At, problems: &mut Problems) {
    let level = array.get("level");
    let spares = array.get("spares");
    let devices = array.get("devices");
    match level.text() {
        "linear" | "stripe" | "raid0" | "0" => problems.error_if(spares.is_given(), spares, "this level has none"),
        "mirror" | "raid1" | "1" | "raid4" | "4" | "raid5" | "5" | "raid6" | "6" | "raid10" | "10" => {}
        _ => {
            problems.error(level, "it must be linear, raid0, raid1, raid4, raid5, raid6 or raid10");
        }
    }
    problems.error_if(!devices.is_given(), devices, "there must be at least one");
    for device in devices.items() {
        problems.check(device, path::check(device.text()));
    }
}

fn validate_filesystem(filesystem: At, spec: Spec, problems: &mut Problems) {
    let device = filesystem.get("device");
    let mount_point = filesystem.get("path");
    let format = filesystem.get("format");
    problems.check(device, path::check(device.text()));
    if mount_point.is_given() {
        problems.check(mount_point, path::check(mount_point.text()));
    }
    let label = filesystem.get("label");
    match format.text() {
        "btrfs" => refuse_long_label(label, 256, problems),
        "ext4" => refuse_long_label(label, 16, problems),
        "swap" => refuse_long_label(label, 15, problems),
        "vfat" => refuse_long_label(label, 11, problems),
        "xfs" => refuse_long_label(label, 12, problems),
        "none" => {
            problems.check(format, needs_spec("none", Spec::V3_3, spec));
        }
        "" => {
            let dependents = ["path", "label", "uuid", "wipeFilesystem", "options", "mountOptions"];
            if let Some(dependent) = dependents.iter().find(|name| filesystem.get(name).is_given()) {
                problems.error(format, format!("it is missing, and {dependent} needs it"));
            }
        }
        _ => {
            problems.error(format, "it must be btrfs, ext4, swap, vfat, xfs or none");
        }
    }
}
