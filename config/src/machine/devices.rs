//! Holds a machine's block devices, as `lsblk` and udev's links describe them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::finding::printable;
use crate::schema::{items, text_of};

const MOST_DEVICES: usize = 4096;
const LONGEST_TEXT_CHARS: usize = 200;
/// A live CoreOS mounts its ISO here.
const ISO_MOUNT: &str = "/run/media/iso";
/// These are the partition types of an EFI system partition, on GPT and on MBR, and of GRUB's BIOS partition.
const BOOT_PARTITION_TYPES: [&str; 3] =
    ["c12a7328-f81f-11d2-ba4b-00a0c93ec93b", "0xef", "21686148-6449-6e6f-744e-656564454649"];
const FLATCAR_PARTITIONS: [&str; 7] = ["EFI-SYSTEM", "BIOS-BOOT", "USR-A", "USR-B", "OEM", "OEM-CONFIG", "ROOT"];

/// A text that the machine did not report is empty.
#[derive(Debug, Default)]
pub(super) struct Device {
    pub path: String,
    /// The kernel's name, such as `dm-0`, is what links lead to.
    kernel_name: String,
    /// This is `lsblk`'s type, such as `disk`, `part`, `mpath`, `lvm` or `raid1`.
    pub kind: String,
    pub bytes: u64,
    pub model: String,
    pub serial: String,
    wwn: String,
    pub filesystem: String,
    pub label: String,
    pub partition_label: String,
    is_boot_partition: bool,
    pub mount_point: String,
    pub is_removable: bool,
    pub children: Vec<Device>,
}

#[derive(Debug, Default)]
pub(super) struct Devices {
    /// These are the whole devices. A multipath device stands in place of its paths.
    pub wholes: Vec<Device>,
    /// Each path leads to the position of a whole device, and to the kernel's name of what it names there.
    paths: BTreeMap<String, (usize, String)>,
}

/// What a path leads to.
#[derive(Clone, Copy)]
pub(super) struct Found<'a> {
    pub device: &'a Device,
    /// This is the device itself, or the disk that it lies on.
    pub whole: &'a Device,
}

/// Cuts a machine's text to size, and keeps it from steering a terminal.
pub(super) fn tamed(text: &str) -> String {
    let start = String::from_iter(text.trim().chars().take(LONGEST_TEXT_CHARS));
    printable(&start).chars().take(LONGEST_TEXT_CHARS).collect()
}

fn last_segment(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

impl Device {
    fn read(entry: &Value, count: &mut usize) -> Result<Self, String> {
        *count += 1;
        if *count > MOST_DEVICES {
            return Err(format!("it has more than the limit of {MOST_DEVICES} block devices"));
        }
        let text = |column: &str| tamed(text_of(&entry[column]));
        // Before version 2.33, `lsblk` writes numbers and flags as text.
        let bytes = entry["size"].as_u64().or_else(|| text("size").parse().ok());
        let is_removable = entry["rm"] == true || entry["rm"] == "1" || entry["tran"] == "usb";
        let mut children = Vec::new();
        for child in items(&entry["children"]) {
            children.push(Self::read(child, count)?);
        }
        Ok(Self {
            path: text("name"),
            kernel_name: last_segment(&text("kname")).to_owned(),
            kind: text("type"),
            bytes: bytes.unwrap_or(0),
            model: text("model"),
            serial: text("serial"),
            wwn: text("wwn"),
            filesystem: text("fstype"),
            label: text("label"),
            partition_label: text("partlabel"),
            is_boot_partition: BOOT_PARTITION_TYPES.contains(&&*text("parttype")) || entry["partflags"] == "0x80",
            mount_point: text("mountpoint"),
            is_removable,
            children,
        })
    }

    /// Lists the device, and then all that lies on it. Each comes before what lies on it in turn.
    pub fn with_descendants(&self) -> Vec<&Self> {
        let mut found = vec![self];
        for child in &self.children {
            found.extend(child.with_descendants());
        }
        found
    }

    pub fn partitions(&self) -> impl Iterator<Item = &Self> {
        self.children.iter().filter(|child| child.kind == "part")
    }

    /// Tells a disk from a drive for discs, a loop device and compressed memory.
    pub fn is_disk(&self) -> bool {
        let is_memory = ["zram", "ram"].iter().any(|start| self.kernel_name.starts_with(start));
        self.kind == "mpath" || (self.kind == "disk" && !is_memory && self.bytes > 0)
    }

    pub fn is_boot_medium(&self) -> bool {
        self.kind == "rom" || self.with_descendants().iter().any(|device| device.mount_point == ISO_MOUNT)
    }

    /// Returns whether the two are ways to one disk, which multipath has not joined.
    pub fn is_same_disk(&self, other: &Self) -> bool {
        let is_twin = !self.wwn.is_empty() && self.wwn == other.wwn && self.serial == other.serial;
        self.path == other.path || (is_twin && self.bytes == other.bytes)
    }

    /// Names the system on the disk that would get in the way of a new one.
    pub fn system(&self) -> Option<&'static str> {
        let on_it = self.with_descendants();
        // Half of a mirror has only an array's member, whose label is the array's name.
        let is_coreos_boot = |device: &&Self| device.label == "boot" || device.label.ends_with("md-boot");
        if on_it.iter().any(|device| device.partition_label == "USR-A") {
            Some("Flatcar")
        } else if on_it.iter().any(is_coreos_boot) {
            Some("CoreOS")
        } else {
            None
        }
    }

    /// Returns whether firmware might start something from the disk.
    pub fn is_bootable(&self) -> bool {
        self.system().is_some() || self.partitions().any(|partition| partition.is_boot_partition)
    }

    /// Returns whether an image of CoreOS or Flatcar brings this partition, or a mirror's copy of it.
    pub fn is_part_of_a_system(&self) -> bool {
        let mirrored_name = self.partition_label.rsplit_once('-').filter(|(_, number)| number.parse::<u8>().is_ok());
        let is_mirrored = mirrored_name.is_some_and(|(name, _)| ["bios", "esp", "boot", "root"].contains(&name));
        is_mirrored
            || self.label == "boot"
            || self.label.ends_with("md-boot")
            || ["boot", "root"].contains(&&*self.partition_label)
            || FLATCAR_PARTITIONS.contains(&&*self.partition_label)
    }
}

impl Devices {
    /// `lsblk` is that program's JSON. Each line of `links` has a link's path, a tab and its target.
    pub fn read(lsblk: &Value, links: &str) -> Result<Self, String> {
        let entries = lsblk["blockdevices"].as_array().ok_or("it has no list of block devices")?;
        let mut devices = Self::default();
        let mut by_kernel_name = BTreeMap::new();
        let mut count = 0;
        for entry in entries {
            let device = Device::read(entry, &mut count)?;
            devices.add(device, &mut by_kernel_name);
        }
        for (link, target) in links.lines().filter_map(|line| line.split_once('\t')) {
            if let Some(place) = by_kernel_name.get(last_segment(target)) {
                devices.paths.insert(tamed(link), place.clone());
            }
        }
        Ok(devices)
    }

    fn add(&mut self, mut device: Device, by_kernel_name: &mut BTreeMap<String, (usize, String)>) {
        let mut names = vec![(device.path.clone(), device.kernel_name.clone())];
        if let Some(joined) = device.children.iter().position(|child| child.kind == "mpath") {
            let multipath = device.children.swap_remove(joined);
            names.push((multipath.path.clone(), multipath.kernel_name.clone()));
            device = Device { model: device.model, serial: device.serial, wwn: device.wwn, ..multipath };
        }
        let known = by_kernel_name.get(&device.kernel_name).map(|(position, _)| *position);
        let position = known.unwrap_or(self.wholes.len());
        let mut register = |path: &str, kernel_name: &str, leads_to: &str| {
            self.paths.insert(path.to_owned(), (position, leads_to.to_owned()));
            by_kernel_name.insert(kernel_name.to_owned(), (position, leads_to.to_owned()));
        };
        for (path, kernel_name) in &names {
            register(path, kernel_name, &device.kernel_name);
        }
        if known.is_none() {
            for part in device.with_descendants() {
                register(&part.path, &part.kernel_name, &part.kernel_name);
            }
            self.wholes.push(device);
        }
    }

    pub fn find(&self, path: &str) -> Option<Found<'_>> {
        let (position, kernel_name) = self.paths.get(path)?;
        let whole = self.wholes.get(*position)?;
        let device = whole.with_descendants().into_iter().find(|device| device.kernel_name == *kernel_name)?;
        Some(Found { device, whole })
    }

    /// Lists the disks, but for the boot medium.
    pub fn disks(&self) -> impl Iterator<Item = &Device> {
        self.wholes.iter().filter(|device| device.is_disk() && !device.is_boot_medium())
    }

    /// Lists the paths that lead to the whole device, other than its own.
    pub fn other_paths_of(&self, whole: &Device) -> BTreeSet<&str> {
        let leading_there = self.paths.iter().filter(|(_, (_, kernel_name))| *kernel_name == whole.kernel_name);
        leading_there.map(|(path, _)| path.as_str()).filter(|path| *path != whole.path).collect()
    }
}
