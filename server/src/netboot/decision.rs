//! Decides what a machine that asks is to do, and makes its ticket.

use std::net::IpAddr;

use anyhow::Result;
use mcs_config::{Host, ImageOs};
use tracing::info;

use super::NetBoot;
use super::images::Release;
use super::machine::{Machine, Match};
use super::plan::BootPlan;
use crate::fleet::Unavailable;
use crate::identity::{Claims, Ticket, new_token_id};
use crate::platform::clock;
use crate::publish::Catalog;
use crate::record::{Answer, Change, Event, EventKind, TICKET_LIFE, Terms};

pub enum Decision {
    /// The machine boots from its disk, for this reason. If it has nothing to boot there, it asks again.
    Disk(String),
    /// The machine asks again after a pause, for this reason.
    Wait(String),
    Boot(Boot),
}

pub struct Boot {
    pub purpose: String,
    /// The kernel and the initrd are paths on the boot port.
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
struct PreparedBoot {
    release: Release,
    arguments: Vec<String>,
    terms: Terms,
}

impl NetBoot {
    pub(super) async fn decide(&self, client: &BootClient<'_>) -> Decision {
        let catalog = self.published.catalog();
        match client.machine.find(&catalog.hosts) {
            Match::Unknown { .. } if catalog.images.is_none() => {
                Decision::Disk("the server has not read its hosts yet".into())
            }
            Match::Unknown { like } => {
                self.note_as_discovered(client);
                let mac = client.machine.mac.as_deref().unwrap_or_default();
                for host in like {
                    let reason = format!(
                        "{mac} has its UUID or serial, and is not installed; if that is it, add the MAC to its row"
                    );
                    self.note(&host.name, client, EventKind::NotBooted { reason });
                }
                Decision::Disk("this machine is not declared; `fleet` lists it as discovered".into())
            }
            Match::Doubtful(hosts, reason) => {
                for host in hosts {
                    self.note(&host.name, client, EventKind::NotBooted { reason: reason.clone() });
                }
                Decision::Disk(reason)
            }
            Match::One(host) => match self.decide_for(host, &catalog, client).await {
                Ok(decision) => {
                    if let Decision::Disk(reason) | Decision::Wait(reason) = &decision {
                        self.note(&host.name, client, EventKind::NotBooted { reason: reason.clone() });
                    }
                    if host.spec.macs.is_empty() && self.fleet.record(&host.name).doubt().is_some() {
                        self.note_as_discovered(client);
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

    fn note(&self, name: &str, client: &BootClient<'_>, kind: EventKind) {
        if client.probed.is_none() {
            self.fleet.note(name, Event::now(client.address, None, kind));
        }
    }

    fn note_as_discovered(&self, client: &BootClient<'_>) {
        let Machine { mac, uuid, serial, .. } = &client.machine;
        if let Some(name) = client.machine.name() {
            let discovered = EventKind::Discovered { mac: mac.clone(), uuid: uuid.clone(), serial: serial.clone() };
            self.note(&name, client, discovered);
        }
    }

    async fn decide_for(&self, host: &Host, catalog: &Catalog, client: &BootClient<'_>) -> Result<Decision> {
        let prepared = self.prepare(host, catalog, client);
        let id = new_token_id()?;
        let arming = match &client.probed {
            Some(probed) if *probed == host.name => None,
            Some(_) => return Ok(Decision::Disk("the ticket of `probe` is for another host".to_owned())),
            None => {
                let offer = prepared.as_ref().map(|prepared| prepared.terms.clone()).map_err(String::clone);
                let ask =
                    Change::Ask { ticket: id.clone(), address: client.address, mac: client.machine.mac.clone(), offer };
                match self.fleet.change(&host.name, ask).await? {
                    Answer::Boot { arming } => Some(arming),
                    Answer::Wait(reason) => return Ok(Decision::Wait(reason)),
                    Answer::Disk(reason) => return Ok(Decision::Disk(reason)),
                    unexpected => anyhow::bail!("{unexpected:?} is no answer for a boot loader"),
                }
            }
        };
        let PreparedBoot { release, arguments, terms } = match prepared {
            Ok(prepared) => prepared,
            Err(reason) => return Ok(Decision::Wait(reason)),
        };
        let installs = terms.disk.is_some();
        let ticket =
            Ticket { installs, os: release.os, arch: client.machine.arch.into(), origin: client.origin.into() };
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
        let purpose = if installs {
            format!("installing {system} to {} as {}", host.spec.disk, host.name)
        } else {
            format!("running {system} from memory as {}", host.name)
        };
        if claims.arming.is_some() {
            self.images.keep_for_a_boot(&release);
            info!(peer = %client.address, token_id = claims.id, "network boot: {purpose}");
        }
        let kernel = file_path(&release.files.kernel.hash);
        let initrd = format!("/initrd/{}?ticket={token}", release.files.initramfs.hash);
        Ok(Decision::Boot(Boot { purpose, kernel, initrd, arguments }))
    }

    /// Fails with the reason why the machine must wait.
    fn prepare(&self, host: &Host, catalog: &Catalog, client: &BootClient<'_>) -> Result<PreparedBoot, String> {
        if self.published.is_removal_pending() {
            return Err("something was removed from the source, and that change is about to be published".to_owned());
        }
        let plan = BootPlan::of(catalog, host)?;
        let release = self.images.release(&plan.image, client.machine.arch)?;
        self.keys.current().keys.token_keys().map_err(|_| "the server does not have its keys yet")?;
        let mut arguments = match (release.os, &release.files.rootfs) {
            (ImageOs::FedoraCoreos, Some(rootfs)) => vec![
                format!("coreos.live.rootfs_url=http://{}{}", client.origin, file_path(&rootfs.hash)),
                "ignition.firstboot".to_owned(),
                "ignition.platform.id=metal".to_owned(),
            ],
            _ => vec!["flatcar.first_boot=1".to_owned()],
        };
        // An address that names no interface goes to the one that the machine booted from.
        if let Some(mac) = &client.machine.mac
            && !plan.settings.network.is_empty()
        {
            arguments.push(format!("BOOTIF=01-{}", mac.replace(':', "-")));
        }
        arguments.extend(plan.settings.network);
        arguments.extend(plan.settings.arguments);
        Ok(PreparedBoot { release, arguments, terms: plan.terms })
    }
}

pub fn file_path(hash: &str) -> String {
    format!("/images/{hash}")
}
