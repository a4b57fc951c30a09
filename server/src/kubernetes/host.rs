//! What is kept of a Host. A fleet has thousands, and the API server's form of one is several times as large.

use std::sync::Arc;

use super::resources::{Host, HostStatus, Json};
use super::watch::Kept;

pub struct ClusterHost {
    pub declared: Arc<mcs_config::Host>,
    /// Its resource version.
    pub version: Option<Box<str>>,
    /// These four are from its status.
    pub state: Box<str>,
    pub record: Option<Box<str>>,
    pub events: Json,
    pub arming: Json,
}

impl ClusterHost {
    pub fn new(Host { metadata, spec, status: HostStatus { state, record, events, arming, .. } }: Host) -> Self {
        let declared = mcs_config::Host::of_cluster(&metadata.name.unwrap_or_default(), metadata.uid, spec);
        let version = metadata.resource_version.map(Into::into);
        Self { declared: declared.into(), version, state: state.into(), record: record.map(Into::into), events, arming }
    }

    pub fn name(&self) -> &str {
        &self.declared.name
    }
}

impl Kept<Host> for ClusterHost {
    /// The status changes with every boot, and the rest is then still what is served from.
    fn keep(object: Host, earlier: Option<&Self>) -> Self {
        let new = Self::new(object);
        match earlier.filter(|earlier| earlier.declared == new.declared) {
            Some(earlier) => Self { declared: earlier.declared.clone(), ..new },
            None => new,
        }
    }
}
