//! Names the systems that can be booted from the network, and their releases that cannot.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ImageOs {
    /// This also stands for RHCOS and SCOS.
    FedoraCoreos,
    Flatcar,
}

/// Returns why no machine can be booted with that release, if it is known to drop the pointer in its initrd.
pub fn release_fault(os: ImageOs, version: &str) -> Option<String> {
    let numbers = Vec::from_iter(version.split(['.', '+']).map_while(|number| number.parse::<u32>().ok()));
    // The second number is the channel: 0 is alpha, 1 is beta and 2 is stable.
    let (ImageOs::Flatcar, &[major, channel, patch]) = (os, &numbers[..]) else { return None };
    let mended_in = match (major, channel, patch) {
        (3603..3815, ..) | (3815, 0 | 1, _) | (3815, 2, 0) => "3815.2.1",
        (4487..4669, 0, _) => "4669.0.0",
        (4515..4628, 1, _) => "4628.1.0",
        _ => return None,
    };
    Some(format!(
        "Flatcar {version} ignores the config in its initrd, so a machine would start unconfigured; use {mended_in} or later"
    ))
}
