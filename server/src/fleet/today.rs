//! The hosts that are expected, and what they would get if they booted now.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use mcs_config::{Declared, Finding, Host, Overlay, Packer, Renders, Snapshot, Target};
use mcs_store::Store;

use crate::publish::Catalog;

#[derive(Default)]
pub struct Expectations {
    pub hosts: BTreeMap<String, Expected>,
    /// This has the name of each pool's render.
    pub pools: BTreeMap<String, String>,
    /// If the records that are shown are not the ones that count, this says why.
    pub records_elsewhere: Option<&'static str>,
    /// This is any other reason why no machine would be booted from the network, however it is armed.
    pub obstacle: Option<&'static str>,
}

pub struct Expected {
    pub pool: String,
    pub declared: Declared,
    /// A stopped server knows only the overlay, and so has no Host here.
    pub host: Option<Arc<Host>>,
    pub overlay: Option<String>,
    /// If the host is held, this says why.
    pub error: Option<String>,
}

impl Expected {
    /// What is served counts for more than what errors keep out of service.
    fn of(host: Option<&Arc<Host>>, served: Option<&Overlay>, errors: Option<&Vec<Finding>>) -> Option<Self> {
        let of_overlay = served.and_then(|overlay| Some((overlay.pool()?.to_owned(), overlay.declared()?.clone())));
        let (pool, declared) =
            of_overlay.or_else(|| host.map(|host| (host.spec.pool.clone(), Declared::from(&**host))))?;
        let error = errors.and_then(|errors| errors.first()).map(Finding::to_string);
        Some(Self {
            pool,
            declared,
            host: host.cloned(),
            overlay: served.map(|overlay| overlay.name().to_owned()),
            error,
        })
    }
}

impl Expectations {
    pub fn of_catalog(catalog: &Catalog) -> Self {
        let expected = |(name, _): (&str, _)| {
            let errors = catalog.held.get(&Target::Host(name.to_owned()));
            Some((name.to_owned(), Expected::of(catalog.host(name), catalog.overlay(name), errors)?))
        };
        let pools = catalog.pools().map(|(pool, entry)| (pool.to_owned(), entry.ready.served.name.to_string()));
        Self {
            hosts: catalog.declared_hosts().filter_map(expected).collect(),
            pools: pools.collect(),
            ..Self::default()
        }
    }

    /// Reads the store of a server that is not running.
    pub fn of_store(store: &Store) -> Result<Self> {
        let mut today = Self::default();
        let mut packer = Packer::default();
        for (path, served) in store.served()? {
            match Target::from_path(&path) {
                Some(Target::Pool(pool)) => drop(today.pools.insert(pool, served.name.to_string())),
                Some(Target::Host(name)) => {
                    let overlay = Overlay::from_stored(&store.read(&served.config)?, &mut packer)?;
                    today.hosts.extend(Expected::of(None, Some(&overlay), None).map(|expected| (name, expected)));
                }
                None => {}
            }
        }
        Ok(today)
    }

    pub fn of_cluster(objects: &Snapshot, renders: &Renders) -> Self {
        let expected = |host: &Arc<Host>| {
            let overlay = renders.overlays.get(&host.name)?.as_ref();
            Some((host.name.clone(), Expected::of(Some(host), overlay.ok(), overlay.err())?))
        };
        let pools = objects.pools().filter_map(|pool| Some((pool.name.clone(), pool.named_render()?.to_owned())));
        Self { hosts: objects.hosts().filter_map(expected).collect(), pools: pools.collect(), ..Self::default() }
    }
}
