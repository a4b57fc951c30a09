//! The bytes in service. A catalog never changes: a publish swaps in a new one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use hyper::header::HeaderValue;
use mcs_config::{Finding, HostConfig, Spec};
use mcs_store::{Served, Target};

use super::body::{Body, BodyMaker};
use super::host_files::HostFiles;
use super::{Candidate, PoolFilter};

#[derive(Clone, Default)]
pub struct Catalog {
    pub entries: BTreeMap<Target, Arc<Entry>>,
    /// The errors that keep a target's newest inputs out of service.
    pub held: BTreeMap<Target, Vec<Finding>>,
    /// Whether errors keep the whole source from being understood.
    pub all_held: bool,
    pub findings: Vec<Finding>,
    pub filter: PoolFilter,
    /// Whether the source has been read whole since the server started.
    pub synced: bool,
}

impl Catalog {
    pub fn pools(&self) -> impl Iterator<Item = (&str, &Arc<Entry>)> {
        self.entries.iter().map_while(|(target, entry)| Some((target.pool()?, entry)))
    }

    /// How many overlays are served, and how many errors hold.
    pub fn overlay_counts(&self) -> (usize, usize) {
        let is_overlay = |target: &&Target| target.pool().is_none();
        (self.entries.keys().filter(is_overlay).count(), self.held.keys().filter(is_overlay).count())
    }

    pub fn has_pools(&self) -> bool {
        self.pools().next().is_some()
    }
}

pub struct Entry {
    pub served: Served,
    pub name_header: HeaderValue,
    /// Whether its hosts run OpenShift's daemon.
    pub daemon: bool,
    pub bodies: Bodies,
    /// What a control-plane host's own token gets instead, where keys travel as host files.
    pub bodies_with_keys: Option<Bodies>,
    pub fetched: AtomicBool,
}

pub struct Bodies {
    native: Spec,
    /// A body, or why that spec cannot express the config.
    by_spec: BTreeMap<Spec, Result<Body, String>>,
}

impl Bodies {
    fn new(config: &HostConfig, maker: &mut BodyMaker) -> std::io::Result<Self> {
        let mut by_spec = BTreeMap::new();
        for spec in Spec::ALL {
            let body = match config.at(spec) {
                Ok(parts) => Ok(maker.make(parts)?),
                Err(why) => Err(why.to_string()),
            };
            by_spec.insert(spec, body);
        }
        Ok(Self { native: config.native_spec(), by_spec })
    }

    /// With no spec asked for it is 2.2, as upstream, or the config's own where 2.2 cannot express it.
    pub fn choose(&self, asked: Option<Spec>) -> (Spec, Result<&Body, &str>) {
        let at =
            |spec| self.by_spec.get(&spec).map_or(Err("unknown spec"), |body| body.as_ref().map_err(String::as_str));
        let spec = asked.unwrap_or_else(|| if at(Spec::V2_2).is_ok() { Spec::V2_2 } else { self.native });
        (spec, at(spec))
    }
}

impl Entry {
    pub(super) fn prepare(
        target: &Target,
        candidate: &Candidate,
        served: Served,
        host_files: Option<&HostFiles>,
        maker: &mut BodyMaker,
    ) -> Result<Self, Vec<Finding>> {
        let failed =
            |cause: &dyn std::fmt::Display| vec![Finding::error(&served.name, format!("cannot prepare it: {cause}"))];
        let mut bodies = |config: HostConfig| Bodies::new(&config, maker).map_err(|error| failed(&error));
        let Candidate { rendered, additions, .. } = candidate;
        let config = match target {
            Target::Pool(_) => mcs_config::compose(rendered, additions)?,
            Target::Host(_) => mcs_config::compose_overlay(rendered)?,
        };
        let keyed = host_files.filter(|_| HostFiles::go_to(target)).map(|keys| keys.add_to(additions));
        Ok(Self {
            name_header: HeaderValue::from_str(&served.name).map_err(|error| failed(&error))?,
            daemon: additions.daemon,
            bodies: bodies(config)?,
            bodies_with_keys: keyed.map(|additions| bodies(mcs_config::compose(rendered, &additions)?)).transpose()?,
            fetched: AtomicBool::new(false),
            served,
        })
    }
}
