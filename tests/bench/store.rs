//! The store's size over 2,000 publishes. It calls the store as the server does, which would wait 300 ms for each.

use std::io::Read;

use mcs_store::{Publication, Render, Store, Target, Upload};

use crate::Workload;
use crate::measure::against;
use crate::support::manifests::noise;

const PUBLISHES: u64 = 2000;

pub fn run(workload: &Workload) {
    let site = workload.site();
    site.serve("").stop();
    let (store, target) = (Store::open(&site.path("state/store")).unwrap(), Target::Pool(workload.pool.clone()));
    let ledger = store.ledger().unwrap();
    let [config, additions] =
        [&ledger.served[&target].config, &ledger.served[&target].additions].map(|digest| store.read(digest).unwrap());
    let mut peak = 0;
    for edition in 0..PUBLISHES {
        let config = noise(edition, 1000) + &config;
        let render =
            Render { name: format!("rendered-{edition}"), config, additions: additions.clone(), pinned: false };
        let publication =
            Publication { targets: [(target.clone(), Upload::Render(render))].into(), ..Publication::default() };
        assert!(store.publish(publication, 0).unwrap());
        peak = peak.max(store.size_bytes());
    }
    let deflated = |text: String| {
        flate2::read::DeflateEncoder::new(text.as_bytes(), flate2::Compression::default())
            .read_to_end(&mut Vec::new())
            .unwrap()
    };
    let live: usize = store.ledger().unwrap().history[&target]
        .iter()
        .map(|stored| deflated(store.read(&stored.config).unwrap()))
        .sum();
    let (live, peak) = (live as f64 / 1e6, peak as f64 / 1e6);
    println!(
        "{PUBLISHES} publishes; live data, compressed: {live:.2} MB; the store's peak in MB: {}",
        against(peak, 5.0 * live + 20.0)
    );
}
