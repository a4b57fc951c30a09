//! What released versions stored opens for good. `tests/fixtures/README.md` says how each folder was written.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::DeflateDecoder;
use serde_json::Value;

use super::records_in_cluster::{Node, apply, fleet_with_mirror};
use crate::peers::kubernetes::Kubernetes;
use crate::peers::needs;
use crate::support::client::Pointer;
use crate::support::disk::Disk;
use crate::support::process::run;
use crate::support::site::Site;
use crate::support::{assert_has, free_port, wait_until};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
const SERVE: &str = "bootstrap --manifest-dir /nonexistent/manifests --handoff-kubeconfig /nonexistent/admin.conf";

fn unpack(site: &Site, folder: &str) {
    run(&mut site.program("tar", &format!("--keep-directory-symlink -xf {FIXTURES}/{folder}/state.tar.gz"))).ok();
}

/// The fixture's state directory, and one restored from its backup.
fn sites(folder: &str) -> [Site; 2] {
    let [unpacked, restored] = [Site::empty(), Site::empty()];
    unpack(&unpacked, folder);
    restored.run(&format!("restore {FIXTURES}/{folder}/backup.json.gz")).ok();
    [unpacked, restored]
}

/// All that the store holds, as a backup lists it.
fn contents(site: &Site) -> Value {
    site.run("backup saved").ok();
    listed_in(&site.path("saved").to_string_lossy())
}

/// As in backup format 1, which has each blob's text. A blob that is not plainly deflated stays as it is.
fn listed_in(backup: &str) -> Value {
    let bytes = crate::support::client::gunzip(&std::fs::read(backup).unwrap());
    let mut store = serde_json::from_slice::<Value>(&bytes).unwrap()["store"].take();
    if let Some(Value::Object(blobs)) = store.as_object_mut().unwrap().remove("blobs") {
        let text = |blob: Value| {
            let deflated = BASE64_STANDARD.decode(blob.as_str().unwrap()).unwrap();
            std::io::read_to_string(DeflateDecoder::new(&deflated[..])).map_or(blob, Value::from)
        };
        store["values"] = blobs.into_iter().map(|(digest, blob)| (digest, text(blob))).collect();
    }
    // Backup format 2 left the armings out.
    if let Some(Value::Object(notes)) = store.get_mut("notes") {
        notes.retain(|key, _| !key.starts_with("arming/"));
    }
    store
}

#[test]
fn every_released_store_and_backup_opens_whole() {
    let folders = std::fs::read_dir(FIXTURES).unwrap().map(Result::unwrap).filter(|entry| entry.path().is_dir());
    let folders = Vec::from_iter(folders.map(|entry| entry.file_name().into_string().unwrap()));
    assert!(folders.len() >= 4);
    for folder in folders {
        for site in sites(&folder) {
            assert_eq!(contents(&site), listed_in(&format!("{FIXTURES}/{folder}/backup.json.gz")), "{folder}");
        }
    }
}

#[test]
fn each_format_keeps_its_history_records_revocations_and_pointers() {
    for site in ["format-1", "format-2"].into_iter().flat_map(sites) {
        let history = site.run("history worker -o json").json();
        let [second, first] = [0, 1].map(|index| history[index]["name"].as_str().unwrap().to_owned());
        assert_has(&site.run(&format!("diff {first} {second} --contents")).ok(), &["-first", "+second"]);
        assert_has(&site.run("hosts").ok(), &["node-a", "no-token"]);
        assert_eq!(site.status()["handoff"]["phase"], "waiting");

        let issued = site.pool_pointer("worker");
        let server = site.start("bootstrap --manifest-dir /nonexistent/manifests");
        assert_eq!(issued.at(server.port).motd().unwrap(), "second");
        assert_eq!(site.mint("worker --host node-a").get("/hosts/node-a").file("/etc/hostname").unwrap(), "node-a");
        assert_eq!(site.status()["revoked_tokens"], 1);
        assert_eq!(site.run("history worker -o json").json()[1], history[1]);
    }
}

#[test]
fn format_1_keeps_its_pin_its_hand_off_and_the_tokens_of_a_rotated_key() {
    for site in sites("format-1-pinned") {
        let [own, revoked] =
            ["node-a", "revoked"].map(|name| Pointer::parse(&site.read(&format!("state/pointers/{name}.ign"))));
        let closed = site.spawn(&mut site.command(SERVE));
        closed.wait_for_log("not listening");
        assert_eq!(site.read("state/store/format"), "4\n");
        let status = site.status();
        assert_eq!(
            [&status["handoff"]["phase"], &status["handoff"]["forced"]],
            [&Value::from("closing"), &true.into()]
        );
        assert_has(&site.run("hosts").ok(), &["Ignition/2.14.0", "no-token"]);
        site.run("handoff reset").ok();
        drop(closed);

        let server = site.start(SERVE);
        let [own, revoked] = [own, revoked].map(|pointer| pointer.at(server.port));
        assert_eq!(
            [own.motd(), own.get("/hosts/node-a").file("/etc/hostname")],
            [Some("first".into()), Some("node-a".into())]
        );
        revoked.fetch().refused(403, "revoked");
        assert_has(&site.run("history worker").ok(), &["served, pinned"]);
    }
}

fn machine(number: u8) -> String {
    format!("mac=52-54-00-00-00-0{number}")
}

#[test]
fn format_3_keeps_each_hosts_life_its_pointers_and_a_rollback() {
    let site = Site::empty();
    unpack(&site, "format-3");
    let states = "always:armed armed:declared installed:installed installing:failed renamed:declared up:up";
    let sorted = || {
        let mut listed = Vec::from_iter(site.states("").split(' ').map(str::to_owned));
        listed.sort();
        listed.join(" ")
    };
    assert_eq!(sorted(), states);
    for _ in 0..2 {
        let (server, port) = super::netboot::serve(&site, "");
        assert_eq!(sorted(), states);
        assert_has(&site.run("fleet show up").ok(), &["armed to install", "installed, and so", "checked in"]);
        port.ask(&machine(4)).goes_to_disk("the server was upgraded");
        assert!(port.ask(&machine(5)).boots());
        for name in ["up", "installed", "renamed"] {
            site.run(&format!("fleet arm {name}")).fails(1, &["has been up and"]);
        }
        server.stop();
    }
    let (server, _) = super::netboot::serve(&site, "");
    let pointer = |name: &str| Pointer::parse(&site.read(&format!("state/pointers/{name}.ign"))).at(server.port);
    for ended in ["up", "installing", "revoked"] {
        pointer(ended).fetch().refused(403, "revoked");
    }
    assert_eq!(pointer("reissued").motd().unwrap(), "private-text");
    pointer("installed").boot("");
    site.run("token revoke --host armed").ok();
    pointer("reissued").fetch().refused(403, "revoked");
    site.run("fleet arm armed --yes").ok();
    super::records::install(crate::support::netboot::BootPort::of(&site, &server), &machine(4));
}

#[test]
fn a_backup_of_format_2_keeps_who_was_up_and_the_pointer_of_an_install() {
    let site = Site::empty();
    unpack(&site, "format-3");
    site.run(&format!("restore {FIXTURES}/format-3/backup.json.gz --force")).ok();
    let (server, port) = super::netboot::serve(&site, "");
    assert_eq!(site.states("--state up,armed"), "up:up");
    port.ask(&machine(5)).goes_to_disk("not armed");
    Pointer::parse(&site.read("state/pointers/installed.ign")).at(server.port).boot("");
    assert_eq!(site.states("--state up"), "installed:up up:up");
}

#[test]
fn the_hosts_and_fleet_of_a_cluster_of_format_3_open_whole() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let cluster = Kubernetes::with_deployment();
    let admin = cluster.admin();
    let (site, _mirror) = fleet_with_mirror();
    let released = Site::empty();
    unpack(&released, "format-3");
    site.write("manifests/hosts.csv", released.read("manifests/hosts.csv").replace("renamed", "first"));
    apply(&cluster, &site);
    let objects: Value =
        serde_json::from_slice(&std::fs::read(format!("{FIXTURES}/format-3/cluster.json")).unwrap()).unwrap();
    for object in objects["items"].as_array().unwrap() {
        let name = object["metadata"]["name"].as_str().unwrap();
        if object["kind"] == "Host" {
            assert_eq!(cluster.get(&format!("host {name}"))["spec"], object["spec"]);
            cluster.set_status(&format!("host {name}"), &object["status"]);
        } else {
            let mut map = object.clone();
            map["metadata"]
                .as_object_mut()
                .unwrap()
                .retain(|field, _| ["name", "namespace", "labels"].contains(&&**field));
            cluster.apply(&[map]);
        }
    }
    let states = "always:armed armed:declared first:up installed:installed installing:failed up:up";
    assert_eq!(site.states(&admin), states);
    let tokens = || site.run(&format!("token list -o json {admin}")).json().as_array().unwrap().len();
    assert_eq!(tokens(), 5);

    let replica = Node::replica(&cluster, free_port(), "");
    let is_converted = |host: &Value| host["status"]["record"].is_string() && host["status"]["arming"].is_null();
    wait_until("the records", || cluster.get("hosts")["items"].as_array().unwrap().iter().all(is_converted));
    assert_eq!((site.states(&admin), tokens()), (states.to_owned(), 5));
    replica.boot_port.ask(&machine(4)).goes_to_disk("the server was upgraded");
    assert!(replica.boot_port.ask(&machine(5)).boots());
    site.run(&format!("fleet arm first {admin}")).fails(1, &["has been up and"]);
    assert_has(&site.run(&format!("fleet show up {admin}")).ok(), &["armed to install", "checked in"]);
}

#[test]
fn a_command_that_only_reads_leaves_an_older_format_as_it_is() {
    let site = Site::empty();
    unpack(&site, "format-1");
    site.copy_in(site.path("state/store"), "before");
    site.run("history worker").ok();
    run(&mut site.program("diff", "-r before state/store")).ok();
}

/// The moment of the kill is steered towards the migration: later after one that had not begun, sooner after one that ended.
#[test]
fn a_kill_at_any_moment_of_the_migration_loses_nothing() {
    let (expected, mut random) =
        (listed_in(&format!("{FIXTURES}/format-1-pinned/backup.json.gz")), fastrand::Rng::with_seed(1));
    let (mut delay, mut interrupted) = (0.02_f64, 0);
    for _ in 0..150 {
        let site = Site::empty();
        unpack(&site, "format-1-pinned");
        let mut server = site.spawn(&mut site.command(SERVE));
        std::thread::sleep(Duration::from_secs_f64(delay * (0.8 + 0.4 * random.f64())));
        server.kill();
        let is_interrupted =
            ["sled.previous", "sled.scratch"].iter().any(|name| site.path("state/store").join(name).exists());
        let has_ended = site.read("state/store/format") == "4\n" && !is_interrupted;
        (delay, interrupted) = (delay * if has_ended { 0.9 } else { 1.1 }, interrupted + usize::from(is_interrupted));
        assert_eq!(contents(&site), expected);
        if is_interrupted {
            site.spawn(&mut site.command(SERVE)).wait_for_log("not listening");
            assert!(contents(&site) == expected && !site.path("state/store/sled.previous").exists());
        }
    }
    assert!(interrupted >= 5, "only {interrupted} kills met the migration");
}

#[test]
fn on_a_full_disk_an_older_format_is_served_and_migrates_once_there_is_room() {
    if !crate::peers::has_namespaces() {
        return;
    }
    let site = Site::empty();
    let disk = Disk::new(&site, 8);
    unpack(&site, "format-1");
    disk.fill_but_for(0);
    let server = site.start("bootstrap --manifest-dir /nonexistent/manifests");
    assert_eq!(site.pool_pointer("worker").at(server.port).motd().unwrap(), "second");
    assert_eq!(site.read("state/store/format"), "1\n");
    disk.free();
    wait_until("the migration", || server.metric(r#"mcs_trouble{part="store"}"#) == 0.0);
    assert_eq!(site.read("state/store/format"), "4\n");
}
