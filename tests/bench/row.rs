//! The wait for an edit of one row, in a small table and in one of the largest size.

use crate::Workload;
use crate::measure::{against, median, megabytes, seconds_of};
use crate::start::{let_settle, to_first_config};
use crate::support::wait_until;
use crate::table::{table, write_fleet};

const ROUNDS: usize = 9;

fn seconds_for_an_edit(workload: &Workload, count: u32) -> f64 {
    let site = workload.site();
    write_fleet(&site, count, &workload.pool);
    let_settle();
    let (server, start_seconds) = to_first_config(&site, &workload.pool, "--secrets-dir secrets");
    let host = site.mint("--host node-0");
    let mut waits = Vec::new();
    for round in 0..ROUNDS {
        let edition = format!("edition{round}");
        let edited = table(count, &workload.pool, &edition);
        let earlier = host.get("/hosts/node-0").rendered();
        let_settle();
        waits.push(seconds_of(|| {
            site.write("manifests/hosts.csv", edited);
            wait_until("the edit", || host.get("/hosts/node-0").rendered() != earlier);
        }));
        assert!(host.get("/hosts/node-0").file("/etc/edition").unwrap().contains(&edition));
    }
    let wait = median(waits);
    let peak = megabytes(server.id(), "VmHWM");
    println!("{count} hosts: started in {start_seconds:.1} s; an edit is served after {wait:.2} s; peak MB: {peak:.0}");
    wait
}

pub fn run(workload: &Workload) {
    let small = seconds_for_an_edit(workload, 1000);
    let large = seconds_for_an_edit(workload, 100_000);
    println!("times {}", against(large / small, 2.0));
}
