//! Gets a starting server its state directory and store, as `docs/state.md` promises for each fault.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use mcs_store::{Error, Store};
use tempfile::TempDir;
use tracing::{error, warn};

use crate::fleet;
use crate::platform::clock;
use crate::platform::health::{Health, Part};
use crate::platform::state_dir::{StateDir, StateFlag};
use crate::platform::tasks::Tasks;

/// A command holds the store for a moment, and a server that starts just then should not fail.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const REPAIR_EVERY: Duration = Duration::from_millis(500);

/// Upstream's pod has no state volume and may run as any user, so with a certificate the default may be a temporary one.
pub fn state_dir(flag: &StateFlag, has_certificate: bool) -> Result<(StateDir, Option<TempDir>)> {
    match usable_state_dir(flag) {
        Ok(state) => Ok((state, None)),
        Err(error) if has_certificate && flag.state_dir.is_none() => {
            let mut builder = tempfile::Builder::new();
            let dir = builder.prefix("machine-config-server-").permissions(Permissions::from_mode(0o700)).tempdir();
            let dir =
                dir.with_context(|| format!("{error:#}, and there is no temporary directory; see --state-dir"))?;
            let state = StateDir::at(dir.path())?;
            state.create()?;
            warn!(
                "{error:#}. Using the temporary state directory {} instead: the store and the token key end with this process",
                state.path().display()
            );
            Ok((state, Some(dir)))
        }
        Err(error) => Err(error.context("the state directory is unusable; see --state-dir")),
    }
}

fn usable_state_dir(flag: &StateFlag) -> Result<StateDir> {
    let state = flag.resolve()?;
    state.create()?;
    if !Store::exists(&state.store()) {
        tempfile::tempfile_in(state.pki()).with_context(|| format!("cannot write in {}", state.path().display()))?;
    }
    Ok(state)
}

/// A damaged store is set aside, and the source fills a new one.
pub fn open_store(state: &StateDir) -> Result<Store> {
    let dir = state.store();
    let deadline = Instant::now() + LOCK_TIMEOUT;
    let opened = loop {
        match Store::open(&dir) {
            Err(Error::InUse) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(20)),
            Err(Error::InUse) => {
                bail!("another server is using {}: give each its own --state-dir", state.path().display())
            }
            Err(Error::Damaged(cause)) => {
                fleet::mark_as_used(state)?;
                let aside = mcs_store::set_aside(&dir, &format!("damaged-{}", clock::now()));
                error!(
                    "the store is damaged ({cause}). It was moved to {} and is being rebuilt from the source; \
                     history, fetch records and hand-off state start anew, no host is armed, and each counts as holding a system",
                    aside.with_context(|| format!("the store is damaged ({cause}), and cannot be moved"))?.display()
                );
                break Store::open(&dir);
            }
            opened => break opened,
        }
    };
    opened.with_context(|| format!("cannot open the store in {}", dir.display()))
}

/// Migrates an older format now. From then on, it puts the store back on disk whenever a failed write has taken it off.
pub fn keep_on_disk(store: Arc<Store>, tasks: &Tasks, health: &Health) -> Result<()> {
    let first = store.repair();
    let mut is_temporary = first.as_ref().is_err_and(Error::is_read_only);
    if is_temporary {
        store.allow_temporary_writes()?;
    }
    let check = health.check(Part::Store, "the store");
    let mut report = move |repaired: Result<(), Error>| {
        is_temporary &= repaired.is_err();
        let consequence = if is_temporary {
            "the state directory is read-only, so a temporary copy stands in, and changes are lost on exit"
        } else {
            "cannot write it, so it is kept in memory and nothing is published"
        };
        check.report(repaired.context(consequence));
    };
    report(first);
    tasks.repeat("repairing the store", REPAIR_EVERY, move || report(store.repair()));
    Ok(())
}
