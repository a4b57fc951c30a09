//! Keeps a copy of some objects current. A list counts only when it has been read to the end.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::StreamExt;
use kube::ResourceExt;
use kube::runtime::watcher::{self, Event, watcher};
use tokio::sync::watch::{Receiver, Sender};

use super::api::{ApiObject, Objects, describe, is_forbidden, is_not_found};
use crate::platform::tasks::Tasks;

const FIRST_RETRY: Duration = Duration::from_millis(500);
/// Jitter may double it. It is short, as a revocation waits for it after an outage.
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// A watch that lasted this long was healthy, so the back-off starts again.
const HEALTHY_AFTER: Duration = Duration::from_secs(30);
/// A connection that dies in silence is noticed after this long.
const WATCH_SECS: u32 = 60;
const PAGE_SIZE: u32 = 100;

/// Objects by their names.
pub type Watched<T> = BTreeMap<String, Arc<T>>;

/// What a watch or a large list holds of an object.
pub trait Kept<K> {
    fn keep(object: K, earlier: Option<&Self>) -> Self;
}

impl<K: ApiObject> Kept<K> for K {
    fn keep(mut object: K, _: Option<&K>) -> K {
        object.meta_mut().managed_fields = None;
        object
    }
}

/// Returns the object's name, and what is kept of it. `earlier` is what was held before.
pub(super) fn entry<K: ApiObject, T: Kept<K>>(object: K, earlier: Option<&Watched<T>>) -> (String, Arc<T>) {
    let name = object.name_any();
    let kept = T::keep(object, earlier.and_then(|objects| objects.get(&name)).map(Arc::as_ref));
    (name, kept.into())
}

/// Which objects to watch.
#[derive(Clone, Copy, PartialEq)]
enum WatchScope<'a> {
    All,
    /// The cluster may lack the kind.
    IfInstalled,
    /// The cluster may lack the kind, and a release without the kind does not grant the right to ask either.
    /// The text is a label selector, which may be empty.
    IfAllowed(&'a str),
    Fields(&'a str),
}

struct WatchState<T> {
    /// This is `None` until a list has been read.
    objects: Option<Arc<Watched<T>>>,
    error: Option<String>,
    /// Whether there are no objects only because the kind is missing or forbidden.
    is_absent: bool,
    /// The cluster that `objects` is from.
    cluster_id: Option<String>,
    lists: u64,
}

impl<T> WatchState<T> {
    /// Notes that the kind is missing or forbidden in that cluster. Returns whether that is news.
    fn set_absent(&mut self, cluster_id: Option<String>) -> bool {
        if self.is_absent && self.error.is_none() && self.cluster_id == cluster_id {
            return false;
        }
        self.objects = Some(Arc::default());
        self.error = None;
        self.cluster_id = cluster_id;
        self.is_absent = true;
        true
    }

    fn set_listed(&mut self, objects: Watched<T>, cluster_id: Option<String>) {
        *self =
            Self { objects: Some(objects.into()), error: None, is_absent: false, cluster_id, lists: self.lists + 1 };
    }

    /// A reader that holds the objects keeps its copy, here and in [`Self::remove`].
    fn insert(&mut self, name: String, object: Arc<T>) {
        if let Some(objects) = &mut self.objects {
            Arc::make_mut(objects).insert(name, object);
        }
    }

    fn remove(&mut self, name: &str) {
        if let Some(objects) = &mut self.objects {
            Arc::make_mut(objects).remove(name);
        }
    }
}

pub struct Watch<T> {
    state: Receiver<WatchState<T>>,
    cluster_id: Receiver<Option<String>>,
}

impl<T> Clone for Watch<T> {
    fn clone(&self) -> Self {
        Self { state: self.state.clone(), cluster_id: self.cluster_id.clone() }
    }
}

impl<T> Watch<T> {
    /// Returns `None` unless the objects are being followed now.
    pub fn current(&mut self) -> Option<Arc<Watched<T>>> {
        self.current_or_absent().map(|(objects, _)| objects)
    }

    /// Returns what [`Self::current`] does, and whether the kind is missing or forbidden, as of one moment.
    pub fn current_or_absent(&mut self) -> Option<(Arc<Watched<T>>, bool)> {
        let state = self.state.borrow_and_update();
        let is_current = state.error.is_none() && state.cluster_id == *self.cluster_id.borrow();
        if !is_current {
            return None;
        }
        Some((state.objects.clone()?, state.is_absent))
    }

    fn last_known(&mut self) -> Option<Arc<Watched<T>>> {
        let state = self.state.borrow_and_update();
        if state.cluster_id != *self.cluster_id.borrow() {
            return None;
        }
        state.objects.clone()
    }

    /// Returns what [`Self::current`] does, for a watch of one object. The inner `None` means that it does not exist.
    pub fn current_one(&mut self) -> Option<Option<Arc<T>>> {
        self.current().map(|objects| objects.values().next().cloned())
    }

    /// Returns the one object as it was when the watch last worked.
    pub fn last_known_one(&mut self) -> Option<Option<Arc<T>>> {
        self.last_known().map(|objects| objects.values().next().cloned())
    }

    pub fn error(&self) -> Option<String> {
        self.state.borrow().error.clone()
    }

    pub fn is_absent(&self) -> bool {
        self.state.borrow().is_absent
    }

    pub fn check(&self) -> Result<()> {
        match self.error() {
            Some(error) => Err(anyhow!(error)),
            None => Ok(()),
        }
    }

    /// Returns how often the objects have been listed.
    pub fn lists(&self) -> u64 {
        self.state.borrow().lists
    }

    /// Returns once there is news since [`Self::current`].
    pub async fn changed(&mut self) {
        if self.state.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}

impl<K: ApiObject<DynamicType = ()>> Objects<K> {
    pub fn watch_all<T: Kept<K> + Send + Sync + 'static>(self, tasks: &Tasks) -> Watch<T> {
        self.watch(WatchScope::All, tasks)
    }

    pub fn watch_if_installed<T: Kept<K> + Send + Sync + 'static>(self, tasks: &Tasks) -> Watch<T> {
        self.watch(WatchScope::IfInstalled, tasks)
    }

    pub fn watch_if_allowed<T: Kept<K> + Send + Sync + 'static>(self, tasks: &Tasks) -> Watch<T> {
        self.watch(WatchScope::IfAllowed(""), tasks)
    }

    pub fn watch_labelled_if_allowed(self, labels: &str, tasks: &Tasks) -> Watch<K> {
        self.watch(WatchScope::IfAllowed(labels), tasks)
    }

    pub fn watch_one(self, name: &str, tasks: &Tasks) -> Watch<K> {
        self.watch_where(&format!("metadata.name={name}"), tasks)
    }

    pub fn watch_where(self, fields: &str, tasks: &Tasks) -> Watch<K> {
        self.watch(WatchScope::Fields(fields), tasks)
    }

    fn watch<T: Kept<K> + Send + Sync + 'static>(self, scope: WatchScope, tasks: &Tasks) -> Watch<T> {
        let mut config = watcher::Config::default().timeout(WATCH_SECS).page_size(PAGE_SIZE);
        match scope {
            WatchScope::Fields(fields) => config = config.fields(fields),
            WatchScope::IfAllowed(labels) if !labels.is_empty() => config = config.labels(labels),
            _ => {}
        }
        let may_be_forbidden = matches!(scope, WatchScope::IfAllowed(_));
        let may_be_missing = may_be_forbidden || scope == WatchScope::IfInstalled;
        let is_absent =
            move |error: &_| (may_be_missing && is_not_found(error)) || (may_be_forbidden && is_forbidden(error));
        let state =
            Sender::new(WatchState { objects: None, error: None, is_absent: false, cluster_id: None, lists: 0 });
        let watch = Watch { state: state.subscribe(), cluster_id: self.cluster.id_changes() };
        tasks.spawn("watch", self.follow(config, is_absent, state));
        watch
    }

    async fn follow<T: Kept<K>>(
        self,
        config: watcher::Config,
        is_absent: impl Fn(&anyhow::Error) -> bool,
        state: Sender<WatchState<T>>,
    ) -> Result<()> {
        let delays = ExponentialBuilder::new().with_min_delay(FIRST_RETRY).with_max_delay(LONGEST_RETRY).with_jitter();
        let mut backoff = delays.without_max_times().build();
        let mut ids = self.cluster.id_changes();
        loop {
            let started = Instant::now();
            let cluster_id = ids.borrow_and_update().clone();
            let error = tokio::select! {
                Err(error) = self.stream(config.clone(), &cluster_id, &state) => error,
                Ok(()) = ids.changed() => continue,
            };
            if is_absent(&error) {
                state.send_if_modified(|state| state.set_absent(cluster_id));
            } else {
                let hint = if is_not_found(&error) { "; is its CRD installed?" } else { "" };
                let error = format!("cannot watch {} objects: {:#}{hint}", self.kind, self.cluster.locate(error));
                state.send_modify(|state| state.error = Some(error));
            }
            if started.elapsed() > HEALTHY_AFTER {
                backoff = delays.without_max_times().build();
            }
            // A new id also means that the API server answers again.
            let _ = tokio::time::timeout(backoff.next().unwrap_or(LONGEST_RETRY), ids.changed()).await;
        }
    }

    /// Ends at the first error: the watcher would resume without a sign, and a new list shows that the copy is whole again.
    async fn stream<T: Kept<K>>(
        &self,
        config: watcher::Config,
        cluster_id: &Option<String>,
        state: &Sender<WatchState<T>>,
    ) -> Result<Infallible> {
        let mut events = pin!(watcher(self.api.clone(), config));
        let mut listed = Watched::new();
        let entry = |object: K| entry(object, state.borrow().objects.as_deref());
        loop {
            match events.next().await.context("the watch ended")?.map_err(cause)? {
                Event::Init => listed.clear(),
                Event::InitApply(object) => {
                    let (name, kept) = entry(object);
                    listed.insert(name, kept);
                }
                Event::InitDone => {
                    let objects = std::mem::take(&mut listed);
                    state.send_modify(|state| state.set_listed(objects, cluster_id.clone()));
                }
                Event::Apply(object) => {
                    let (name, kept) = entry(object);
                    state.send_modify(|state| state.insert(name, kept));
                }
                Event::Delete(object) => state.send_modify(|state| state.remove(&object.name_any())),
            }
        }
    }
}

fn cause(error: watcher::Error) -> anyhow::Error {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => describe(error),
        WatchError(status) => describe(kube::Error::Api(status)),
        error => anyhow!("{error}"),
    }
}
