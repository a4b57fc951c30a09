//! What the parts of a running server share, and whether it can serve.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError};

use hyper::header::HeaderValue;
use mcs_store::Store;
use tokio_util::sync::CancellationToken;

use crate::clock;
use crate::flags::Networks;
use crate::handoff::Progress;
use crate::http::Journal;
use crate::logging::Trouble;
use crate::metrics::Metrics;
use crate::pki::Keeper;
use crate::publish::Publisher;
use crate::publish::host_files::HostFiles;
use crate::recorder::Recorder;
use crate::state::StateDir;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Bootstrap,
    ReadOnly,
    Standalone,
}

impl Mode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Bootstrap => "bootstrap",
            Self::ReadOnly => "read-only",
            Self::Standalone => "standalone",
        }
    }
}

pub struct Instance {
    pub mode: Mode,
    pub id: HeaderValue,
    pub state: StateDir,
    pub store: Arc<Store>,
    pub keeper: Keeper,
    pub publisher: Publisher,
    pub recorder: Recorder,
    pub journal: Journal,
    pub metrics: Metrics,
    pub anonymous: Networks,
    pub handoff: Progress,
    pub leading: AtomicBool,
    pub stop: CancellationToken,
    pub chores: Chores,
}

/// How each background job last fared.
#[derive(Default)]
pub struct Chores(Mutex<BTreeMap<&'static str, Trouble>>);

impl Chores {
    pub fn report<T>(&self, job: &'static str, result: anyhow::Result<T>) -> Option<T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(job).or_default().report(job, result)
    }

    fn failing(&self) -> Vec<String> {
        let jobs = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        jobs.iter().filter_map(|(job, trouble)| Some(format!("{job}: {}", trouble.current()?))).collect()
    }
}

impl Instance {
    /// Why hosts should not be sent here.
    pub fn unable_to_serve(&self) -> Option<&'static str> {
        self.unready().or_else(|| (!self.publisher.catalog().has_pools()).then_some("no pool has a config yet"))
    }

    /// A replica of a cluster with no pool yet is ready: its webhook must be reached when the first one is made.
    pub fn unready(&self) -> Option<&'static str> {
        let catalog = self.publisher.catalog();
        if self.handoff.is_draining() {
            Some("handing off to the cluster's servers")
        } else if !self.keeper.current().complete() {
            Some("waiting for the cluster's keys")
        } else if catalog.has_pools() || (catalog.synced && self.mode == Mode::Standalone) {
            None
        } else if catalog.synced {
            Some("no pool has a config yet")
        } else {
            Some("the source has not been read yet, and the store has nothing for it")
        }
    }

    /// Reads the key files again. Blocks.
    pub fn refresh_keys(&self) {
        self.keeper.refresh();
        self.publisher.set_host_files(HostFiles::of(&self.keeper.current().keyring));
    }

    /// What is wrong now, for each part, though hosts may still be served.
    pub fn troubles(&self) -> [(&'static str, Vec<String>); 4] {
        let store =
            [&self.publisher.writing, &self.recorder.writing].iter().filter_map(|trouble| trouble.current()).collect();
        [
            ("store", store),
            ("keys", self.keeper.troubles()),
            ("clock", Vec::from_iter(clock::fault())),
            ("jobs", self.chores.failing()),
        ]
    }
}
