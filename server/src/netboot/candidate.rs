//! What someone should know before arming a Host.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use mcs_config::{Host, Renders, Snapshot, listed};
use serde::{Deserialize, Serialize};

use super::plan::Ingredients;
use crate::fleet::{Arming, End, Event, Notes, fingerprint};
use crate::identity::new_token_id;
use crate::platform::clock;
use crate::publish::Catalog;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    pub names: Vec<String>,
    pub pool: Option<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub name: String,
    /// See [`fingerprint`].
    pub machine: String,
    /// Its identity, as a boot loader would send it.
    pub query: String,
    pub disk: Option<String>,
    /// That disk, and the devices that its config wipes.
    pub overwrites: Vec<String>,
    /// Whether it may hold something that would be missed.
    pub has_been_up: bool,
    /// Why it cannot be booted.
    pub problem: Option<String>,
}

impl Selection {
    pub fn has(&self, name: &String, pool: Option<&String>) -> bool {
        self.names.contains(name) || (pool.is_some() && pool == self.pool.as_ref())
    }

    fn among<'a>(&self, hosts: impl Iterator<Item = &'a Arc<Host>>) -> Result<Vec<&'a Arc<Host>>> {
        let found = Vec::from_iter(hosts.filter(|host| self.has(&host.name, Some(&host.spec.pool))));
        let unknown = Vec::from_iter(self.names.iter().filter(|name| found.iter().all(|host| host.name != **name)));
        ensure!(
            unknown.is_empty(),
            "no Host is named {}; declare it in hosts.csv",
            listed(unknown.iter().map(|it| it.as_str()))
        );
        ensure!(!found.is_empty(), "that pool has no declared Host; `fleet` lists the hosts and their pools");
        Ok(found)
    }

    pub fn in_catalog(&self, catalog: &Catalog, notes: &Notes) -> Result<Vec<Candidate>> {
        let of = |host: &Arc<Host>| Candidate::of(host, &Ingredients::in_catalog(catalog, host), notes);
        Ok(self.among(catalog.hosts.iter())?.into_iter().map(of).collect())
    }

    pub fn in_cluster(&self, objects: &Snapshot, renders: &Renders, notes: &Notes) -> Result<Vec<Candidate>> {
        let of = |host: &Arc<Host>| {
            let named = objects.pool(&host.spec.pool).and_then(|pool| objects.rendered(pool.named_render()?)?.ok());
            let ingredients = Ingredients {
                pool: named.as_ref().or_else(|| renders.pools.get(&host.spec.pool)?.as_ref().ok()),
                overlay: renders.overlays.get(&host.name).and_then(|overlay| overlay.as_ref().ok()),
                has_daemon: objects.controller_config().is_some(),
                images: Some(objects.boot_images()),
            };
            Candidate::of(host, &ingredients, notes)
        };
        Ok(self.among(objects.hosts())?.into_iter().map(of).collect())
    }
}

impl Candidate {
    fn of(host: &Host, ingredients: &Ingredients, notes: &Notes) -> Self {
        let plan = match host.identities().next() {
            None => Err("it has no mac, uuid or serial, so no machine can be it".to_owned()),
            Some(_) => ingredients.plan(host),
        };
        let disk = Some(host.spec.disk.clone()).filter(|disk| !disk.is_empty());
        let wiped = plan.iter().flat_map(|plan| &plan.settings.wiped).filter(|device| Some(*device) != disk.as_ref());
        let overwrites = Vec::from_iter(disk.iter().chain(wiped).cloned());
        let events = notes.hosts.get(&host.name).map_or(&[][..], |timeline| &timeline.events);
        let was_installed =
            notes.armings.get(&host.name).is_some_and(|it| matches!(it.ended, Some((End::Installed, _))));
        let was_given_a_config =
            was_installed || events.iter().any(Event::is_boot) || notes.earlier_use(host).is_some();
        let fields = [
            ("mac", host.spec.macs.first().map_or("", |mac| mac)),
            ("uuid", &host.spec.uuid),
            ("serial", &host.spec.serial),
        ];
        Self {
            name: host.name.clone(),
            machine: fingerprint(host),
            query: url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish(),
            has_been_up: events.iter().any(Event::is_check_in) || (was_given_a_config && !overwrites.is_empty()),
            problem: plan.err(),
            disk,
            overwrites,
        }
    }

    /// With no `life` it lasts until it is disarmed.
    pub fn arming(&self, life: Option<Duration>) -> Result<Arming> {
        let name = &self.name;
        self.problem.as_ref().map_or(Ok(()), |problem| Err(anyhow::anyhow!("{name} cannot be armed: {problem}")))?;
        ensure!(
            life.is_some() || self.disk.is_none(),
            "{name} has a disk, and --always would install it anew at every boot"
        );
        let until = life.map(|life| Timestamp::from_second(clock::after(clock::now(), life))).transpose()?;
        let (machine, disk, overwrites) = (self.machine.clone(), self.disk.clone(), self.overwrites.clone());
        Ok(Arming { id: new_token_id()?, at: Timestamp::now(), until, machine, disk, overwrites, ..Arming::default() })
    }
}
