//! Decides what a machine that asks is to do, and makes its ticket.

use std::net::IpAddr;

use anyhow::Result;
use jiff::Timestamp;
use mcs_config::{Host, ImageOs};
use tracing::info;

use super::NetBoot;
use super::images::Release;
use super::machine::{Machine, Match};
use super::plan::Ingredients;
use crate::fleet::{Arming, End, Event, TICKET_LIFE, What};
use crate::identity::{Claims, Ticket, new_token_id};
use crate::platform::clock;
use crate::publish::Catalog;

const NOT_ARMED: &str = "it is not armed; `fleet arm` allows it to boot from the network";
const EXHAUSTED: &str = "it is not armed, as three attempts did not finish; `fleet arm` allows three more";

pub enum Decision {
    /// Or, where there is none, it asks again.
    Disk(String),
    Wait(String),
    Boot(Boot),
}

pub struct Boot {
    pub purpose: String,
    /// These two are paths on the boot port.
    pub kernel: String,
    pub initrd: String,
    pub arguments: Vec<String>,
}

pub struct Asker<'a> {
    pub machine: Machine,
    pub address: IpAddr,
    /// The boot port's `HOST:PORT`, as the machine knows it.
    pub origin: &'a str,
    /// The host that `probe` has a ticket for. Nothing is then noted or used up.
    pub probed: Option<String>,
}

/// All that a boot needs but an arming.
struct Prepared {
    release: Release,
    arguments: Vec<String>,
    wiped: Vec<String>,
}

impl NetBoot {
    pub(super) async fn decide(&self, asker: &Asker<'_>) -> Decision {
        let (catalog, machine) = (self.published.catalog(), &asker.machine);
        let note = |name: String, what| {
            if asker.probed.is_none() {
                self.fleet.note_as(name, None, Event::now(asker.address, None, what));
            }
        };
        let (hosts, decision) = match machine.find(&catalog.hosts) {
            Match::None if catalog.images.is_none() => {
                return Decision::Disk("the server has not read its hosts yet".into());
            }
            Match::None => {
                let (mac, uuid, serial) = (machine.mac.clone(), machine.uuid.clone(), machine.serial.clone());
                machine.name().into_iter().for_each(|name| {
                    note(name, What::Discovered { mac: mac.clone(), uuid: uuid.clone(), serial: serial.clone() })
                });
                return Decision::Disk("this machine is not declared; `fleet` lists it as discovered".into());
            }
            Match::Doubtful(hosts, reason) => (hosts, Decision::Disk(reason)),
            Match::One(host) => {
                let decided = self.arming_check.report(self.decide_for(host, &catalog, asker).await);
                (
                    vec![host],
                    decided.unwrap_or_else(|| {
                        Decision::Disk("its arming cannot be read or stored; `status` says why".into())
                    }),
                )
            }
        };
        if let Decision::Disk(reason) | Decision::Wait(reason) = &decision {
            hosts.iter().for_each(|host| note(host.name.clone(), What::NotBooted { reason: reason.clone() }));
        }
        decision
    }

    async fn decide_for(&self, host: &Host, catalog: &Catalog, asker: &Asker<'_>) -> Result<Decision> {
        let (prepared, id, now) = (self.prepare(host, catalog, asker), new_token_id()?, Timestamp::now());
        let mut arming = None;
        if asker.probed.as_ref() != Some(&host.name) {
            let wiped = prepared.as_ref().map_or(&[][..], |prepared| &prepared.wiped);
            let begin = |arming: &mut Option<Arming>| {
                let own = arming.as_mut().ok_or(NOT_ARMED)?;
                if own.is_open(now) {
                    own.mismatch(host, wiped).map_or(Ok(()), Err)?;
                    if prepared.is_err() || own.begin(&id, asker.address, now) {
                        return Ok(own.clone());
                    }
                }
                Err(if matches!(own.ended, Some((End::Exhausted, _))) { EXHAUSTED } else { NOT_ARMED })
            };
            match if asker.probed.is_none() { self.armings.change(&host.name, begin).await? } else { Err(NOT_ARMED) } {
                Ok(own) => arming = Some(own),
                Err(reason) => return Ok(Decision::Disk(reason.to_owned())),
            }
        }
        let Prepared { release, arguments, .. } = match prepared {
            Ok(prepared) => prepared,
            Err(reason) => return Ok(Decision::Wait(reason)),
        };
        let (armed, installs) = (arming.as_ref().map_or(0, |it| it.at.as_millisecond()), !host.spec.disk.is_empty());
        let ticket =
            Ticket { armed, installs, os: release.os, arch: asker.machine.arch.into(), origin: asker.origin.into() };
        let claims = Claims {
            id,
            host: Some(host.name.clone()),
            expires: Some(clock::now() + TICKET_LIFE.as_secs()),
            arming: arming.map(|arming| arming.id),
            ticket: Some(ticket.into()),
            ..Claims::default()
        };
        let claims = claims.for_host(Some(&host.into()), &self.revocations.all());
        let token = self.keys.current().keys.token_keys()?.sign(&claims)?;
        let system = format!("{} {}", release.os, release.version);
        let purpose = match installs {
            true => format!("installing {system} to {} as {}", host.spec.disk, host.name),
            false => format!("running {system} from memory as {}", host.name),
        };
        if claims.arming.is_some() {
            self.images.keep_for_a_boot(&release);
            info!(peer = %asker.address, token_id = claims.id, "network boot: {purpose}");
        }
        let (kernel, initrd) =
            (file_path(&release.files.kernel.hash), format!("/initrd/{}?ticket={token}", release.files.initramfs.hash));
        Ok(Decision::Boot(Boot { purpose, kernel, initrd, arguments }))
    }

    fn prepare(&self, host: &Host, catalog: &Catalog, asker: &Asker<'_>) -> Result<Prepared, String> {
        if self.published.is_removal_pending() {
            return Err("something was removed from the source, and that change is about to be published".to_owned());
        }
        let plan = Ingredients::in_catalog(catalog, host).plan(host)?;
        let release = self.images.release(&plan.image, asker.machine.arch)?;
        self.keys.current().keys.token_keys().map_err(|_| "the server does not have its keys yet")?;
        let mut arguments = match (release.os, &release.files.rootfs) {
            (ImageOs::FedoraCoreos, Some(rootfs)) => vec![
                format!("coreos.live.rootfs_url=http://{}{}", asker.origin, file_path(&rootfs.hash)),
                "ignition.firstboot".to_owned(),
                "ignition.platform.id=metal".to_owned(),
            ],
            _ => vec!["flatcar.first_boot=1".to_owned()],
        };
        // An address that names no interface goes to this one.
        let interface = asker.machine.mac.as_ref().filter(|_| !plan.settings.network.is_empty());
        arguments.extend(interface.map(|mac| format!("BOOTIF=01-{}", mac.replace(':', "-"))));
        arguments.extend(plan.settings.network.into_iter().chain(plan.settings.arguments));
        Ok(Prepared { release, arguments, wiped: plan.settings.wiped })
    }
}

pub fn file_path(hash: &str) -> String {
    format!("/images/{hash}")
}
