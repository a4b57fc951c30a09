//! Chooses a spec from a request's `Accept` header.

use crate::spec::{Spec, Version};

/// What a client asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accepted {
    /// It named no full Ignition version.
    Unstated,
    Spec(Spec),
    Unsupported,
}

/// Takes the Ignition version with the highest `q`, the first of equals. It does not allocate.
pub fn negotiate(accept_header: &str) -> Accepted {
    let offers = accept_header.split(',').filter_map(offer);
    match offers.reduce(|best, next| if next.1 > best.1 { next } else { best }) {
        None => Accepted::Unstated,
        Some((Version(2, 2..), _)) => Accepted::Spec(Spec::V2_2),
        Some((version @ Version(3, _), _)) => Accepted::Spec(Spec::of(version).unwrap_or(Spec::V3_6)),
        Some(_) => Accepted::Unsupported,
    }
}

fn offer(media_range: &str) -> Option<(Version, f32)> {
    let mut parts = media_range.split(';').map(str::trim);
    parts.next()?.split_once('/').filter(|(_, subtype)| *subtype == "vnd.coreos.ignition+json")?;
    let (version, _) = parts.clone().find_map(|part| Version::parse(part.strip_prefix("version=")?))?;
    Some((version, parts.find_map(|part| part.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0)))
}
