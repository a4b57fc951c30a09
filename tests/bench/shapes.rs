//! Inputs of unusual shapes: one very large file, and many pools that share most of their config.

use crate::Workload;
use crate::measure::{against, median, megabytes, seconds_of};
use crate::start::{let_settle, to_first_config};
use crate::support::manifests::{ROLE, config, file, motd, noise, pool};
use crate::support::site::Site;
use crate::support::wait_until;

const POOLS: usize = 200;
const EDITS: u64 = 10;

/// From saving the object until the worker pool has another render.
fn publish(site: &Site, object: &serde_json::Value) -> f64 {
    let (pointer, text) = (site.pool_pointer("worker"), object.to_string());
    let name = || site.run("history worker -o json").json()[0]["name"].clone();
    let (old, draft) = (name(), site.write("draft", text));
    let_settle();
    seconds_of(|| {
        std::fs::rename(draft, site.path("manifests/shared.json")).unwrap();
        wait_until("the publish", || name() != old);
        let new = name();
        wait_until("its service", || {
            pointer.send("HEAD /config/worker", &[&crate::support::client::accept("3.5.0")]).rendered() == new
        });
    })
}

fn large_file() {
    let site = Site::new();
    let (server, _) = to_first_config(&site, "worker", "");
    let mut bytes = vec![0; 37_500_000];
    fastrand::fill(&mut bytes);
    let seconds = publish(&site, &config("large", "worker", &[file("/opt/large", &bytes)]));
    let peak = megabytes(server.id(), "VmHWM");
    assert_eq!(
        site.pool_pointer("worker").fetch().entry("/opt/large").unwrap()["contents"],
        file("", bytes)["contents"]
    );
    println!("a file of 50 MB: seconds {}; peak MB {}", against(seconds, 1.5), against(peak, 500.0));
    let seconds =
        seconds_of(|| assert_eq!(site.pool_pointer("worker").get("/config/worker?compression=gzip").status, 200));
    println!("  its first compressed fetch: {seconds:.2} s; peak MB {:.0}", megabytes(server.id(), "VmHWM"));
}

fn many_pools() {
    let site = Site::new();
    for name in (1..POOLS).map(|index| format!("p{index}")) {
        let mut own = pool(&name);
        own["spec"]["machineConfigSelector"] =
            serde_json::json!({"matchExpressions": [{"key": ROLE, "operator": "In", "values": ["worker", name]}]});
        site.put(&format!("pool-{name}"), &own);
        site.put(&name, &motd(&name, &name));
    }
    let shared = |edition: u64| {
        let entry = |index: u64| {
            file(&format!("/etc/shared/{index}"), noise(if index == 50 { 1000 + edition } else { index }, 3000))
        };
        config("shared", "worker", &Vec::from_iter((0..100).map(entry)))
    };
    site.put("shared", &shared(0));
    let server = site.serve("");
    wait_until("the pointer", || site.path("state/pointers/worker.ign").exists());
    let stored = || server.metric("mcs_store_size_bytes") / 1e6;
    let before = stored();
    let seconds = median((1..=EDITS).map(|edition| publish(&site, &shared(edition))));
    println!("{POOLS} pools that share 400 KB: an edit, seconds {}", against(seconds, 1.75));
    println!(
        "  peak MB {}; MB an edit adds to the store {}",
        against(megabytes(server.id(), "VmHWM"), 500.0),
        against((stored() - before) / EDITS as f64, 18.0)
    );
    let (mut backup, mut own_peak) = (site.spawn(&mut site.command("backup saved.gz")), 0.0);
    let seconds = seconds_of(|| {
        wait_until("the backup", || {
            own_peak = crate::measure::try_megabytes(backup.id(), "VmHWM").unwrap_or(own_peak);
            !backup.is_running()
        });
    });
    backup.finish().ok();
    println!(
        "  a backup: {seconds:.2} s; peak MB of both processes {}",
        against(own_peak + megabytes(server.id(), "VmHWM"), 500.0)
    );
    let revocation = |round: u64| {
        let pointer = site.mint(&format!("worker --host h{round}"));
        site.put("shared", &shared(100 + round));
        std::thread::sleep(std::time::Duration::from_millis(200 * round));
        let seconds = seconds_of(|| drop(site.run(&format!("token revoke --host h{round}")).ok()));
        assert_eq!(pointer.fetch().status, 403);
        seconds
    };
    println!("  the slowest revocation during a publish: {:.3} s", (0..8).map(revocation).fold(0.0, f64::max));
}

pub fn run(_: &Workload) {
    large_file();
    many_pools();
}
