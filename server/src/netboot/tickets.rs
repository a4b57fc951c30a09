//! What a ticket opens over TLS, and the ways in which an install disarms its host.

use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use mcs_config::Host;

use super::NetBoot;
use super::decision::file_path;
use super::installer::Installer;
use super::plan::Ingredients;
use crate::fleet::{Arming, End};
use crate::identity::{Claims, Issued, pointer};
use crate::pki::{Address, Keys};
use crate::protocol::{Refusal, Route};
use crate::publish::Catalog;

/// For a host with no check-in to end its token.
const LIFE_WITHOUT_CHECK_IN: Duration = Duration::from_hours(24);

impl NetBoot {
    /// Before any config is sent. A ticket becomes that address's, and the first use of an installed pointer disarms.
    pub async fn admit(&self, claims: &Claims, address: IpAddr) -> Result<(), Refusal> {
        let (Some(name), Some(id)) = (&claims.host, &claims.arming) else { return Ok(()) };
        let now = Timestamp::now();
        let Some(ticket) = &claims.ticket else {
            let is_over =
                |arming: &Arming| arming.ends_with_install_of(id) && matches!(arming.ended, Some((End::Installed, _)));
            if self.fleet.lock().notes.armings.get(name).is_some_and(is_over) {
                return Ok(());
            }
            let end = |arming: &mut Option<Arming>| {
                arming
                    .iter_mut()
                    .filter(|it| it.ends_with_install_of(id))
                    .for_each(|arming| arming.end(End::Installed, now));
            };
            return self.arming_check.report(self.armings.change(name, end).await).ok_or(Refusal::ArmingUnknown);
        };
        let catalog = self.published.catalog();
        let host = catalog.host(name).ok_or(Refusal::UnknownHost)?;
        // Either may hide an edit that voids the arming.
        let plan =
            Ingredients::in_catalog(&catalog, host).plan(host).ok().filter(|_| !self.published.is_removal_pending());
        let redeem = |arming: &mut Option<Arming>| match arming {
            Some(own) if own.takes_tickets_of(id) && own.mismatch(host, &[]).is_none() => {
                let wiped = &plan.as_ref().ok_or(Refusal::NotRendered)?.settings.wiped;
                own.mismatch(host, wiped).map_or(Ok(()), |_| Err(Refusal::NotArmed))?;
                own.redeem(&claims.id, address, now)
            }
            Some(own) if own.at.as_millisecond() >= ticket.armed => Err(Refusal::NotArmed),
            // During a hand-off, the other server may be a moment ahead.
            _ => Err(Refusal::ArmingUnknown),
        };
        self.arming_check.report(self.armings.change(name, redeem).await).unwrap_or(Err(Refusal::ArmingUnknown))
    }

    /// The config of the live system, for a host with a disk. `address` is where that host found us.
    pub fn installer(
        &self,
        claims: &Claims,
        catalog: &Catalog,
        address: &Address,
    ) -> Result<String, (Refusal, String)> {
        let refuse = |refusal: Refusal| (refusal, refusal.reason().to_owned());
        let (name, ticket) = claims.host.as_ref().zip(claims.ticket.as_ref()).ok_or(refuse(Refusal::WrongUse))?;
        let host = catalog.host(name).ok_or(refuse(Refusal::UnknownHost))?;
        let plan = Ingredients::in_catalog(catalog, host).plan(host).map_err(|why| (Refusal::NotRendered, why))?;
        let flatcar =
            (ticket.os == mcs_config::ImageOs::Flatcar).then(|| self.images.release(&plan.image, &ticket.arch));
        let flatcar = flatcar.transpose().map_err(|why| (Refusal::NotRendered, why))?;
        let disk_image = flatcar.as_ref().and_then(|release| release.files.disk.as_ref());
        let make = |keys: &Keys| {
            let own = self.own_claims(claims, host, keys)?;
            let installer = Installer {
                disk: &host.spec.disk,
                settings: &plan.settings,
                pointer: pointer::build(keys, address, &Route::of_host(name), &keys.token_keys()?.sign(&own)?)?,
                report_url: format!("https://{address}{}", Route::Installed(name.clone()).path()),
                claims: &own,
                keys,
            };
            let source =
                disk_image.map(|file| (format!("http://{}{}", ticket.origin, file_path(&file.hash)), &*file.hash));
            flatcar
                .as_ref()
                .map_or_else(|| installer.for_coreos(), |release| installer.for_flatcar(&release.version, source))
        };
        make(&self.keys.current().keys).map_err(|_| refuse(Refusal::NoKeys))
    }

    /// Every attempt of one arming gets the same id, so the check-in ends them all. `probe` gets one that is long dead.
    fn own_claims(&self, ticket: &Claims, host: &Host, keys: &Keys) -> anyhow::Result<Claims> {
        let once = host.spec.check_in != Some(false);
        let Some(id) = ticket.arming.clone() else { return Ok(Claims { expires: Some(0), ..Claims::default() }) };
        let own = Claims::new(keys, &host.spec.pool, Some(&host.name), (!once).then_some(LIFE_WITHOUT_CHECK_IN))?;
        let own = own.for_host(Some(&host.into()), &self.revocations.all());
        let own = Claims { arming: Some(id.clone()), id, once, ..own };
        self.fleet.lock().merge_token(&Issued::now(keys, &own)?.into());
        Ok(own)
    }
}
