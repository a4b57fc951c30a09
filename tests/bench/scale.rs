//! A fleet of 1,000 and of 10,000 hosts, as overlay files and as a table, in a directory and in a cluster.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::Workload;
use crate::cluster::{create_all, patch};
use crate::hosts::{Boots, Hosts};
use crate::measure::{against, cpu_seconds, median, megabytes, seconds_of};
use crate::peers::kubernetes::{Kubernetes, await_ready};
use crate::pointers::pointers_like;
use crate::start::let_settle;
use crate::support::client::Pointer;
use crate::support::manifests::{fcos, file, overlay};
use crate::support::server::Server;
use crate::support::site::Site;
use crate::support::wait_until;
use crate::table::{table, template, write_fleet};

const ROUNDS: usize = 5;
const IDLE: Duration = Duration::from_secs(20);
const SIZES: [u32; 2] = [1000, 10_000];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    MachineConfigs,
    HostFolders,
    Table,
}

fn own_config(index: u32, pool: &str, edition: &str) -> Value {
    let mut config = overlay(&format!("node-{index}"), pool);
    config["spec"]["config"]["storage"]["files"].as_array_mut().unwrap().push(file("/etc/edition", edition));
    config
}

impl Form {
    /// Makes the `/etc/edition` of that host end so.
    fn write_own(self, site: &Site, (index, count): (u32, u32), pool: &str, edition: &str) {
        let files = format!(
            "[{{path: /etc/hostname, contents: {{inline: node-{index}}}}}, {{path: /etc/edition, contents: {{inline: {edition}}}}}]"
        );
        match self {
            Self::MachineConfigs => site.put(&format!("node-{index}"), &own_config(index, pool, edition)),
            Self::HostFolders => {
                drop(site.write(
                    &format!("manifests/hosts/node-{index}/own.bu"),
                    fcos(&format!("storage: {{files: {files}}}")),
                ));
            }
            Self::Table => drop(site.write("manifests/hosts.csv", table(count, pool, edition))),
        }
    }

    pub fn fill(self, site: &Site, count: u32, pool: &str) {
        match self {
            Self::Table => write_fleet(site, count, pool),
            _ => (0..count).for_each(|index| self.write_own(site, (index, count), pool, "first")),
        }
    }

    fn pointer_words(self, pool: &str) -> String {
        format!("{} --host node-0", if self == Self::Table { "" } else { pool })
    }
}

/// A running server, and the ways to change what it serves.
struct Fleet<'a> {
    form: Form,
    server: &'a Server,
    hosts: Vec<Pointer>,
    ca: String,
    edit_own: &'a dyn Fn(&str),
    /// The template, or else the pool.
    edit_shared: &'a dyn Fn(&str),
}

impl Fleet<'_> {
    /// `smaller` is the wait for one host's edit in the smaller fleet, which this returns.
    fn measure(&self, smaller: Option<f64>) -> f64 {
        let (host, process) = (&self.hosts[0], self.server.id());
        let own = || host.get("/hosts/node-0");
        let time = |what: &str, edit: &dyn Fn(&str), is_in_pool: bool| {
            median((0..ROUNDS).map(|round| {
                let name =
                    || if is_in_pool { host.send(&format!("HEAD {}", host.path), &[]) } else { own() }.rendered();
                let (edition, old) = (format!("{what}{round}"), name());
                let_settle();
                let seconds = seconds_of(|| (edit(&edition), wait_until("the edit", || name() != old)).1);
                let text = if is_in_pool { host.motd() } else { own().file("/etc/edition") };
                assert!(text.unwrap().contains(&edition));
                seconds
            }))
        };
        let at_start = megabytes(process, "VmHWM");
        let (one, all) =
            (time("own", self.edit_own, false), time("shared", self.edit_shared, self.form != Form::Table));
        let times = smaller.map(|smaller| format!(", times {}", against(one / smaller, 1.5))).unwrap_or_default();
        println!("  one host's edit: {one:.2} s{times}; a shared edit, seconds: {}", against(all, 2.0));
        println!(
            "  peak MB: {at_start:.0} at the start, and after the edits {}",
            against(megabytes(process, "VmHWM"), 200.0)
        );
        if smaller.is_some() {
            let mut boots = Boots::default();
            let seconds =
                seconds_of(|| boots = Hosts::new(host, &self.ca, "").boot_named(&self.hosts, self.hosts.len()));
            let Boots { failed, repeated } = boots;
            println!(
                "  all boot at once in {seconds:.1} s; {failed} failed, {repeated} checked in again; peak MB: {}",
                against(megabytes(process, "VmHWM"), 400.0)
            );
            println!("  idle, % of a core: {}", against(idle_percent(process), 0.5));
            println!("  MB after that: {:.0}", megabytes(process, "VmRSS"));
        }
        one
    }
}

/// From the first second in which it is not busy with what came before.
fn idle_percent(process: u32) -> f64 {
    let percent_over = |time: Duration| {
        let before = cpu_seconds(process);
        std::thread::sleep(time);
        (cpu_seconds(process) - before) * 100.0 / time.as_secs_f64()
    };
    (0..120).find(|_| percent_over(Duration::from_secs(2)) < 3.0);
    percent_over(IDLE)
}

pub fn in_directory(workload: &Workload) {
    for form in [Form::Table, Form::MachineConfigs, Form::HostFolders] {
        SIZES.into_iter().fold(None, |smaller, count| {
            let (site, pool) = (workload.site(), &workload.pool);
            form.fill(&site, count, pool);
            let_settle();
            let (server, seconds) = crate::start::to_first_config(&site, pool, "--secrets-dir secrets");
            println!("{count} hosts as {form:?}: started in {seconds:.2} s");
            let first = site.mint(&form.pointer_words(pool));
            let fleet = Fleet {
                form,
                server: &server,
                hosts: pointers_like(&first, &site.read("state/pki/token.key"), count as usize, |_| None),
                ca: site.read("state/pki/ca.crt"),
                edit_own: &|edition| form.write_own(&site, (0, count), pool, edition),
                edit_shared: &|edition| match form {
                    Form::Table => drop(site.write("manifests/common/bench.host.bu", template(edition))),
                    _ => site.put("change", &workload.change(edition)),
                },
            };
            Some(fleet.measure(smaller))
        });
    }
}

/// With the fleet's objects, and its Hosts' uids by name.
fn filled_cluster(workload: &Workload, form: Form, count: u32) -> (Kubernetes, Vec<Value>) {
    let (cluster, input) = (Kubernetes::with_deployment(), workload.site());
    cluster.kubectl(&format!("create -R -f {}", input.path("manifests").display())).ok();
    let pool = &workload.pool;
    let object = |index: u32| match form {
        Form::Table => {
            let mut host = crate::support::manifests::host(
                &format!("node-{index}"),
                pool,
                &format!("10.0.{}.{}", index / 250, index % 250),
            );
            (host["spec"]["macs"], host["spec"]["vars"]["rack"]) = (json!([format!("525400{index:06x}")]), "a".into());
            host
        }
        _ => own_config(index, pool, "first"),
    };
    cluster.apply(&[if form == Form::Table { as_object(pool, "first") } else { workload.change("first") }]);
    let created = create_all(&cluster, &Vec::from_iter((0..count).map(object)));
    (cluster, created)
}

fn as_object(pool: &str, edition: &str) -> Value {
    let mut object = crate::support::manifests::config("template", pool, &[]);
    object["metadata"]["annotations"] = json!({"machine-config-server/template": template(edition)});
    object["spec"] = json!({});
    object
}

pub fn in_cluster(workload: &Workload) {
    for form in [Form::Table, Form::MachineConfigs] {
        SIZES.into_iter().fold(None, |smaller, count| {
            let ((cluster, objects), site, pool) =
                (filled_cluster(workload, form, count), Site::empty(), &workload.pool);
            site.write("secrets/join/token", "first");
            let server = cluster.replica(&site, "--advertise 127.0.0.1 --secrets-dir secrets");
            await_ready(&server);
            println!("{count} hosts as {form:?}, in a cluster");
            let first = site.mint(&format!("{} {}", form.pointer_words(pool), cluster.admin()));
            wait_until("the first host", || [first.fetch().status, first.get("/hosts/node-0").status] == [200; 2]);
            let secret = cluster.get("secret -n machine-config-server machine-config-server-pki");
            let text = |key: &str| {
                String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str().unwrap()).unwrap()).unwrap()
            };
            let uid = |name: &str| {
                objects[name[5..].parse::<usize>().unwrap()]["metadata"]["uid"].as_str().map(str::to_owned)
            };
            let fleet = Fleet {
                form,
                server: &server,
                hosts: pointers_like(&first, &text("token.key"), count as usize, |name| {
                    uid(name).filter(|_| form == Form::Table)
                }),
                ca: text("ca.crt"),
                edit_own: &|edition| match form {
                    Form::Table => patch(&cluster, &crate::support::manifests::host("node-0", pool, edition)),
                    _ => patch(&cluster, &own_config(0, pool, edition)),
                },
                edit_shared: &|edition| {
                    patch(
                        &cluster,
                        &if form == Form::Table { as_object(pool, edition) } else { workload.change(edition) },
                    );
                },
            };
            let wait = fleet.measure(smaller);
            let kind = if form == Form::Table { "hosts" } else { "machineconfigs" };
            let group = if form == Form::Table {
                "machine-config-server.internal"
            } else {
                "machineconfiguration.openshift.io"
            };
            let list =
                |query| seconds_of(|| drop(cluster.kubectl(&format!("get --raw /apis/{group}/v1/{kind}{query}")).ok()));
            let [from_etcd, cached] = ["", "?resourceVersion=0"].map(|query| median((0..ROUNDS).map(|_| list(query))));
            println!("  the API server lists them in {from_etcd:.2} s, and from its cache in {cached:.2} s");
            let for_hosts = ["fleet wait node-1", "fleet disarm node-1", &format!("fleet wait --pool {pool}")];
            let for_hosts = for_hosts.into_iter().filter(|_| form == Form::Table);
            let commands = ["status", "fleet", "fleet show node-1", "explain node-1"].into_iter().chain(for_hosts);
            for words in commands.filter(|_| smaller.is_some()) {
                let run = || drop(site.run(&format!("{words} {}", cluster.admin())).ok());
                let seconds = median((0..ROUNDS).map(|_| seconds_of(run)));
                println!("  `{words} --kubeconfig`, seconds: {}", against(seconds, 1.0));
            }
            Some(wait)
        });
    }
}
