//! Logs how a catalog differs from the one before it.

use std::collections::HashSet;

use mcs_config::Target;
use tracing::{error, info, warn};

use super::Catalog;

/// More overlays than this are only counted, as one edit to a template can change thousands.
const MOST_OVERLAYS_NAMED: usize = 50;

/// Logs what has changed, and returns whether the new catalog brought a new error.
pub fn announce(old: &Catalog, new: &Catalog) -> bool {
    let old_findings = HashSet::<_>::from_iter(&old.findings);
    let new_findings = Vec::from_iter(new.findings.iter().filter(|finding| !old_findings.contains(finding)));
    for finding in &new_findings {
        if finding.is_error() { error!("{finding}") } else { warn!("{finding}") }
    }

    let newly_held = new.held.keys().filter(|target| !old.held.contains_key(target));
    for target in targets_to_name(newly_held, "held") {
        if let Some(served) = new.served(target) {
            warn!(rendered = %served.name, "{target} keeps its last good config");
        } else {
            warn!("{target} has no good config yet");
        }
    }

    let is_released = |target: &Target| old.held.contains_key(target) && !new.held.contains_key(target);
    let published = new.entries.keys().filter(|target| old.served(target) != new.served(target) || is_released(target));
    for target in targets_to_name(published, "published") {
        if let Some(served) = new.served(target) {
            info!(rendered = %served.name, pinned = served.pinned, "published {target}");
        }
    }

    let withdrawn = old.entries.keys().filter(|target| !new.entries.contains_key(target));
    for target in targets_to_name(withdrawn, "withdrew") {
        info!("withdrew {target}");
    }
    new_findings.iter().any(|finding| finding.is_error())
}

/// Returns every pool, and the overlays too unless they are many. In that case it logs their number instead.
fn targets_to_name<'a>(targets: impl Iterator<Item = &'a Target>, verb: &str) -> Vec<&'a Target> {
    let (mut named, overlays): (Vec<_>, Vec<_>) = targets.partition(|target| target.pool().is_some());
    if overlays.len() <= MOST_OVERLAYS_NAMED {
        named.extend(overlays);
    } else {
        info!("{verb} {} overlays", overlays.len());
    }
    named
}
