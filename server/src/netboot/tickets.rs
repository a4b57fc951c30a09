//! What a ticket opens over TLS, and the ways in which an install disarms its host.

use std::net::IpAddr;

use mcs_config::Host;

use super::NetBoot;
use super::decision::file_path;
use super::installer::Installer;
use super::plan::BootPlan;
use crate::fleet::Unavailable;
use crate::identity::{Claims, Issued, pointer};
use crate::pki::{Address, Keys};
use crate::protocol::{Refusal, Route};
use crate::publish::Catalog;
use crate::record::{Answer, Change, INSTALL_LIFE};

impl NetBoot {
    /// Decides whether a config from that catalog may be sent. A ticket becomes that address's, and an installed
    /// pointer's first use disarms. Neither opens a config that wipes more than `fleet arm` showed.
    pub async fn admit(&self, claims: &Claims, address: IpAddr, catalog: &Catalog) -> Result<(), Refusal> {
        let Claims { host: Some(name), arming: Some(arming), .. } = claims else { return Ok(()) };
        if claims.ticket.is_none() {
            self.finish_install(name, claims).await?;
            let wipes = catalog.wipes_of(name).ok_or(Refusal::NotRendered)?;
            let is_allowed =
                claims.wipes == Some(wipes.digest()) || self.fleet.record(name).allows_first_boot(&claims.id, &wipes);
            return if is_allowed { Ok(()) } else { Err(Refusal::WipesMore) };
        }
        let host = catalog.host(name).ok_or(Refusal::UnknownHost)?;
        // Errors and a removal that waits may each hide an edit that voids the arming.
        let plan = BootPlan::of(catalog, host).ok();
        let terms = match plan {
            Some(plan) if !self.published.is_removal_pending() => Some(plan.terms),
            _ => None,
        };
        self.change(name, Change::Redeem { arming: arming.clone(), ticket: claims.id.clone(), address, terms }).await
    }

    /// Records that an install has finished. Once that is known, the first boot needs neither the disk nor the API
    /// server.
    pub async fn finish_install(&self, name: &str, claims: &Claims) -> Result<(), Refusal> {
        if !self.fleet.record(name).has_finished(&claims.id) {
            self.change(name, Change::Installed { install: claims.id.clone() }).await?;
        }
        let mut ledger = self.fleet.ledger();
        if let Some(note) = ledger.tokens.get(&claims.id)
            && note.claims.once
            && !note.claims.opens_keys
        {
            let mut note = note.clone();
            note.claims.expires = None;
            ledger.merge_token(&note);
        }
        Ok(())
    }

    /// The pointer of an install that finished lasts until the check-in, however late the machine is started.
    pub fn outlasts_its_expiry(&self, claims: &Claims) -> bool {
        let is_installed_pointer = claims.once && claims.arming.is_some() && claims.ticket.is_none();
        // A token that opens the server's keys never lasts longer than it says.
        is_installed_pointer
            && !claims.opens_keys
            && claims.host.as_ref().is_some_and(|name| self.fleet.record(name).has_finished(&claims.id))
    }

    pub async fn change(&self, name: &str, change: Change) -> Result<(), Refusal> {
        match self.fleet.change(name, change).await {
            Ok(Answer::Refused(refusal)) => Err(refusal),
            Ok(_) => Ok(()),
            Err(Unavailable::Busy) => Err(Refusal::Overload),
            Err(_) => Err(Refusal::ArmingUnknown),
        }
    }

    /// Returns the config of the live system for a host with a disk, and the claims of the pointer in it. `address` is
    /// where that host found us.
    pub fn installer(
        &self,
        claims: &Claims,
        catalog: &Catalog,
        address: &Address,
    ) -> Result<(String, Claims), (Refusal, String)> {
        let refuse = |refusal: Refusal| (refusal, refusal.reason().to_owned());
        let Claims { host: Some(name), ticket: Some(ticket), .. } = claims else {
            return Err(refuse(Refusal::WrongUse));
        };
        let host = catalog.host(name).ok_or(refuse(Refusal::UnknownHost))?;
        let plan = BootPlan::of(catalog, host).map_err(|why| (Refusal::NotRendered, why))?;
        let flatcar = if ticket.os == mcs_config::ImageOs::Flatcar {
            Some(self.images.release(&plan.image, &ticket.arch).map_err(|why| (Refusal::NotRendered, why))?)
        } else {
            None
        };
        let disk_image = flatcar.as_ref().and_then(|release| release.files.disk.as_ref());
        let make = |keys: &Keys| {
            let wipes = catalog.wipes_of(name).map(|wipes| wipes.digest());
            let installed = Claims { wipes, ..self.pointer_claims(claims, host, keys)? };
            let token = keys.token_keys()?.sign(&installed)?;
            let installer = Installer {
                disk: &host.spec.disk,
                settings: &plan.settings,
                pointer: pointer::build(keys, address, &Route::of_host(name), &token)?,
                report_url: format!("https://{address}{}", Route::Installed(name.clone()).path()),
                claims: &installed,
                keys,
            };
            let source =
                disk_image.map(|file| (format!("http://{}{}", ticket.origin, file_path(&file.hash)), &*file.hash));
            let config = match &flatcar {
                Some(release) => installer.for_flatcar(&release.version, source)?,
                None => installer.for_coreos()?,
            };
            anyhow::Ok((config, installed))
        };
        make(&self.keys.current().keys).map_err(|_| refuse(Refusal::NoKeys))
    }

    /// The installed pointer has its ticket's id, by which the record knows the install. `probe` gets a pointer
    /// that has long expired.
    fn pointer_claims(&self, ticket: &Claims, host: &Host, keys: &Keys) -> anyhow::Result<Claims> {
        if ticket.arming.is_none() {
            return Ok(Claims { expires: Some(0), ..Claims::default() });
        }
        let installed = Claims::new(keys, &host.spec.pool, Some(&host.name), Some(INSTALL_LIFE.unsigned_abs()))?;
        let installed = installed.for_host(Some(&host.into()), &self.revocations.all());
        let once = host.spec.check_in != Some(false);
        Ok(Claims { id: ticket.id.clone(), arming: ticket.arming.clone(), once, ..installed })
    }

    /// Notes an installed pointer's token, so that `token list` has it.
    pub fn note_pointer(&self, claims: &Claims) {
        if let Ok(issued) = Issued::now(&self.keys.current().keys, claims) {
            self.fleet.ledger().merge_token(&issued.into());
        }
    }
}
