//! The table of cases for [`Survey`], and what a [`Report`] makes of odd machines.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::*;
use crate::manifest::ImageOs::{self, FedoraCoreos, Flatcar};
use crate::secret::SecretValue;

fn device(name: &str, kind: &str, fields: Value) -> Value {
    let path = format!("/dev/{name}");
    let mut device = json!({"name": path, "kname": path, "type": kind, "size": 100_000_000_000_u64, "serial": name});
    device.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    device
}

/// Each partition is its label, its filesystem and that filesystem's label.
fn disk(name: &str, partitions: &[[&str; 3]]) -> Value {
    let partition = |([partlabel, fstype, label], number): (&[&str; 3], u8)| {
        device(&format!("{name}{number}"), "part", json!({"partlabel": partlabel, "fstype": fstype, "label": label}))
    };
    device(name, "disk", json!({"children": Vec::from_iter(partitions.iter().zip(1..).map(partition))}))
}

const BOOT: [&str; 3] = ["boot", "ext4", "boot"];
const ROOT: [&str; 3] = ["root", "xfs", "root"];
const VAR: [&str; 3] = ["var", "xfs", "var"];
const HALF_OF_BOOT: [&str; 3] = ["boot-2", "linux_raid_member", "any:md-boot"];
const FLATCAR: [[&str; 3]; 2] = [["USR-A", "btrfs", ""], ["ROOT", "ext4", "ROOT"]];

fn report_of(devices: &[Value], fields: &[(&str, &str)]) -> Report {
    let mut links = String::new();
    for device in devices {
        let name = device["kname"].as_str().unwrap();
        links += &format!("/dev/disk/by-id/id-{}\t../..{}\n", &name[5..], &name[4..]);
        for child in device["children"].as_array().into_iter().flatten() {
            links += &format!(
                "/dev/disk/by-partlabel/{}\t{}\n",
                child["partlabel"].as_str().unwrap_or("-"),
                child["kname"].as_str().unwrap()
            );
        }
    }
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.append_pair("lsblk", &json!({"blockdevices": devices}).to_string())
        .append_pair("links", &links)
        .extend_pairs(fields);
    Report::parse(form.finish().as_bytes()).unwrap()
}

struct Case {
    name: &'static str,
    devices: Vec<Value>,
    storage: Value,
    os: ImageOs,
    disk: &'static str,
    also_wiped: &'static [&'static str],
    shown: Option<&'static str>,
    shown_blank: &'static [&'static str],
    /// These are the kinds of the stops, and then the work.
    expected: &'static str,
}

impl Case {
    fn outcome(&self) -> String {
        let needs = Needs::of_configs(&[&json!({"storage": self.storage})]);
        let survey = Survey {
            report: &report_of(&self.devices, &[]),
            needs: &needs,
            os: self.os,
            disk: self.disk,
            shown_blank: &self.shown_blank.iter().map(ToString::to_string).collect(),
            also_wiped: &self.also_wiped.iter().map(ToString::to_string).collect(),
            shown_disks: &self.shown.iter().map(|identity| (self.disk.to_owned(), identity.to_string())).collect(),
        };
        let (stops, work) = survey.of_disks();
        let mut words = Vec::from_iter(stops.iter().map(|stop| format!("{:?}", stop.kind)));
        if let Some(work) = work {
            words.extend(work.closed.iter().map(|holder| format!("{holder:?}").replace('"', "")));
            words.extend(work.erased.iter().map(|path| format!("erase {path}")));
            words.extend(work.saved_labels.iter().map(|label| format!("save {label}")));
            words.push(format!("install {}", work.target));
        }
        words.join(", ").replace("/dev/", "")
    }
}

#[test]
#[rustfmt::skip]
fn each_machine_is_stopped_or_written_as_the_table_says() {
    let case = |name, devices: &[Value], storage, expected| Case {
        name, devices: devices.to_vec(), storage, os: FedoraCoreos, disk: "/dev/sda", also_wiped: &[], shown: None, shown_blank: &[], expected,
    };
    let none = || json!({});
    let blank = |name| disk(name, &[]);
    let filesystem = |device: &str, wipes: bool| json!({"filesystems": [{"device": device, "format": "xfs", "wipeFilesystem": wipes}]});
    let var = |wipes| {
        let mut storage = filesystem("/dev/disk/by-partlabel/var", wipes);
        storage["disks"] = json!([{"device": "/dev/disk/by-id/coreos-boot-disk", "partitions": [{"label": "var"}]}]);
        storage
    };
    let mirror = || json!({
        "disks": [{"device": "/dev/sda", "wipeTable": true}, {"device": "/dev/sdb", "wipeTable": true}],
        "raid": [{"name": "md-boot", "devices": ["/dev/disk/by-partlabel/boot-1", "/dev/disk/by-partlabel/boot-2"]}],
        "filesystems": [{"device": "/dev/md/md-boot", "format": "ext4", "wipeFilesystem": true}],
    });
    let luks = |device: &str, wipes_volume: bool, wipes_filesystem| {
        let mut storage = filesystem("/dev/mapper/data", wipes_filesystem);
        storage["luks"] = json!([{"name": "data", "device": device, "wipeVolume": wipes_volume}]);
        storage
    };
    let encrypted = || disk("sda", &[BOOT, ["var", "crypto_LUKS", ""]]);
    let iso = || device("sdb", "disk", json!({"fstype": "iso9660", "children": [device("sdb1", "part", json!({"label": "boot", "mountpoint": "/run/media/iso"}))]}));
    let path_to = |name| device(name, "disk", json!({"wwn": "0x5", "serial": "one", "children": [device(&format!("{name}3"), "part", json!({"label": "boot"}))]}));
    let joined = |name| device(name, "disk", json!({"children": [device("mapper/mpatha", "mpath", json!({"kname": "/dev/dm-0", "children": [device("dm-1", "part", json!({"label": "boot"}))]}))]}));
    let stacked = device("sda", "disk", json!({"children": [device("sda1", "part", json!({"children": [device("md0", "raid1", json!({"children": [device("mapper/vg-a", "lvm", none())]}))]}))]}));
    let cases = [
        case("a blank disk", &[blank("sda")], none(), "install sda"),
        case("a missing disk", &[blank("vda")], none(), "UnusableDisk"),
        Case { disk: "/dev/sda1", ..case("a partition", &[disk("sda", &[VAR])], none(), "UnusableDisk") },
        Case { disk: "/dev/disk/by-partlabel/var", ..case("a link to one", &[disk("sda", &[VAR])], none(), "UnusableDisk") },
        Case { disk: "/dev/sdb", ..case("the boot medium", &[blank("sda"), iso()], none(), "UnusableDisk") },
        Case { also_wiped: &["/dev/sdb"], ..case("which is no second system, and is never wiped", &[blank("sda"), iso()], none(), "install sda") },
        case("a small disk", &[device("sda", "disk", json!({"size": "1000000000"}))], none(), "SmallDisk, install sda"),
        case("a missing data disk", &[blank("sda")], filesystem("/dev/disk/by-id/data", true), "MissingDataDisk, install sda"),
        case("a partition that Ignition will make", &[blank("sda"), blank("nvme0n1")], filesystem("/dev/nvme0n1p1", true), "install sda"),
        Case { shown: Some("the serial sda"), ..case("the disk that was shown", &[blank("sda")], none(), "install sda") },
        Case { shown: Some("the serial sdb"), ..case("another disk", &[blank("sda")], none(), "OtherDisk, install sda") },
        Case { shown_blank: &["/dev/sda", "/dev/sdb"], ..case("disks that are still blank or missing", &[blank("sda")], none(), "install sda") },
        Case { shown_blank: &["/dev/sda"], ..case("data where none was shown", &[disk("sda", &[VAR])], none(), "OtherDisk, install sda") },
        case("a reinstall", &[disk("sda", &[BOOT, ROOT])], filesystem("/dev/disk/by-partlabel/root", false), "install sda"),
        case("a new /var", &[blank("sda")], var(false), "install sda"),
        case("a kept /var", &[disk("sda", &[BOOT, ROOT, VAR])], var(false), "save var, install sda"),
        case("a wiped /var", &[disk("sda", &[BOOT, ROOT, VAR])], var(true), "install sda"),
        case("one that is named by its number", &[disk("sda", &[BOOT, VAR])], filesystem("/dev/disk/by-id/coreos-boot-disk-part2", false), "save var, install sda"),
        case("kept data with no label", &[disk("sda", &[["", "xfs", ""]])], filesystem("/dev/sda1", false), "KeptData, install sda"),
        case("kept data on the whole disk", &[device("sda", "disk", json!({"fstype": "xfs"}))], filesystem("/dev/disk/by-id/id-sda", false), "KeptData, install sda"),
        Case { os: Flatcar, ..case("kept data on Flatcar", &[disk("sda", &[FLATCAR[0], VAR])], var(false), "KeptData, install sda") },
        Case { os: Flatcar, ..case("Flatcar's own root", &[disk("sda", &FLATCAR)], filesystem("/dev/disk/by-partlabel/ROOT", false), "install sda") },
        case("kept data on another disk", &[blank("sda"), disk("sdb", &[VAR])], filesystem("/dev/sdb1", false), "install sda"),
        case("a kept LUKS volume", &[encrypted()], luks("/dev/sda2", false, false), "save var, install sda"),
        case("a wiped one", &[encrypted()], luks("/dev/sda2", true, false), "install sda"),
        case("an encrypted root", &[disk("sda", &[BOOT, ["root", "crypto_LUKS", ""]])], luks("/dev/disk/by-partlabel/root", true, true), "install sda"),
        case("a second CoreOS", &[blank("sda"), disk("sdb", &[BOOT, ROOT])], none(), "SecondSystem, install sda"),
        case("a second Flatcar", &[blank("sda"), disk("sdb", &FLATCAR)], none(), "SecondSystem, install sda"),
        case("half of an old mirror", &[blank("sda"), disk("sdb", &[HALF_OF_BOOT])], none(), "SecondSystem, install sda"),
        Case { also_wiped: &["/dev/disk/by-id/id-sdb"], ..case("--wipe", &[blank("sda"), disk("sdb", &[BOOT, VAR])], none(), "erase sdb1, erase sdb2, erase sdb, install sda") },
        Case { also_wiped: &["/dev/sdb2"], ..case("--wipe of a partition", &[blank("sda"), disk("sdb", &[BOOT, VAR])], none(), "SecondSystem, erase sdb2, install sda") },
        Case { also_wiped: &["/dev/sdc"], ..case("--wipe of nothing", &[blank("sda")], none(), "MissingDataDisk, install sda") },
        case("a config that wipes only a partition of the second system", &[blank("sda"), disk("sdb", &[BOOT, VAR])], var(true), "SecondSystem, install sda"),
        case("a new mirror", &[blank("sda"), blank("sdb")], mirror(), "install sda"),
        case("a mirror again", &[disk("sda", &[HALF_OF_BOOT]), disk("sdb", &[HALF_OF_BOOT, VAR])], mirror(), "erase sda1, erase sdb1, erase sdb, install sda"),
        case("an old volume on an old array", &[stacked], none(), "Mapping(mapper/vg-a), Array(md0), install sda"),
        case("another path to the disk", &[path_to("sda"), path_to("sdb")], none(), "install sda"),
        case("paths that multipath has joined", &[joined("sda"), joined("sdb")], none(), "install mapper/mpatha"),
    ];
    for case in cases {
        assert_eq!(case.outcome(), case.expected, "{}", case.name);
    }
}

#[test]
fn only_a_4xx_from_a_plain_url_stops_an_install() {
    let file = |path: &str, source: &str| json!({"path": path, "contents": {"source": source}});
    let mut with_header = file("/header", "https://example.test/header");
    with_header["contents"]["httpHeaders"] = json!([{"name": "Authorization", "value": "secret"}]);
    let pool = json!({"storage": {"files": [
        file("/plain", "https://example.test/plain"), file("/query", "https://example.test/?signature=1"),
        file("/login", "https://user:password@example.test/"), file("/replaced", "http://example.test/old"), with_header,
    ]}});
    let needs = Needs::of_configs(&[&pool, &json!({"storage": {"files": [file("/replaced", "data:,new")]}})]);
    let counts = |statuses: &str, round: &str| {
        let report = report_of(&[], &[("sources", statuses)]);
        let survey = Survey {
            report: &report,
            needs: &needs,
            os: FedoraCoreos,
            disk: "",
            also_wiped: &BTreeSet::new(),
            shown_blank: &BTreeSet::new(),
            shown_disks: &BTreeMap::new(),
        };
        let untried = Vec::from_iter(survey.untried_sources(round).into_iter().map(|(key, url)| (key, url.to_owned())));
        (untried, survey.dead_sources(round).len())
    };
    let (untried, _) = counts("", "first");
    let [(key, url)] = &untried[..] else { panic!("{untried:?}") };
    assert_eq!(url, "https://example.test/plain");
    for (status, stops) in [("200", 0), ("000", 0), ("503", 0), ("403", 1), ("404", 1)] {
        assert_eq!(counts(&format!("{key} {status}"), "first"), (Vec::new(), stops), "{status}");
    }
    assert_eq!(counts(&format!("{key} 404"), "second").0.len(), 1);
}

#[test]
fn only_the_keys_of_administrators_open_a_live_system() {
    let user =
        |name: &str, groups: &[&str]| json!({"name": name, "groups": groups, "sshAuthorizedKeys": [name, "shared"]});
    let config = json!({"passwd": {"users": [user("core", &[]), user("guest", &["users"]), user("ops", &["wheel"])]}});
    assert_eq!(Needs::of_configs(&[&config]).ssh_keys, ["core", "shared", "ops"]);
}

#[test]
fn a_disk_is_chosen_only_where_that_is_evident() {
    let evident = |devices: &[Value]| report_of(devices, &[]).hardware.evident_disk().map(str::to_owned);
    let stick = device("sdc", "disk", json!({"tran": "usb"}));
    let others = [stick, device("zram0", "disk", json!({})), device("sr0", "rom", json!({})), disk("sda", &[])];
    assert_eq!(evident(&others).unwrap(), "/dev/disk/by-id/id-sda");
    assert_eq!(evident(&[disk("sda", &[]), disk("sdb", &[])]), None);
    assert_eq!(evident(&[disk("sda", &[]), disk("sdb", &[BOOT])]).unwrap(), "/dev/disk/by-id/id-sdb");
}

#[test]
fn a_report_has_the_physical_ports_and_stays_small_and_plain() {
    let link = |name: &str, more: Value| {
        let mut link = json!({"ifname": name, "link_type": "ether", "address": "02:00:00:00:00:01", "flags": ["UP"]});
        link.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        link
    };
    let links = json!([
        link("lo", json!({"link_type": "loopback"})),
        link("bond0", json!({"linkinfo": {"info_kind": "bond"}})),
        link("eno1", json!({"flags": ["LOWER_UP"], "linkinfo": {"info_slave_kind": "bond"}})),
        link("eno2", json!({"permaddr": "02:00:00:00:00:02"})),
    ]);
    let odd = |number: u32| device(&format!("sd{number}"), "disk", json!({"model": "\u{1b}[2J\n".repeat(60)}));
    let devices = Vec::from_iter((0..500).map(odd));
    let hardware = report_of(&devices, &[("ip", &links.to_string()), ("memory", "MemTotal:  4 kB")]).hardware;
    let nics = Vec::from_iter(hardware.nics.iter().map(|nic| (&*nic.name, &*nic.mac, nic.link)));
    assert_eq!(nics, [("eno1", "02:00:00:00:00:01", true), ("eno2", "02:00:00:00:00:02", false)]);
    assert_eq!(hardware.memory, Some(4096));
    assert!(json!(hardware).to_string().len() < 30_000 && !hardware.disks[0].describe().contains(['\u{1b}', '\n']));
}

#[test]
fn logs_lose_their_secrets_before_they_are_cut() {
    let secrets = [&b"hunter2\n"[..], b"first line\nsecond line", b"m"].map(|bytes| SecretValue::new(bytes).unwrap());
    let logs = format!("{}hunter2\nunit[1]: second line\nBearer eyJa.eyJb.c-d, aHVudGVyMgo\u{1b}", "x".repeat(295));
    let shown = shown_logs(&logs, &secrets[..2]);
    assert_eq!(shown, format!("{}[mask\nunit[1]: [masked]\nBearer [masked], [masked]\\u{{1b}}", "x".repeat(295)));
    assert!(shown_logs(&"m\n".repeat(500_000), &secrets).len() < 1000);
}
