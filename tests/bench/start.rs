//! From the start of the process to a first 200, and the memory that it then rests at.

use std::time::Instant;

use crate::Workload;
use crate::measure::{against, median, megabytes};
use crate::support::server::Server;
use crate::support::site::Site;

const ROUNDS: usize = 9;

/// Just-written manifests would have to settle first, which is a wait by design and no cost.
pub fn let_settle() {
    std::thread::sleep(std::time::Duration::from_millis(400));
}

pub fn to_first_config(site: &Site, pool: &str, flags: &str) -> (Server, f64) {
    let started = Instant::now();
    let server = site.serve(flags);
    assert_eq!(site.pool_pointer(pool).fetch().status, 200);
    (server, started.elapsed().as_secs_f64())
}

pub fn run(workload: &Workload) {
    let sites: Vec<_> = (0..ROUNDS).map(|_| workload.site()).collect();
    let_settle();
    for name in ["first start", "restart"] {
        let measure = |site| {
            let (server, seconds) = to_first_config(site, &workload.pool, "");
            let_settle();
            (seconds, (megabytes(server.id(), "VmRSS"), megabytes(server.id(), "RssFile")))
        };
        let (seconds, (memory, program)): (Vec<_>, (Vec<_>, Vec<_>)) = sites.iter().map(measure).unzip();
        println!(
            "{name}: seconds to a 200: {}; idle MB: {}, of which the program is {:.0}",
            against(median(seconds), 0.3),
            against(median(memory), 40.0),
            median(program)
        );
    }
}
