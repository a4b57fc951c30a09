//! Decides what a machine that asks is to do, and makes its ticket.

use std::net::IpAddr;

use anyhow::Result;
use mcs_config::{Host, ImageOs};
use tracing::info;

use super::NetBoot;
use super::images::Release;
use super::machine::{Machine, Match};
use super::plan::BootInputs;
use crate::fleet::Unavailable;
use crate::identity::{Claims, Ticket, new_token_id};
use crate::platform::clock;
use crate::publish::Catalog;
use crate::record::{Answer, Change, Event, EventKind, TICKET_LIFE, Terms};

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

pub struct BootClient<'a> {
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
    terms: Terms,
}

impl NetBoot {
    pub(super) async fn decide(&self, asker: &BootClient<'_>) -> Decision {
        let catalog = self.published.catalog();
        match asker.machine.find(&catalog.hosts) {
            Match::Unknown { .. } if catalog.images.is_none() => {
                Decision::Disk("the server has not read its hosts yet".into())
            }
            Match::Unknown { like } => {
                self.note_as_discovered(asker);
                for host in like {
                    let mac = asker.machine.mac.as_deref().unwrap_or_default();
                    let reason = format!(
                        "{mac} has its UUID or serial, and is not installed; if that is it, add the MAC to its row"
                    );
                    self.note(&host.name, asker, EventKind::NotBooted { reason });
                }
                Decision::Disk("this machine is not declared; `fleet` lists it as discovered".into())
            }
            Match::Doubtful(hosts, reason) => {
                for host in hosts {
                    self.note(&host.name, asker, EventKind::NotBooted { reason: reason.clone() });
                }
                Decision::Disk(reason)
            }
            Match::One(host) => match self.decide_for(host, &catalog, asker).await {
                Ok(decision) => {
                    if let Decision::Disk(reason) | Decision::Wait(reason) = &decision {
                        self.note(&host.name, asker, EventKind::NotBooted { reason: reason.clone() });
                    }
                    if host.spec.macs.is_empty() && self.fleet.record(&host.name).doubt().is_some() {
                        self.note_as_discovered(asker);
                    }
                    decision
                }
                Err(error) => Decision::Disk(match error.downcast_ref() {
                    Some(Unavailable::NotOwner(reason)) => (*reason).to_owned(),
                    _ => "its arming cannot be read or stored; `status` says why".to_owned(),
                }),
            },
        }
    }

    fn note(&self, name: &str, asker: &BootClient<'_>, kind: EventKind) {
        if asker.probed.is_none() {
            self.fleet.note(name, Event::now(asker.address, None, kind));
        }
    }

    fn note_as_discovered(&self, asker: &BootClient<'_>) {
        let Machine { mac, uuid, serial, .. } = &asker.machine;
        if let Some(name) = asker.machine.name() {
            self.note(
                &name,
                asker,
                EventKind::Discovered { mac: mac.clone(), uuid: uuid.clone(), serial: serial.clone() },
            );
        }
    }

    async fn decide_for(&self, host: &Host, catalog: &Catalog, asker: &BootClient<'_>) -> Result<Decision> {
        let prepared = self.prepare(host, catalog, asker);
        let id = new_token_id()?;
        let arming = match &asker.probed {
            Some(probed) if *probed == host.name => None,
            Some(_) => return Ok(Decision::Disk("the ticket of `probe` is for another host".to_owned())),
            None => {
                let offer = prepared.as_ref().map(|prepared| prepared.terms.clone()).map_err(String::clone);
                let ask =
                    Change::Ask { ticket: id.clone(), address: asker.address, mac: asker.machine.mac.clone(), offer };
                match self.fleet.change(&host.name, ask).await? {
                    Answer::Boot { arming } => Some(arming),
                    Answer::Wait(reason) => return Ok(Decision::Wait(reason)),
                    Answer::Disk(reason) => return Ok(Decision::Disk(reason)),
                    other => anyhow::bail!("{other:?} is no answer for a boot loader"),
                }
            }
        };
        let Prepared { release, arguments, terms } = match prepared {
            Ok(prepared) => prepared,
            Err(reason) => return Ok(Decision::Wait(reason)),
        };
        let installs = terms.disk.is_some();
        let ticket = Ticket { installs, os: release.os, arch: asker.machine.arch.into(), origin: asker.origin.into() };
        let claims = Claims {
            id,
            host: Some(host.name.clone()),
            expires: Some(clock::now() + TICKET_LIFE.as_secs()),
            arming,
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

    fn prepare(&self, host: &Host, catalog: &Catalog, asker: &BootClient<'_>) -> Result<Prepared, String> {
        if self.published.is_removal_pending() {
            return Err("something was removed from the source, and that change is about to be published".to_owned());
        }
        let plan = BootInputs::in_catalog(catalog, host).plan(host)?;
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
        Ok(Prepared { release, arguments, terms: plan.terms })
    }
}

pub fn file_path(hash: &str) -> String {
    format!("/images/{hash}")
}
