//! Expands `boot_device` into the partitions, arrays, volume and filesystems of a mirrored or encrypted boot disk.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::Expansion;
use crate::butane_spec::ButaneSpec;
use crate::rule::Rule;
use crate::schema::{At, Problems};

/// A partition of a boot disk. Its values must be those of CoreOS's own disk image.
#[derive(Clone, Copy, PartialEq)]
struct Partition {
    label_stem: &'static str,
    size_mib: Option<u32>,
    type_guid: Option<&'static str>,
}

const BIOS: Partition =
    Partition { label_stem: "bios", size_mib: Some(1), type_guid: Some("21686148-6449-6E6F-744E-656564454649") };
const PREP: Partition =
    Partition { label_stem: "prep", size_mib: Some(4), type_guid: Some("9E1A2D38-C612-4316-AA26-8B49521E5A8B") };
const ESP: Partition =
    Partition { label_stem: "esp", size_mib: Some(127), type_guid: Some("C12A7328-F81F-11D2-BA4B-00A0C93EC93B") };
const RESERVED: Partition =
    Partition { label_stem: "reserved", size_mib: Some(1), type_guid: Some("8DA63339-0007-60C0-C436-083AC8230908") };
const BOOT: Partition = Partition { label_stem: "boot", size_mib: Some(384), type_guid: None };
const ROOT: Partition = Partition { label_stem: "root", size_mib: None, type_guid: None };

/// A layout in which the user names the boot disk.
struct NamedDisk {
    layout: &'static str,
    device_prefix: &'static str,
    root_partition: u8,
}

const NAMED_DISKS: [NamedDisk; 2] = [
    NamedDisk { layout: "s390x-eckd", device_prefix: "/dev/dasd", root_partition: 2 },
    NamedDisk { layout: "s390x-zfcp", device_prefix: "/dev/sd", root_partition: 4 },
];

fn named_disk(layout: &str) -> Option<&'static NamedDisk> {
    NAMED_DISKS.iter().find(|disk| disk.layout == layout)
}

impl Expansion<'_> {
    pub(super) fn expand_boot_device(&mut self, boot_device: At) {
        validate(boot_device, self.spec, &mut self.problems);
        let layout = boot_device.get("layout").text();
        let luks = boot_device.get("luks");
        let mirror = boot_device.get("mirror");
        let mut layers = Vec::new();
        let mut root_device = None;
        for (device, number) in mirror.get("devices").items().zip(1..) {
            layers.push((device.place(), mirrored_disk(device.text(), number, layout)));
        }
        if !layers.is_empty() {
            let array = |stem: &str| {
                let devices = Vec::from_iter((1..=layers.len()).map(|number| by_label(stem, number)));
                json!({"name": format!("md-{stem}"), "level": "raid1", "devices": devices})
            };
            let mut arrays = [array("boot"), array("root")];
            // With the superblock at the end, a boot loader reads each half as a plain filesystem.
            arrays[0]["options"] = json!(["--metadata=1.0"]);
            let boot = filesystem("/dev/md/md-boot", "ext4", "boot");
            layers.push((mirror.place(), json!({"storage": {"raid": arrays, "filesystems": [boot]}})));
            root_device = Some("/dev/md/md-root");
        }
        if has_unlock_method(luks) {
            let device = match named_disk(layout) {
                Some(disk) => format!("{}{}", luks.get("device").text(), disk.root_partition),
                None => root_device.unwrap_or("/dev/disk/by-partlabel/root").to_owned(),
            };
            layers.push((luks.place(), json!({"storage": {"luks": [volume(luks, &device)]}})));
            root_device = Some("/dev/mapper/root");
        }
        if let Some(device) = root_device {
            let root = filesystem(device, "xfs", "root");
            layers.push((boot_device.place(), json!({"storage": {"filesystems": [root]}})));
        }
        self.merge_beneath(layers);
    }
}

fn has_unlock_method(luks: At) -> bool {
    [luks.get("tpm2"), luks.get("tang"), luks.get("cex").get("enabled")].iter().any(At::is_given)
}

fn validate(boot_device: At, spec: ButaneSpec, problems: &mut Problems) {
    let layout = boot_device.get("layout");
    let luks = boot_device.get("luks");
    let devices = boot_device.get("mirror").get("devices");
    let disk = luks.get("device");
    let cex = luks.get("cex").get("enabled");

    let is_s390x = matches!(layout.text(), "s390x-eckd" | "s390x-virt" | "s390x-zfcp") && spec.is_coreos_since(6);
    if layout.is_set() && !is_s390x && !matches!(layout.text(), "aarch64" | "ppc64le" | "x86_64") {
        let more = if spec.is_coreos_since(6) { ", s390x-eckd, s390x-virt, s390x-zfcp" } else { "" };
        problems.error(layout, format!("it must be aarch64, ppc64le{more} or x86_64"));
    }
    if is_s390x && let Some(NamedDisk { layout, device_prefix, .. }) = named_disk(layout.text()) {
        let without_letter = disk.text().strip_suffix(|letter: char| letter.is_ascii_lowercase());
        let is_named = without_letter.is_some_and(|prefix| prefix.ends_with(device_prefix));
        problems.error_if(!is_named, disk, &format!("the layout {layout} needs a disk such as {device_prefix}a"));
    }

    if devices.is_given() && !layout.is_set() {
        if spec.is_fcos_since(7) {
            problems.error(layout, "it is missing, and a mirror needs it");
        } else {
            problems.warn(Rule::MirrorLayout, layout, "it is missing, so the mirror is laid out for x86_64");
        }
    }
    problems.error_if(devices.is_given() && is_s390x, devices, "s390x cannot mirror its boot disk");
    problems.error_if(devices.items().count() == 1, devices, "a mirror needs at least two");
    let mut seen = HashSet::new();
    for device in devices.items() {
        let is_new = seen.insert(device.text());
        problems.error_if(!is_new, device, "it is listed twice");
    }

    problems.error_if(cex.is_given() && !is_s390x, cex, "it needs an s390x layout");
    let has_clevis = luks.get("tang").is_given() || luks.get("tpm2").is_given();
    problems.error_if(cex.is_given() && has_clevis, cex, "it cannot be combined with tang or tpm2");
    let is_locked = spec.is_fcos_since(7) && disk.is_given() && !has_unlock_method(luks);
    problems.error_if(is_locked, luks, "it has a device, so it needs tang, tpm2 or cex");
}

fn by_label(stem: &str, number: usize) -> String {
    format!("/dev/disk/by-partlabel/{stem}-{number}")
}

fn filesystem(device: &str, format: &str, label: &str) -> Value {
    json!({"device": device, "format": format, "label": label, "wipeFilesystem": true})
}

fn mirrored_disk(device: &str, number: usize, layout: &str) -> Value {
    let [first, second] = match layout {
        "aarch64" => [RESERVED, ESP],
        "ppc64le" => [PREP, RESERVED],
        _ => [BIOS, ESP],
    };
    let partitions = [first, second, BOOT, ROOT].map(|partition| {
        let label = format!("{}-{number}", partition.label_stem);
        json!({"label": label, "sizeMiB": partition.size_mib, "typeGuid": partition.type_guid})
    });
    let mut filesystems = Vec::new();
    if second == ESP {
        filesystems.push(filesystem(&by_label("esp", number), "vfat", &format!("esp-{number}")));
    }
    let disk = json!({"device": device, "wipeTable": true, "partitions": partitions});
    json!({"storage": {"disks": [disk], "filesystems": filesystems}})
}

fn volume(luks: At, device: &str) -> Value {
    let stated = |name| luks.get(name).value;
    let mut volume = json!({
        "name": "root",
        "label": "luks-root",
        "device": device,
        "wipeVolume": true,
        "discard": stated("discard"),
    });
    if luks.get("cex").get("enabled").is_given() {
        volume["cex"] = stated("cex").clone();
    } else {
        volume["clevis"] = json!({"tang": stated("tang"), "threshold": stated("threshold"), "tpm2": stated("tpm2")});
    }
    volume
}
