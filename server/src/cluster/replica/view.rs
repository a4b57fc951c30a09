//! A replica's copy of the objects that it watches.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use mcs_config::{Finding, HOST_LABEL, Rendered, Snapshot};
use serde_json::Value;

use crate::cluster::objects::{items, name_of};
use crate::cluster::rendered;
use crate::source::{REMOVAL_WAIT, SETTLE};

/// Changes that never pause are still served this often.
const LONGEST_SETTLE: Duration = Duration::from_secs(10);

/// One watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feed {
    Configs,
    Pools,
    Controllers,
    OsConfigs,
    OsBuilds,
    KubeconfigData,
    Revoked,
    Secret,
    Webhook,
}

/// Those that a render is made from.
pub const INPUTS: [Feed; 3] = [Feed::Configs, Feed::Pools, Feed::Controllers];

pub struct Item {
    pub value: Value,
    /// Whether it goes into renders.
    is_input: bool,
    parsed: OnceLock<Snapshot>,
    rendered: OnceLock<Result<Rendered, Vec<Finding>>>,
}

impl Item {
    pub fn new(mut value: Value) -> Arc<Self> {
        value.get_mut("metadata").and_then(Value::as_object_mut).and_then(|metadata| metadata.remove("managedFields"));
        let is_input = match value["kind"].as_str() {
            Some("MachineConfig") => !mcs_config::is_rendered(&value),
            kind => matches!(kind, Some("MachineConfigPool" | "ControllerConfig")),
        };
        Arc::new(Self { value, is_input, parsed: OnceLock::new(), rendered: OnceLock::new() })
    }

    /// What findings call it, in place of a file.
    pub fn place(&self) -> String {
        format!("{}/{}", self.value["kind"].as_str().unwrap_or_default().to_lowercase(), name_of(&self.value))
    }

    pub fn parsed(&self) -> &Snapshot {
        self.parsed.get_or_init(|| {
            let mut snapshot = Snapshot::default();
            snapshot.add_object(&self.place(), self.value.clone());
            snapshot
        })
    }

    pub fn rendered(&self) -> Result<Rendered, Vec<Finding>> {
        self.rendered.get_or_init(|| rendered::from_object(&self.value)).clone()
    }

    pub fn is_input(&self) -> bool {
        self.is_input
    }

    pub fn overlay_host(&self) -> Option<&str> {
        self.value["metadata"]["labels"][HOST_LABEL].as_str().filter(|_| self.value["kind"] == "MachineConfig")
    }

    /// Whether the two would render alike. A pool's `spec.configuration` is the result of a render.
    pub fn same_input(&self, other: &Self) -> bool {
        fn spec(item: &Item) -> impl Iterator<Item = (&String, &Value)> {
            item.value["spec"].as_object().into_iter().flatten().filter(|(field, _)| *field != "configuration")
        }
        let same_metadata = |field: &&str| self.value["metadata"][field] == other.value["metadata"][field];
        ["labels", "annotations"].iter().all(same_metadata) && spec(self).eq(spec(other))
    }
}

pub type Items = BTreeMap<String, Arc<Item>>;

#[derive(Clone, Default)]
pub struct View {
    /// A feed is here once a list of it has been read to the end.
    items: BTreeMap<Feed, Items>,
    /// Why a feed is not being followed now.
    pub broken: BTreeMap<Feed, String>,
    /// Counts the changes of inputs.
    pub edition: u64,
    changed: Option<Instant>,
    removed: Option<Instant>,
}

impl View {
    pub fn is_live(&self, feed: Feed) -> bool {
        self.items.contains_key(&feed) && !self.broken.contains_key(&feed)
    }

    pub fn all(&self, feed: Feed) -> impl Iterator<Item = &Arc<Item>> {
        self.items.get(&feed).into_iter().flat_map(Items::values)
    }

    pub fn get(&self, feed: Feed, name: &str) -> Option<&Arc<Item>> {
        self.items.get(&feed)?.get(name)
    }

    pub fn put(&mut self, feed: Feed, name: &str, item: Option<Arc<Item>>) {
        let items = self.items.entry(feed).or_default();
        let old = match &item {
            Some(item) => items.insert(name.to_owned(), item.clone()),
            None => items.remove(name),
        };
        match (old.filter(|old| old.is_input), item.filter(|item| item.is_input)) {
            (None, None) => return,
            (Some(old), Some(new)) if old.same_input(&new) => return,
            (_, Some(_)) => self.changed = Some(Instant::now()),
            (_, None) => self.removed = Some(Instant::now()),
        }
        self.edition += 1;
    }

    /// Takes a whole list.
    pub fn replace(&mut self, feed: Feed, listed: Items) {
        let gone: Vec<_> =
            self.items.entry(feed).or_default().keys().filter(|name| !listed.contains_key(*name)).cloned().collect();
        gone.iter().for_each(|name| self.put(feed, name, None));
        listed.into_iter().for_each(|(name, item)| self.put(feed, &name, Some(item)));
        self.broken.remove(&feed);
    }

    /// When the inputs may be rendered, for a caller that has been waiting `since`: one `kubectl apply` is many writes.
    pub fn settles_at(&self, since: Instant) -> Instant {
        let changed = self.changed.map_or(since, |changed| (changed + SETTLE).min(since + LONGEST_SETTLE));
        self.removed.map_or(changed, |removed| changed.max(removed + REMOVAL_WAIT))
    }

    /// How long a first view must stand, as nobody saw when it last changed. A pool's sources show a removal.
    pub fn unseen_wait(&self) -> Duration {
        let mut sources = self.all(Feed::Pools).flat_map(|pool| items(&pool.value["spec"]["configuration"]["source"]));
        let removed =
            sources.any(|source| source["name"].as_str().is_some_and(|name| self.get(Feed::Configs, name).is_none()));
        if removed { REMOVAL_WAIT } else { SETTLE }
    }

    pub fn snapshot(&self, wanted: impl Fn(&Item) -> bool) -> Snapshot {
        let mut snapshot = Snapshot::default();
        for item in self.items.values().flat_map(Items::values).filter(|item| item.is_input && wanted(item)) {
            snapshot.extend(item.parsed());
        }
        snapshot
    }
}
