//! Tells whether hosts should be sent to this server.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::pki::KeyManager;
use crate::platform::clock;
use crate::protocol::Refusal;
use crate::publish::Published;

const NO_POOL: &str = "no pool has a config yet";

pub struct Readiness {
    pub published: Arc<Published>,
    pub keys: Arc<KeyManager>,
    pub is_draining: Box<dyn Fn() -> bool + Send + Sync>,
    pub awaits_port: AtomicBool,
    /// This is set on a standalone replica, whose webhook must be reached when the first pool is made.
    pub is_ready_without_pools: bool,
}

impl Readiness {
    /// Why hosts get no config here.
    pub fn unable_to_serve(&self) -> Option<&'static str> {
        self.unready().or_else(|| self.unhealthy())
    }

    /// Why `/readyz` fails.
    pub fn unready(&self) -> Option<&'static str> {
        if let Some(reason) = self.unprepared() {
            return Some(reason);
        }
        if self.awaits_port.load(Relaxed) {
            return Some("waiting for the config port, which is taken");
        }
        None
    }

    /// Why `/healthz` fails. Whoever asks has reached a port, if only the standby one.
    pub fn unhealthy(&self) -> Option<&'static str> {
        if let Some(reason) = self.unprepared() {
            return Some(reason);
        }
        let catalog = self.published.catalog();
        let Some((_, entry)) = catalog.served_pools().next() else { return Some(NO_POOL) };
        if entry.has_expired_credential(clock::now()) {
            return Some(Refusal::JoinExpired.reason());
        }
        None
    }

    fn unprepared(&self) -> Option<&'static str> {
        let catalog = self.published.catalog();
        if (self.is_draining)() {
            Some("handing off to the cluster's servers")
        } else if !self.keys.current().are_complete() {
            Some("waiting for the cluster's keys")
        } else if catalog.has_pools() || (catalog.is_synced && self.is_ready_without_pools) {
            None
        } else if catalog.is_synced {
            Some(NO_POOL)
        } else {
            Some("the source has not been read yet, and the store has nothing for it")
        }
    }
}
