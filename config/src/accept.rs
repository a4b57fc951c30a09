//! Chooses a spec from a request's `Accept` header.

use crate::spec::{Spec, Version};

/// What a client asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accepted {
    /// The client named no full Ignition version.
    Unstated,
    Spec(Spec),
    Unsupported,
}

/// A media range that names an Ignition version.
struct Offer {
    version: Version,
    /// The range's `q` parameter.
    quality: f32,
}

/// Takes the Ignition version with the highest `q`, the first of equals. It does not allocate.
pub fn negotiate(accept_header: &str) -> Accepted {
    let offers = accept_header.split(',').filter_map(parse_offer);
    let Some(best) = offers.reduce(|best, next| if next.quality > best.quality { next } else { best }) else {
        return Accepted::Unstated;
    };
    match best.version {
        Version(2, 2..) => Accepted::Spec(Spec::V2_2),
        Version(3, _) => Accepted::Spec(Spec::of(best.version).unwrap_or(Spec::V3_6)),
        _ => Accepted::Unsupported,
    }
}

fn parse_offer(media_range: &str) -> Option<Offer> {
    let mut parts = media_range.split(';').map(str::trim);
    let (_, subtype) = parts.next()?.split_once('/')?;
    if subtype != "vnd.coreos.ignition+json" {
        return None;
    }
    let (version, _) = parts.clone().find_map(|part| Version::parse(part.strip_prefix("version=")?))?;
    let quality = parts.find_map(|part| part.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0);
    Some(Offer { version, quality })
}
