//! Expands `boot_device` into the partitions, arrays, volume and filesystems of a mirrored or encrypted boot disk.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::Expansion;
use crate::butane_spec::ButaneSpec;
use crate::rule::Rule;
use crate::schema::{At, Problems};

/// A label's stem, a size in MiB and a type. These must be the ones of CoreOS's own disk image.
type Partition = (&'static str, Option<u32>, Option<&'static str>);

const BIOS: Partition = ("bios", Some(1), Some("21686148-6449-6E6F-744E-656564454649"));
const PREP: Partition = ("prep", Some(4), Some("9E1A2D38-C612-4316-AA26-8B49521E5A8B"));
const ESP: Partition = ("esp", Some(127), Some("C12A7328-F81F-11D2-BA4B-00A0C93EC93B"));
const RESERVED: Partition = ("reserved", Some(1), Some("8DA63339-0007-60C0-C436-083AC8230908"));
const BOOT: Partition = ("boot", Some(384), None);
const ROOT: Partition = ("root", None, None);

/// Each layout that names its disk: what that disk's name starts with, and the number of its root partition.
const NAMED_DISKS: [(&str, &str, u8); 2] = [("s390x-eckd", "/dev/dasd", 2), ("s390x-zfcp", "/dev/sd", 4)];

impl Expansion<'_> {
    pub(super) fn expand_boot_device(&mut self, boot_device: At) {
        validate(boot_device, self.spec, &mut self.problems);
        let (layout, luks, mirror) =
            (boot_device.get("layout").text(), boot_device.get("luks"), boot_device.get("mirror"));
        let (mut layers, mut root) = (Vec::new(), None);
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
            root = Some("/dev/md/md-root");
        }
        if has_unlock_method(luks) {
            let device = match NAMED_DISKS.iter().find(|(name, ..)| *name == layout) {
                Some((.., number)) => format!("{}{number}", luks.get("device").text()),
                None => root.unwrap_or("/dev/disk/by-partlabel/root").to_owned(),
            };
            layers.push((luks.place(), json!({"storage": {"luks": [volume(luks, &device)]}})));
            root = Some("/dev/mapper/root");
        }
        let root = root.map(|device| json!({"storage": {"filesystems": [filesystem(device, "xfs", "root")]}}));
        layers.extend(root.map(|root| (boot_device.place(), root)));
        self.merge_beneath(layers);
    }
}

fn has_unlock_method(luks: At) -> bool {
    [luks.get("tpm2"), luks.get("tang"), luks.get("cex").get("enabled")].iter().any(At::is_given)
}

fn validate(boot_device: At, spec: ButaneSpec, problems: &mut Problems) {
    let (layout, luks) = (boot_device.get("layout"), boot_device.get("luks"));
    let (devices, disk, cex) =
        (boot_device.get("mirror").get("devices"), luks.get("device"), luks.get("cex").get("enabled"));
    let is_s390x = matches!(layout.text(), "s390x-eckd" | "s390x-virt" | "s390x-zfcp") && spec.is_coreos_since(6);
    if layout.is_set() && !is_s390x && !matches!(layout.text(), "aarch64" | "ppc64le" | "x86_64") {
        let more = if spec.is_coreos_since(6) { ", s390x-eckd, s390x-virt, s390x-zfcp" } else { "" };
        problems.error(layout, format!("it must be aarch64, ppc64le{more} or x86_64"));
    }
    if let Some((name, stem, _)) = NAMED_DISKS.iter().find(|(name, ..)| is_s390x && *name == layout.text()) {
        let is_named = disk.text().strip_suffix(|c: char| c.is_ascii_lowercase()).is_some_and(|it| it.ends_with(stem));
        problems.error_if(!is_named, disk, &format!("the layout {name} needs a disk such as {stem}a"));
    }

    if devices.is_given() && !layout.is_set() && spec.is_fcos_since(7) {
        problems.error(layout, "it is missing, and a mirror needs it");
    } else if devices.is_given() && !layout.is_set() {
        problems.warn(Rule::MirrorLayout, layout, "it is missing, so the mirror is laid out for x86_64");
    }
    problems.error_if(devices.is_given() && is_s390x, devices, "s390x cannot mirror its boot disk");
    problems.error_if(devices.items().count() == 1, devices, "a mirror needs at least two");
    let mut seen = HashSet::new();
    devices.items().for_each(|device| problems.error_if(!seen.insert(device.text()), device, "it is listed twice"));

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
    let partitions = [first, second, BOOT, ROOT]
        .map(|(stem, size, kind)| json!({"label": format!("{stem}-{number}"), "sizeMiB": size, "typeGuid": kind}));
    let esp = (second == ESP).then(|| filesystem(&by_label("esp", number), "vfat", &format!("esp-{number}")));
    let disk = json!({"device": device, "wipeTable": true, "partitions": partitions});
    json!({"storage": {"disks": [disk], "filesystems": Vec::from_iter(esp)}})
}

fn volume(luks: At, device: &str) -> Value {
    let stated = |name| luks.get(name).value;
    let mut volume = json!({"name": "root", "label": "luks-root", "device": device, "wipeVolume": true, "discard": stated("discard")});
    if luks.get("cex").get("enabled").is_given() {
        volume["cex"] = stated("cex").clone();
    } else {
        volume["clevis"] = json!({"tang": stated("tang"), "threshold": stated("threshold"), "tpm2": stated("tpm2")});
    }
    volume
}
