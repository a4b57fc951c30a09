//! Layouts that destroy the system that is booting, or leave it no room.

use std::collections::HashSet;

use super::wipes::wiped_devices;
use super::{Host, Os};
use crate::rule::Rule;
use crate::schema::{At, Problems};

const BOOT_DISK: &str = "/dev/disk/by-id/coreos-boot-disk";
/// The partitions of CoreOS's image, with their numbers.
const COREOS_PARTITIONS: [(&str, i64); 5] =
    [("BIOS-BOOT", 1), ("PowerPC-PReP-boot", 1), ("EFI-SYSTEM", 2), ("boot", 3), ("root", 4)];
const SMALLEST_ROOT_MIB: i64 = 8192;

pub fn check(host: &Host, problems: &mut Problems) {
    let has_filesystem = |label: &str| host.list("storage", "filesystems").any(|it| it.get("label").text() == label);
    let labels: &[&str] = match host.os {
        Os::Ostree => &["root", "boot"],
        Os::Flatcar => &["ROOT", "OEM", "USR-A"],
        Os::Other => return,
    };
    for label in labels.iter().filter(|label| !has_filesystem(label)) {
        let devices = ["label", "partlabel"].map(|kind| format!("/dev/disk/by-{kind}/{label}"));
        for device in overwritten_devices(host).filter(|device| devices.iter().any(|known| known == device.text())) {
            let cause = format!("this wipes the system's own partition, and no filesystem gets its label {label}");
            problems.warn(Rule::BootDisk, device, cause);
        }
    }
    if host.os != Os::Ostree {
        return;
    }
    let makes_root = has_filesystem("root");
    for device in overwritten_devices(host).filter(|device| device.text() == BOOT_DISK) {
        problems.warn(
            Rule::BootDisk,
            device,
            "this overwrites all of coreos-boot-disk, with the system on it; use a partition",
        );
    }
    for disk in host.list("storage", "disks") {
        let (partitions, wipes_table) = (disk.get("partitions").items(), disk.get("wipeTable"));
        let root = partitions.clone().find(|partition| partition.get("label").text() == "root");
        root.into_iter().for_each(|root| check_room(root, partitions.clone(), problems));
        let is_boot_disk = disk.get("device").text() == BOOT_DISK;
        if wipes_table.is_given() {
            let cause = "it erases the system that is booting, and the config makes no new root";
            problems.warn_if(is_boot_disk && root.is_none() && !makes_root, Rule::BootDisk, wipes_table, cause);
        } else {
            if is_boot_disk && !makes_root && partitions.clone().all(|it| !is_root(it)) {
                // The others start where it ends.
                partitions.clone().take(1).for_each(|first| check_start(first, problems));
            }
            let numbers = HashSet::from_iter(partitions.clone().filter_map(|it| it.get("number").value.as_i64()));
            partitions
                .for_each(|partition| check_partition(partition, &numbers, is_boot_disk && !makes_root, problems));
        }
    }
}

fn overwritten_devices<'a>(host: &Host<'a>) -> impl Iterator<Item = At<'a>> {
    wiped_devices(host.config).into_iter().filter(|wiped| !wiped.is_repartitioned).map(|wiped| wiped.device)
}

/// On a disk whose table stays, and of whose partitions the config lists these numbers.
fn check_partition(partition: At, listed: &HashSet<i64>, holds_the_system: bool, problems: &mut Problems) {
    let (label, number) = (partition.get("label"), partition.get("number").value.as_i64());
    let of_number = COREOS_PARTITIONS.iter().find(|(_, known)| Some(*known) == number).filter(|_| holds_the_system);
    match COREOS_PARTITIONS.iter().find(|(known, _)| *known == label.text()) {
        Some((name, known)) if !listed.contains(known) => {
            let cause = format!(
                "this adds a second partition labelled {name}; to change the image's own, set number to {known}"
            );
            problems.warn(Rule::PartitionNumber, label, cause);
        }
        None if let Some((name, known)) = of_number
            && (label.is_given() || partition.get("shouldExist").value == false) =>
        {
            let cause = format!("partition {known} is the system's own, {name}; number a new one 5 or higher");
            problems.warn(Rule::BootDisk, partition.get("number"), cause);
        }
        _ => {}
    }
}

fn is_root(partition: At) -> bool {
    partition.get("label").text() == "root" || partition.get("number").value == 4
}

/// On a boot disk whose root is left to grow by itself.
fn check_start(partition: At, problems: &mut Problems) {
    let is_new = partition.get("number").value.as_i64().is_none_or(|number| number > 4)
        && COREOS_PARTITIONS.iter().all(|(known, _)| *known != partition.get("label").text())
        && partition.get("shouldExist").value != false;
    let cause = "it leaves root under 8192 MiB; give it a later startMiB, or give root a sizeMiB";
    problems.warn_if(
        is_new && partition.get("startMiB").value.as_i64() < Some(SMALLEST_ROOT_MIB),
        Rule::RootSize,
        partition,
        cause,
    );
}

fn check_room<'a>(root: At, mut partitions: impl Iterator<Item = At<'a>>, problems: &mut Problems) {
    let size = root.get("sizeMiB");
    if size.is_given() {
        let is_small = size.value.as_i64() < Some(SMALLEST_ROOT_MIB);
        problems.warn_if(is_small, Rule::RootSize, size, "CoreOS needs at least 8192 MiB for root");
    } else if root.get("number").value == 4 && !root.get("resize").is_given() {
        let follows = |other: At| other.get("number").value.as_i64().is_none_or(|number| number > 4);
        let is_hemmed_in = partitions.any(|other| follows(other) && !other.get("startMiB").is_given());
        let cause =
            "root cannot grow, as another partition starts right after it; give root a sizeMiB or that one a startMiB";
        problems.warn_if(is_hemmed_in, Rule::RootSize, root, cause);
    }
}
