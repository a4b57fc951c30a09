//! Random lives of three machines, held against the five rules of `docs/arming.md` after every step.
//!
//! `MCS_TEST_SEED` chooses other lives.

use std::collections::BTreeMap;

use serde_json::Value;

use super::records_in_cluster::{Node, apply, begin_hand_off, bootstrap_for, fleet_with_mirror};
use crate::peers::kubernetes::Kubernetes;
use crate::peers::needs;
use crate::support::client::Pointer;
use crate::support::disk::Disk;
use crate::support::live::LiveSystem;
use crate::support::manifests::fcos;
use crate::support::site::Site;
use crate::support::{free_port, wait_until};

const DATA_DISK: &str = "/dev/data";
const MOST_ATTEMPTS: usize = 3;

/// What the commands and answers so far have promised of one machine.
#[derive(Default)]
struct Machine {
    name: String,
    mac: String,
    disk: String,
    wipes_data: bool,
    arming: Option<Arming>,
    holds_a_system: bool,
    tickets: Vec<Pointer>,
    installers: Vec<Installer>,
}

struct Arming {
    number: usize,
    /// What `fleet arm` printed.
    shown: String,
    attempts: usize,
    /// These are the tokens of its attempts.
    tickets: Vec<Option<String>>,
}

struct Installer {
    pointer: Pointer,
    report: Pointer,
    arming: usize,
    shown: String,
    has_finished: bool,
}

struct World {
    random: fastrand::Rng,
    machines: Vec<Machine>,
    /// The first has the directory that is edited.
    nodes: Vec<Node>,
    /// Those that own the records, or can reach their owner.
    deciders: Vec<usize>,
    /// The flag for commands, once the cluster has the records.
    in_cluster: Option<String>,
    cluster: Option<Kubernetes>,
    disk: Option<Disk>,
    edition: usize,
    armings: usize,
    finished_armings: Vec<usize>,
    ended_tokens: Vec<Pointer>,
    has_backup: bool,
    counts: BTreeMap<&'static str, usize>,
}

fn machines() -> Vec<Machine> {
    let machine = |number| Machine {
        name: format!("host-{number}"),
        mac: format!("52:54:00:00:00:0{number}"),
        disk: "/dev/first".to_owned(),
        ..Machine::default()
    };
    (1..=3).map(machine).collect()
}

/// Every overlay has the edition, so that it shows when a server has published an edit.
fn write_manifests(site: &Site, machines: &[Machine], edition: usize) {
    let mut table = "name,pool,ip,mac,serial,disk,wipes\n".to_owned();
    for Machine { name, mac, disk, wipes_data, .. } in machines {
        table += &format!("{name},worker,{edition},{mac},serial-{mac},{disk},{wipes_data}\n");
    }
    site.write("manifests/hosts.csv", table);
    let wipe = format!("storage: {{disks: [{{device: {DATA_DISK}, wipe_table: '{{{{ wipes }}}}'}}]}}");
    if edition == 0 {
        site.write("manifests/common/wipe.host.bu", fcos(&wipe));
    }
}

impl World {
    fn new(seed: u64, node: Node, disk: Option<Disk>) -> Self {
        let seed = std::env::var("MCS_TEST_SEED").map_or(seed, |given| given.parse().unwrap());
        Self {
            random: fastrand::Rng::with_seed(seed),
            machines: machines(),
            nodes: vec![node],
            deciders: vec![0],
            in_cluster: None,
            cluster: None,
            disk,
            edition: 0,
            armings: 0,
            finished_armings: Vec::new(),
            ended_tokens: Vec::new(),
            has_backup: false,
            counts: BTreeMap::new(),
        }
    }

    fn command(&self, words: &str) -> crate::support::process::Outcome {
        self.nodes[0].site.run(&format!("{words} {}", self.in_cluster.as_deref().unwrap_or_default()))
    }

    fn count(&mut self, what: &'static str) {
        println!("  {what}");
        *self.counts.entry(what).or_default() += 1;
    }

    /// A run that never met one of these has shown nothing about it.
    fn assert_it_met(&mut self, wanted: &[&str]) {
        let counts = std::mem::take(&mut self.counts);
        let is_usual_seed = std::env::var_os("MCS_TEST_SEED").is_none();
        assert!(!is_usual_seed || wanted.iter().all(|what| counts.contains_key(what)), "{counts:?}");
    }

    /// One whose port is open.
    fn any_node(&mut self) -> usize {
        self.random.usize(usize::from(self.in_cluster.is_some())..self.nodes.len())
    }

    fn live(&mut self, steps: usize, may_edit: bool) {
        for _ in 0..steps {
            let machine = self.random.usize(..self.machines.len());
            let node = self.any_node();
            let choice = self.random.u8(..100);
            println!("{choice} for {} at node {node}", self.machines[machine].name);
            match choice {
                0..16 => self.arm(machine),
                16..20 => self.disarm(machine),
                20..42 => self.ask(machine, node),
                42..58 => self.redeem(machine, node),
                58..66 => self.report(machine, node),
                66..80 => self.first_boot(machine, node),
                80..82 => self.revoke(machine),
                82..90 if may_edit => self.edit(machine),
                90..96 => self.kill(node),
                96.. if may_edit && self.in_cluster.is_none() => self.back_up_or_restore(),
                _ => {}
            }
            self.check_ended_tokens();
        }
    }

    fn arm(&mut self, index: usize) {
        let name = self.machines[index].name.clone();
        if self.machines[index].holds_a_system {
            self.command(&format!("fleet arm {name}")).fails(1, &["nothing was armed", "--yes"]);
            self.count("asked");
        }
        let shown = self.command(&format!("fleet arm {name} --yes")).ok();
        self.armings += 1;
        let machine = &mut self.machines[index];
        let number = machine.arming.as_ref().map_or(self.armings, |open| open.number);
        for installer in machine.installers.iter_mut().filter(|installer| !installer.has_finished) {
            installer.shown += &shown;
        }
        let tickets = machine.arming.take().map(|open| open.tickets).unwrap_or_default();
        machine.arming = Some(Arming { number, shown, attempts: 0, tickets });
    }

    fn disarm(&mut self, index: usize) {
        self.command(&format!("fleet disarm {}", self.machines[index].name)).ok();
        self.machines[index].arming = None;
    }

    fn says_armed(&self, index: usize, node: usize) -> bool {
        let shown = self.nodes[node].site.run(&format!("fleet show {} -o json", self.machines[index].name)).json();
        shown["armed"] == true
    }

    fn ask(&mut self, index: usize, node: usize) {
        let port = self.nodes[node].boot_port;
        let machine = &self.machines[index];
        let mac = machine.mac.clone();
        assert!(!port.ask(&format!("mac=02:00:00:00:00:99&serial=serial-{mac}")).boots(), "rule 1");
        let has_attempts = machine.arming.as_ref().is_some_and(|arming| arming.attempts < MOST_ATTEMPTS);
        let should_boot = has_attempts && self.deciders.contains(&node);
        let await_word = || {
            if self.cluster.is_some() {
                // A replica's own list follows a watch.
                wait_until("rule 4", || self.says_armed(index, node) == should_boot);
            } else {
                assert_eq!(self.says_armed(index, node), should_boot, "rule 4");
            }
        };
        if should_boot {
            await_word();
        }
        let script = port.ask(&format!("mac={mac}&serial=serial-{mac}"));
        assert_eq!(script.boots(), should_boot, "rule 3: {}", script.0);
        if !should_boot {
            await_word();
        }
        let machine = &mut self.machines[index];
        if let Some(arming) = machine.arming.as_mut().filter(|_| should_boot) {
            arming.attempts += 1;
            let ticket = port.pointer(&script, "config.ign");
            arming.tickets.push(ticket.token.clone());
            machine.tickets.push(ticket);
        } else if self.deciders.contains(&node) {
            machine.arming = None;
        }
    }

    /// Mostly the newest, so that lives get somewhere.
    fn choose(&mut self, count: usize) -> Option<usize> {
        let newest = count.checked_sub(1)?;
        Some(if self.random.u8(..4) == 0 { self.random.usize(..count) } else { newest })
    }

    fn redeem(&mut self, index: usize, node: usize) {
        let Some(chosen) = self.choose(self.machines[index].tickets.len()) else { return };
        let machine = &mut self.machines[index];
        let ticket = machine.tickets[chosen].at(self.nodes[node].server.port);
        let is_decider = self.deciders.contains(&node);
        assert_eq!(ticket.fetch().status == 200, is_decider, "rule 3");
        if !is_decider {
            return self.count("refused a ticket");
        }
        // A live system outlasts its own arming, and may use an attempt of a later one.
        let is_own = machine.arming.as_ref().is_some_and(|arming| arming.tickets.contains(&ticket.token));
        let open = machine.arming.as_mut().filter(|arming| is_own || arming.attempts < MOST_ATTEMPTS);
        let live = LiveSystem::start(&ticket);
        let mut orders = live.report();
        if open.is_some() && self.cluster.is_some() {
            wait_until("the replica to catch up", || {
                orders.kind() == "install" || {
                    orders = live.report();
                    false
                }
            });
        }
        assert_eq!(orders.kind() == "install", open.is_some(), "rule 3: {}", orders.0);
        let Some(arming) = open else { return self.count("refused a ticket") };
        if !is_own {
            arming.attempts += 1;
            arming.tickets.push(ticket.token.clone());
        }
        let device = orders.0.split("dest-device: ").nth(1).unwrap().lines().next().unwrap();
        assert!(arming.shown.contains(device), "rule 1: {device} is not in {}", arming.shown);
        let (pointer, report) = live.installer_of(&orders);
        let shown = arming.shown.clone();
        machine.installers.push(Installer { pointer, report, arming: arming.number, shown, has_finished: false });
        machine.tickets.remove(chosen);
    }

    fn finish(&mut self, index: usize, chosen: usize) {
        let machine = &mut self.machines[index];
        let installer = &mut machine.installers[chosen];
        if !std::mem::replace(&mut installer.has_finished, true) {
            assert!(!self.finished_armings.contains(&installer.arming), "rule 2");
            self.finished_armings.push(installer.arming);
            machine.arming = None;
            machine.holds_a_system = true;
            self.count("installed");
        }
    }

    fn report(&mut self, index: usize, node: usize) {
        let Some(chosen) = self.choose(self.machines[index].installers.len()) else { return };
        if self.machines[index].installers[chosen].report.at(self.nodes[node].server.port).report("").status == 200 {
            self.finish(index, chosen);
        }
    }

    fn first_boot(&mut self, index: usize, node: usize) {
        let Some(chosen) = self.choose(self.machines[index].installers.len()) else { return };
        let pointer = self.machines[index].installers[chosen].pointer.at(self.nodes[node].server.port);
        let overlay = pointer.overlay();
        if overlay.status == 200 || overlay.text().contains("did not show") {
            self.finish(index, chosen);
        }
        if overlay.status != 200 {
            return;
        }
        let wipes_data = overlay.json()["storage"]["disks"][0]["wipeTable"] == Value::Bool(true);
        assert!(!wipes_data || self.machines[index].installers[chosen].shown.contains(DATA_DISK), "rule 1");
        assert_eq!(pointer.for_check_in_of(&overlay).report("").status, 200);
        self.ended_tokens.push(pointer);
        self.machines[index].installers.remove(chosen);
        self.count("checked in");
    }

    fn end_tokens_of(&mut self, index: usize) {
        let machine = &mut self.machines[index];
        let tickets = machine.tickets.drain(..);
        let ended = Vec::from_iter(tickets.chain(machine.installers.drain(..).map(|installer| installer.pointer)));
        for node in &self.nodes[usize::from(self.in_cluster.is_some())..] {
            // A replica learns of a revocation by its watch. No route is served to this request, so it changes nothing.
            let is_refused = |token: &Pointer| {
                token.at(node.server.port).send("POST /hosts/none/check-in", &[]).header("x-refusal") == "revoked"
            };
            wait_until("the revocation", || ended.iter().all(is_refused));
        }
        self.ended_tokens.extend(ended);
    }

    fn revoke(&mut self, index: usize) {
        self.command(&format!("token revoke --host {}", self.machines[index].name)).ok();
        let counts =
            || Vec::from_iter(self.nodes.iter().rev().take(2).map(|node| node.site.status()["revoked_tokens"].take()));
        if self.cluster.is_some() {
            let in_owner = || self.command("status -o json").json()["revoked_tokens"].take();
            wait_until("every server to have it", || counts() == [in_owner(), in_owner()]);
        }
        self.end_tokens_of(index);
    }

    fn check_ended_tokens(&mut self) {
        let Some(chosen) = self.choose(self.ended_tokens.len()) else { return };
        let node = self.deciders[self.random.usize(..self.deciders.len())];
        let status = self.ended_tokens[chosen].at(self.nodes[node].server.port).fetch().status;
        assert_eq!(status, 403, "rule 5");
    }

    fn edit(&mut self, index: usize) {
        let machine = &mut self.machines[index];
        if self.random.bool() {
            machine.disk = if machine.disk == "/dev/first" { "/dev/second" } else { "/dev/first" }.to_owned();
            machine.arming = None;
        } else {
            machine.wipes_data = !machine.wipes_data;
            machine.arming.take_if(|arming| machine.wipes_data && !arming.shown.contains(DATA_DISK));
        }
        self.publish();
        self.count("edited");
    }

    fn rename(&mut self, index: usize) {
        self.machines[index].name += "-renamed";
        self.machines[index].arming = None;
        self.publish();
        self.end_tokens_of(index);
    }

    fn publish(&mut self) {
        self.edition += 1;
        write_manifests(&self.nodes[0].site, &self.machines, self.edition);
        if let Some(cluster) = &self.cluster {
            apply(cluster, &self.nodes[0].site);
        }
        for node in &self.deciders {
            for (index, machine) in self.machines.iter().enumerate() {
                let served =
                    || self.nodes[*node].site.run(&format!("explain {} /etc/ip --contents -o json", machine.name));
                wait_until("the edit", || served().stdout.contains(&format!("\"contents\": \"{}\"", self.edition)));
                // Once a server has said that an arming has ended, the cluster is sure to be told.
                if machine.arming.is_none() {
                    wait_until("the arming to end", || !self.says_armed(index, *node));
                    let in_owner = || self.command(&format!("fleet show {} -o json", machine.name)).json();
                    wait_until("the owner to know", || {
                        in_owner()["awaits_boot"] == false || in_owner()["armed"] == false
                    });
                }
            }
        }
    }

    fn kill(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        match self.disk.take() {
            Some(disk) => self.disk = Some(disk.cut_power(&node.site, &mut node.server)),
            None => node.server.kill(),
        }
        node.restart();
        assert!(!node.server.log().contains("damaged"));
        self.count("killed");
    }

    fn back_up_or_restore(&mut self) {
        if !std::mem::replace(&mut self.has_backup, true) {
            self.command("backup saved").ok();
            return;
        }
        self.nodes[0].server.kill();
        self.command("restore saved --force").ok();
        self.nodes[0].restart();
        self.has_backup = false;
        for machine in &mut self.machines {
            machine.arming = None;
            machine.holds_a_system = true;
            // The server may have forgotten that these finished, and would take their next word for news.
            machine.installers.retain(|installer| !installer.has_finished);
        }
        self.count("restored");
    }

    fn restore_etcd(&mut self) {
        for node in &self.nodes[1..] {
            let owner = || self.nodes[0].site.states(self.in_cluster.as_ref().unwrap());
            wait_until("the replicas to have seen it all", || node.site.states("") == owner());
        }
        self.cluster.as_mut().unwrap().restore_etcd();
        for machine in self.machines.iter().filter(|machine| machine.arming.is_none()) {
            for node in &self.nodes[1..] {
                assert!(!node.boot_port.ask(&format!("mac={}", machine.mac)).boots(), "rule 3");
            }
        }
        // An arming that was open may have ended with the restore.
        for index in 0..self.machines.len() {
            if self.machines[index].arming.is_some() {
                self.disarm(index);
            }
        }
        self.publish();
    }
}

#[test]
fn in_a_directory_with_edits_kills_and_restores() {
    let (site, _mirror) = fleet_with_mirror();
    write_manifests(&site, &machines(), 0);
    let mut world = World::new(1, Node::bootstrap(site, ""), None);
    world.live(250, true);
    world.rename(0);
    world.live(250, true);
    world.assert_it_met(&["asked", "refused a ticket", "installed", "checked in", "edited", "killed", "restored"]);
}

#[test]
fn through_power_cuts() {
    needs!("mkfs.ext4");
    let (site, _mirror) = fleet_with_mirror();
    write_manifests(&site, &machines(), 0);
    let disk = Disk::on_a_device(&site);
    let mut world = World::new(2, Node::bootstrap(site, ""), Some(disk));
    for _ in 0..40 {
        world.live(4, true);
        world.kill(0);
    }
    world.assert_it_met(&["asked", "installed", "checked in"]);
}

#[test]
fn through_a_hand_off_and_on_two_replicas() {
    needs!("etcd", "etcdctl", "kube-apiserver", "kubectl");
    let (site, _mirror) = fleet_with_mirror();
    write_manifests(&site, &machines(), 0);
    let ports = [free_port(), free_port()];
    let mut world = World::new(7, bootstrap_for(site, &ports), None);
    world.live(40, true);

    let cluster = Kubernetes::with_deployment();
    let replicas = begin_hand_off(&cluster, &world.nodes[0], &ports);
    let admin = cluster.admin();
    world.nodes.extend(replicas);
    world.cluster = Some(cluster);
    world.live(80, false);
    world.assert_it_met(&["refused a ticket", "installed", "killed"]);

    world.command("handoff accept").ok();
    wait_until("the hand-off", || world.nodes[0].site.status()["handoff"]["phase"] == "done");
    world.in_cluster = Some(admin);
    world.deciders = vec![1, 2];
    world.live(60, true);
    world.cluster.as_ref().unwrap().save_etcd();
    world.live(60, true);
    world.restore_etcd();
    world.live(30, true);
    world.rename(0);
    world.live(30, true);
    world.assert_it_met(&["asked", "refused a ticket", "installed", "checked in", "edited", "killed"]);
}
