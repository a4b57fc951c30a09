//! What a Host would be booted with, or why it cannot be.

use mcs_config::{BootImages, BootSettings, Host, Overlay, Rendered, Target, Wipes};

use crate::publish::{Catalog, Render};
use crate::record::Terms;

/// What a Host's plan is made from.
pub struct BootInputs<'a> {
    pub pool: Option<&'a Rendered>,
    /// There is no overlay while errors hold the host, as its row may then lack its disk.
    pub overlay: Option<&'a Overlay>,
    pub has_daemon: bool,
    pub images: Option<&'a BootImages>,
}

pub struct BootPlan {
    pub image: String,
    pub settings: BootSettings,
    pub terms: Terms,
}

impl<'a> BootInputs<'a> {
    pub fn in_catalog(catalog: &'a Catalog, host: &Host) -> Self {
        let pool = catalog.entries.get(&Target::Pool(host.spec.pool.clone())).map(|entry| &entry.candidate);
        let is_held = catalog.all_held || catalog.held.contains_key(&Target::Host(host.name.clone()));
        let rendered = match pool.map(|pool| &pool.render) {
            Some(Render::Pool(rendered)) => Some(rendered),
            _ => None,
        };
        Self {
            pool: rendered,
            overlay: if is_held { None } else { catalog.overlay(&host.name) },
            has_daemon: pool.is_some_and(|pool| pool.additions.daemon),
            images: catalog.images.as_deref(),
        }
    }

    /// Fails with the reason why the host cannot be booted. No reason quotes a config, as the machine's console shows
    /// it.
    pub fn plan(&self, host: &Host) -> Result<BootPlan, String> {
        let overlay = self.overlay.and_then(|overlay| overlay.rendered().ok());
        let (overlay, images) = overlay.zip(self.images).ok_or("errors hold its config; `status` shows them")?;
        let pool = self.pool.ok_or_else(|| format!("its pool {} is not served; `status` says why", host.spec.pool))?;
        let settings = BootSettings::of(host, pool, &overlay, self.has_daemon)?;
        let terms = Terms::of(host, Wipes::of(pool, &overlay));
        Ok(BootPlan { image: images.name_for(host)?.to_owned(), settings, terms })
    }
}
