//! Makes the records follow each edit of the rows and configs, which may end an arming.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use mcs_config::Target;

use super::{Fleet, Owner};
use crate::platform::lock;
use crate::publish::Catalog;
use crate::record::End;

impl Fleet {
    /// The publisher calls this for every catalog, so that no edit is missed that is soon undone. Blocks.
    pub fn follow_catalog(&self) {
        let mut followed = lock(&self.followed);
        let catalog = self.published.catalog();
        if !catalog.is_synced || catalog.all_held {
            return;
        }
        let earlier = std::mem::replace(&mut *followed, catalog.clone());
        let mut armed = std::mem::take(&mut self.ledger().newly_armed);
        if !Arc::ptr_eq(&earlier, &catalog) {
            // A replica has the Hosts sooner, from its watch.
            if matches!(self.owner, Owner::Store(_)) {
                self.follow_rows(&earlier, &catalog);
            }
            armed.extend(self.armed_hosts_whose_configs_differ(&earlier, &catalog));
        }
        for name in armed {
            self.void_if_it_wipes_more(&name, &catalog);
        }
    }

    fn follow_rows(&self, earlier: &Catalog, catalog: &Catalog) {
        let now = Timestamp::now();
        let edited = Vec::from_iter(catalog.hosts.iter().filter(|host| earlier.host(&host.name) != Some(host)));
        let _writing = lock(&self.writing);
        let mut ledger = self.ledger();
        let known = ledger.records.keys().chain(ledger.unwritten.keys());
        for name in BTreeSet::from_iter(known.filter(|name| !catalog.declares(name)).cloned()) {
            ledger.retire(&name, now);
        }
        // All give up their hardware before any takes it up, as two rows may have swapped theirs.
        for host in &edited {
            ledger.follow_row(host, now);
        }
        for host in &edited {
            ledger.review(&host.name, Some(host), now);
        }
    }

    fn armed_hosts_whose_configs_differ(&self, earlier: &Catalog, catalog: &Catalog) -> Vec<String> {
        let differs = |target: Target| earlier.served(&target) != catalog.served(&target);
        let ledger = self.ledger();
        let armed = ledger.records.iter().filter(|(_, record)| record.open_arming().is_some());
        let changed = armed.filter_map(|(name, _)| catalog.host(name)).filter(|host| {
            earlier.host(&host.name) != Some(host)
                || differs(Target::Host(host.name.clone()))
                || differs(Target::Pool(host.spec.pool.clone()))
        });
        changed.map(|host| host.name.clone()).collect()
    }

    fn void_if_it_wipes_more(&self, name: &str, catalog: &Catalog) {
        let Some((host, wipes)) = catalog.host(name).zip(catalog.wipes_of(name)) else { return };
        let record = self.record(name);
        let Some(arming) = record.open_arming() else { return };
        // An edit of the row is judged by the latest Host, which a replica's catalog may not have yet.
        if arming.terms.are_for(host) && !arming.terms.wipes.covers(&wipes) {
            self.ledger().void(name, &arming.id, End::WipesMore);
        }
    }
}
