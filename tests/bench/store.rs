//! The store's size over 2,000 publishes. It calls the store as the server does, which would wait 300 ms for each.

use std::io::Read;

use mcs_store::{Publication, Publishable, Store};

use crate::Workload;
use crate::measure::against;
use crate::support::manifests::noise;
use crate::support::text_render::TextRender;

const PUBLISHES: u64 = 2000;

pub fn run(workload: &Workload) {
    let site = workload.site();
    site.serve("").stop();
    let (store, path) = (Store::open(&site.path("state/store")).unwrap(), format!("/config/{}", workload.pool));
    let (first, source) = (store.served_at(&path).unwrap().unwrap(), store.source().unwrap());
    let [config, additions] = [&first.config, &first.additions].map(|digest| store.read(digest).unwrap());

    let mut peak = 0;
    for edition in 0..PUBLISHES {
        let render = TextRender::new(&format!("rendered-{edition}"), noise(edition, 1000) + &config, &additions);
        let configs = [(path.clone(), &render as &dyn Publishable)].into();
        let publication = Publication { source: &source, inputs: &Default::default(), configs };
        assert!(store.publish(&publication, 0).unwrap());
        peak = peak.max(store.size_bytes());
    }
    let deflated = |text: String| {
        flate2::read::DeflateEncoder::new(text.as_bytes(), flate2::Compression::default())
            .read_to_end(&mut Vec::new())
            .unwrap()
    };
    let live: usize = store
        .history(|own| own == path)
        .unwrap()
        .iter()
        .map(|stored| deflated(store.read(&stored.config).unwrap()))
        .sum();
    let (live, peak) = (live as f64 / 1e6, peak as f64 / 1e6);
    println!(
        "{PUBLISHES} publishes; live data, compressed: {live:.2} MB; the store's peak in MB: {}",
        against(peak, 5.0 * live + 20.0)
    );
}
