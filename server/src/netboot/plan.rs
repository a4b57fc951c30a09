//! Says what a Host would be booted with, or why it cannot be.

use mcs_config::{BootSettings, Host, Rendered, Wipes};

use crate::record::Terms;
use crate::view::View;

const HELD: &str = "errors hold its config; `status` shows them";

pub struct BootPlan {
    pub image: String,
    pub settings: BootSettings,
    pub terms: Terms,
}

impl BootPlan {
    /// Fails with the reason why the host cannot be booted. No reason quotes a config, as the machine's console shows
    /// it.
    pub fn of(view: &dyn View, host: &Host) -> Result<Self, String> {
        let pool = &host.spec.pool;
        let overlay = sound_overlay(view, host).ok_or(HELD)?;
        let inputs = view.boot_inputs(pool).ok_or(HELD)?;
        let Some(pool_render) = &inputs.pool_render else {
            return Err(format!("its pool {pool} is not served; `status` says why"));
        };
        let settings = BootSettings::of(host, pool_render, &overlay, inputs.has_daemon)?;
        let terms = Terms::of(host, Wipes::of(pool_render, &overlay));
        Ok(Self { image: inputs.images.name_for(host)?.to_owned(), settings, terms })
    }
}

/// A host that errors hold is not booted with its last good overlay, as its row may then lack its disk.
fn sound_overlay(view: &dyn View, host: &Host) -> Option<Rendered> {
    let served = view.host_view(&host.name).ok()??;
    if !served.errors.is_empty() {
        return None;
    }
    served.overlay?.rendered().ok()
}
