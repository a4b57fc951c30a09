//! Logs how a catalog differs from the one before it.

use std::collections::HashSet;

use mcs_config::Target;
use tracing::{error, info, warn};

use super::Catalog;

/// One edit to a template can change thousands.
const MOST_OVERLAYS_NAMED: usize = 50;

/// Returns whether it brought a new error.
pub fn announce(old: &Catalog, new: &Catalog) -> bool {
    let known = HashSet::<_>::from_iter(&old.findings);
    let fresh = Vec::from_iter(new.findings.iter().filter(|finding| !known.contains(finding)));
    for finding in &fresh {
        if finding.is_error() { error!("{finding}") } else { warn!("{finding}") }
    }
    for target in some_of(new.held.keys().filter(|target| !old.held.contains_key(target)), "held") {
        match new.served(target) {
            Some(served) => warn!(rendered = %served.name, "{target} keeps its last good config"),
            None => warn!("{target} has no good config yet"),
        }
    }
    let is_news = |target: &&Target| {
        old.served(target) != new.served(target) || (old.held.contains_key(target) && !new.held.contains_key(target))
    };
    for target in some_of(new.entries.keys().filter(is_news), "published") {
        new.served(target)
            .inspect(|served| info!(rendered = %served.name, pinned = served.pinned, "published {target}"));
    }
    for target in some_of(old.entries.keys().filter(|target| !new.entries.contains_key(target)), "withdrew") {
        info!("withdrew {target}");
    }
    fresh.iter().any(|finding| finding.is_error())
}

/// Every pool, and the overlays unless they are so many that only their number is logged.
fn some_of<'a>(targets: impl Iterator<Item = &'a Target>, verb: &str) -> Vec<&'a Target> {
    let (mut pools, overlays): (Vec<_>, Vec<_>) = targets.partition(|target| target.pool().is_some());
    match overlays.len() {
        ..=MOST_OVERLAYS_NAMED => pools.extend(overlays),
        count => info!("{verb} {count} overlays"),
    }
    pools
}
