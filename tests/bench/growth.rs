//! What ten times the input costs: from start to a first 200.

use serde_json::Value;

use crate::Workload;
use crate::measure::{against, median, megabytes};
use crate::start::{let_settle, to_first_config};
use crate::support::manifests::{config, file, motd, noise, overlay, pool};
use crate::support::site::Site;

const ROUNDS: usize = 5;

fn numbered(index: u64) -> Value {
    file(&format!("/etc/many/{index}"), noise(index, 200))
}

fn fill(site: &Site, what: &str, count: u64) {
    match what {
        "files" => site.put("many", &config("many", "worker", &Vec::from_iter((0..count).map(numbered)))),
        "MachineConfigs" => (0..count).for_each(|index| {
            site.put(&format!("c{index}"), &config(&format!("c{index}"), "worker", &[numbered(index)]));
        }),
        "pools" => (0..count).map(|index| format!("p{index}")).for_each(|name| {
            site.put(&name, &pool(&name));
            site.put(&format!("{name}-config"), &motd(&name, &name));
        }),
        _ => (0..count).for_each(|index| site.put(&format!("h{index}"), &overlay(&format!("h{index}"), "worker"))),
    }
}

pub fn run(_: &Workload) {
    for what in ["files", "MachineConfigs", "pools", "overlays"] {
        let [(small_time, small_memory), (time, memory)] = [1000, 10_000].map(|count| {
            let site = Site::new();
            fill(&site, what, count);
            let measure = |round| {
                let_settle();
                let (server, seconds) = to_first_config(&site, "master", "");
                let peak = megabytes(server.id(), "VmHWM");
                drop(server);
                std::fs::rename(site.path("state"), site.path(&format!("used-{round}"))).unwrap();
                (seconds, peak)
            };
            let (seconds, peaks): (Vec<_>, Vec<_>) = (0..ROUNDS).map(measure).unzip();
            (median(seconds), median(peaks))
        });
        println!("{what}, 1,000 to 10,000: {small_time:.2} to {time:.2} s, times {}", against(time / small_time, 12.0));
        println!("  peak {small_memory:.0} to {memory:.0} MB, times {}", against(memory / small_memory, 12.0));
    }
}
