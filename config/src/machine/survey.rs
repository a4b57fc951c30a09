//! Holds a machine's report against what its host was armed for. This decides which disks are written.

use std::collections::{BTreeMap, BTreeSet};

use sha2::{Digest, Sha256};

use super::devices::{Device, Devices, Found};
use super::hardware::{Disk, SMALLEST_DISK_BYTES, show_bytes};
use super::needs::{BOOT_DISK, Needs, RemoteSource};
use super::report::Report;
use super::stop::{Stop, StopKind};
use crate::finding::printable;
use crate::manifest::ImageOs;

const MOST_DISKS_NAMED: usize = 6;
const MOST_DEAD_SOURCES_NAMED: usize = 5;
const CORRECT_THE_ROW: &str = "correct its disk in the row, and run `fleet arm` again";

pub struct Survey<'a> {
    pub report: &'a Report,
    pub needs: &'a Needs,
    pub os: ImageOs,
    /// This is the disk in the host's row.
    pub disk: &'a str,
    /// These are the devices of `fleet arm --wipe`.
    pub also_wiped: &'a BTreeSet<String>,
    /// This has the identity of the disk that `fleet arm` showed for each path.
    pub shown_disks: &'a BTreeMap<String, String>,
    /// At these paths, `fleet arm` showed a blank disk or none.
    pub shown_blank: &'a BTreeSet<String>,
}

/// What a live system does to the disks, in this order. Each device is named by its path on the machine.
#[derive(Debug, Default, PartialEq)]
pub struct DiskWork {
    /// These are the volumes and arrays that keep the disks busy. Each comes before what it lies on.
    pub closed: Vec<Holder>,
    /// The signatures on these devices are erased.
    pub erased: Vec<String>,
    /// The system is installed to this disk.
    pub target: String,
    /// The partitions of the target with these labels are saved.
    pub saved_labels: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub enum Holder {
    Array(String),
    Mapping(String),
}

impl Survey<'_> {
    /// Returns the stops that concern disks. It also returns the work that would be done if they were accepted, unless
    /// there is no disk to work on.
    pub fn of_disks(&self) -> (Vec<Stop>, Option<DiskWork>) {
        let target = match self.target() {
            Ok(target) => target,
            Err(stop) => return (vec![stop], None),
        };
        let mut stops = Vec::new();
        let mut work = DiskWork { target: self.disk.to_owned(), ..DiskWork::default() };
        // The row may name one of the paths that multipath has joined, and those are busy.
        if target.kind == "mpath" {
            work.target.clone_from(&target.path);
        }
        if target.bytes < SMALLEST_DISK_BYTES {
            let cause =
                format!("its disk {} is too small, with {}; {}", self.disk, show_bytes(target.bytes), self.its_disks());
            stops.push(Stop::new(StopKind::SmallDisk, &cause, "correct its disk in the row"));
        }
        stops.extend(self.missing_disks());
        stops.extend(self.changed_disks());
        stops.extend(self.filled_disks());
        self.keep_data(target, &mut stops, &mut work);
        close_holders(target, &mut work);
        // The new partitions start where the old ones did, so the members of an old mirror would be found again.
        let is_in_mirror = |part: &&Device| part.is_part_of_a_system() && part.filesystem == "linux_raid_member";
        work.erased.extend(target.partitions().filter(is_in_mirror).map(|part| part.path.clone()));
        self.clear_other_disks(target, &mut stops, &mut work);
        (stops, Some(work))
    }

    fn devices(&self) -> &Devices {
        &self.report.devices
    }

    fn target(&self) -> Result<&Device, Stop> {
        let disk = self.disk;
        let cause = match self.devices().find(disk) {
            None => format!("it has no {disk}"),
            Some(Found { whole, .. }) if whole.is_boot_medium() => format!("{disk} is the medium that it started from"),
            Some(Found { device, whole }) if device.kind == "part" => {
                format!("{disk} is a partition of {}", whole.path)
            }
            Some(Found { device, .. }) => return Ok(device),
        };
        Err(Stop::new(StopKind::UnusableDisk, &format!("{cause}; {}", self.its_disks()), CORRECT_THE_ROW))
    }

    fn its_disks(&self) -> String {
        let disks = &self.report.hardware.disks;
        if disks.is_empty() {
            return "it has no disk at all".to_owned();
        }
        let describe = |disk: &Disk| format!("{} ({})", disk.path, show_bytes(disk.bytes));
        let named = Vec::from_iter(disks.iter().take(MOST_DISKS_NAMED).map(describe)).join(", ");
        let more = if disks.len() > MOST_DISKS_NAMED { " and more, which `fleet show` lists" } else { "" };
        format!("it has {named}{more}")
    }

    fn missing_disks(&self) -> Vec<Stop> {
        let mut stops = Vec::new();
        for disk in self.needs.disks.iter().filter(|disk| self.devices().find(disk).is_none()) {
            let cause = format!("its config names {}, which is missing; {}", printable(disk), self.its_disks());
            stops.push(Stop::new(StopKind::MissingDataDisk, &cause, "correct the config"));
        }
        for disk in self.also_wiped.iter().filter(|disk| self.devices().find(disk).is_none()) {
            let cause = format!("--wipe names {disk}, which is missing; {}", self.its_disks());
            stops.push(Stop::new(StopKind::MissingDataDisk, &cause, "correct that"));
        }
        stops
    }

    fn changed_disks(&self) -> Vec<Stop> {
        let mut stops = Vec::new();
        for (path, shown) in self.shown_disks {
            let Some(found) = self.devices().find(path) else { continue };
            let present = Disk::of(found.whole, self.devices()).identity();
            if present != *shown {
                let cause = format!("{} had {shown}, and now leads to a disk with {present}", printable(path));
                stops.push(Stop::new(StopKind::OtherDisk, &cause, "name the disk by a path in /dev/disk/by-id/"));
            }
        }
        stops
    }

    /// Two disks with no serial and the same size may have swapped their names, and only their contents tell.
    fn filled_disks(&self) -> Vec<Stop> {
        let mut stops = Vec::new();
        for path in self.shown_blank {
            let Some(found) = self.devices().find(path).filter(|found| found.device.is_disk()) else { continue };
            if let Some(contents) = Disk::of(found.device, self.devices()).holds {
                let cause =
                    format!("{} was blank or missing when it was armed, and now holds {contents}", printable(path));
                stops.push(Stop::new(StopKind::OtherDisk, &cause, "check that this is the right disk"));
            }
        }
        stops
    }

    /// Finds a device of the config. `coreos-boot-disk` exists only in an installed system, where it is the target.
    fn find_in_config<'a>(&'a self, path: &str, target: &'a Device) -> Option<Found<'a>> {
        let Some(rest) = path.strip_prefix(BOOT_DISK) else { return self.devices().find(path) };
        let Some(number) = rest.strip_prefix("-part") else { return Some(Found { device: target, whole: target }) };
        let is_that = |part: &&Device| {
            let stem = part.path.trim_end_matches(|letter: char| letter.is_ascii_digit());
            part.path[stem.len()..] == *number
        };
        Some(Found { device: target.partitions().find(is_that)?, whole: target })
    }

    fn is_emptied_by_config(&self, device: &Device, target: &Device) -> bool {
        let leads_there =
            |path: &String| self.find_in_config(path, target).is_some_and(|found| found.device.is_same_disk(device));
        self.needs.emptied.iter().any(leads_there)
    }

    fn keep_data(&self, target: &Device, stops: &mut Vec<Stop>, work: &mut DiskWork) {
        if self.is_emptied_by_config(target, target) {
            return;
        }
        for path in &self.needs.kept {
            let Some(Found { device, .. }) = self.find_in_config(path, target) else { continue };
            let is_beneath = |base: &&Device| base.with_descendants().iter().any(|above| above.path == device.path);
            let partition = target.partitions().find(is_beneath);
            let is_on_target = is_beneath(&target) || device.is_same_disk(target);
            let is_the_systems = partition.is_some_and(Device::is_part_of_a_system);
            if !is_on_target || is_the_systems || device.filesystem.is_empty() {
                continue;
            }
            // The installer reads a comma as the end of a label.
            let label =
                partition.map(|part| &part.partition_label).filter(|label| !label.is_empty() && !label.contains(','));
            if let (Some(label), ImageOs::FedoraCoreos) = (label, self.os) {
                work.saved_labels.push(label.clone());
                continue;
            }
            let cause = format!(
                "its config keeps the {} on {}, which lies on its disk {}, and the installer cannot save it",
                device.filesystem,
                printable(path),
                self.disk
            );
            stops.push(Stop::new(StopKind::KeptData, &cause, "copy the data away, or install to another disk"));
        }
    }

    fn clear_other_disks(&self, target: &Device, stops: &mut Vec<Stop>, work: &mut DiskWork) {
        let mut wiped_disks = Vec::new();
        for found in self.also_wiped.iter().filter_map(|path| self.devices().find(path)) {
            if !found.whole.is_same_disk(target) && !found.whole.is_boot_medium() {
                erase(found.device, |_| true, work);
                wiped_disks.push(found.device);
            }
        }
        // An array that is the target lies on disks of its own.
        let is_under_target = |disk: &Device| disk.with_descendants().iter().any(|above| above.path == target.path);
        for disk in self.devices().disks().filter(|disk| !disk.is_same_disk(target) && !is_under_target(disk)) {
            let Some(system) = disk.system() else { continue };
            if wiped_disks.iter().any(|wiped| wiped.is_same_disk(disk)) {
                continue;
            }
            // Ignition would wipe it only after the firmware had started it. A filesystem of data outlives a new table.
            if self.is_emptied_by_config(disk, target) {
                erase(disk, Device::is_part_of_a_system, work);
                continue;
            }
            let described = Disk::of(disk, self.devices());
            let lasting_path = described.id.as_ref().unwrap_or(&described.path);
            let cause =
                format!("another disk, {}, holds a {system}, which would get in the way of the new one", disk.path);
            stops.push(Stop::new(
                StopKind::SecondSystem,
                &cause,
                &format!("`fleet arm NAME --wipe {lasting_path}` wipes it"),
            ));
        }
    }

    /// Returns the sources that the machine has yet to try, each with the key that it reports the status under. A
    /// status is good for one `round`.
    pub fn untried_sources(&self, round: &str) -> Vec<(String, &str)> {
        let keyed = self.needs.sources.iter().map(|source| (source_key(source, round), source.url.as_str()));
        keyed.filter(|(key, _)| !self.report.source_statuses.contains_key(key)).collect()
    }

    /// Ignition gives up at a 4xx, and tries again after any other failure.
    pub fn dead_sources(&self, round: &str) -> Vec<Stop> {
        let mut stops = Vec::new();
        for source in &self.needs.sources {
            if let Some(status @ 400..500) = self.report.source_statuses.get(&source_key(source, round)) {
                let cause = format!("the source of {} answers it with {status}", printable(&source.purpose));
                stops.push(Stop::new(StopKind::DeadSource, &cause, "correct the URL"));
            }
        }
        stops.truncate(MOST_DEAD_SOURCES_NAMED);
        stops
    }
}

fn source_key(source: &RemoteSource, round: &str) -> String {
    hex::encode(&Sha256::digest(format!("{round} {}", source.url))[..8])
}

fn close_holders(device: &Device, work: &mut DiskWork) {
    for above in device.with_descendants().into_iter().skip(1).rev() {
        let holder = match above.kind.as_str() {
            "lvm" | "crypt" => Holder::Mapping(above.path.clone()),
            kind if kind.starts_with("raid") || kind == "md" || kind == "linear" => Holder::Array(above.path.clone()),
            _ => continue,
        };
        if !work.closed.contains(&holder) {
            work.closed.push(holder);
        }
    }
}

/// Erases the chosen partitions of a device, and then its own table or filesystem.
fn erase(device: &Device, is_chosen: impl Fn(&Device) -> bool, work: &mut DiskWork) {
    close_holders(device, work);
    work.erased.extend(device.partitions().filter(|part| is_chosen(part)).map(|part| part.path.clone()));
    work.erased.push(device.path.clone());
}
