//! The fleet's state in a cluster: a Host's timeline is in its status, and all else is spread over some ConfigMaps.
//!
//! Every write names the version that it was merged with, so no server can overwrite what another has added.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::task::block_in_place;

use super::armings::{arming_of, exchange_with};
use super::{Arming, Event, Fleet, Notes, Row, Timeline, TokenNote};
use crate::kubernetes::names::{FLEET_LABEL, FLEET_MAPS, fleet_map};
use crate::kubernetes::resources::{Host, HostStatus};
use crate::kubernetes::{Cluster, ClusterHost, Freshness, Watch, Watched, named, unless_forbidden};
use crate::platform::health::Check;

const ROUND: Duration = Duration::from_millis(500);
/// A host becomes overdue without any event. This is for each thousand hosts.
const ROUND_WITHOUT_NEWS: Duration = Duration::from_secs(10);
const WRITES_AT_ONCE: usize = 16;
const DATA_KEY: &str = "notes.json";

/// One ConfigMap's contents.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Share {
    hosts: BTreeMap<String, Timeline>,
    tokens: BTreeMap<String, TokenNote>,
}

impl Share {
    fn of(map: &ConfigMap) -> Self {
        map.data.as_ref().and_then(|data| serde_json::from_str(data.get(DATA_KEY)?).ok()).unwrap_or_default()
    }

    /// Returns false if another writer was quicker.
    async fn write(&self, cluster: &Cluster, name: &str, version: Option<String>) -> Result<bool> {
        let labels = Some([(FLEET_LABEL.to_owned(), "true".to_owned())].into());
        let metadata = ObjectMeta { labels, resource_version: version, ..named(name) };
        let data = Some([(DATA_KEY.to_owned(), serde_json::to_string(self)?)].into());
        let (map, maps) = (ConfigMap { metadata, data, ..ConfigMap::default() }, cluster.own());
        if map.resource_version().is_some() { maps.replace(&map).await } else { maps.create(&map).await }
    }
}

fn map_of(key: &str) -> String {
    fleet_map(key.bytes().fold(0, |sum, byte| (sum * 7 + usize::from(byte)) % 65_521) % FLEET_MAPS)
}

fn timeline_of(host: &ClusterHost) -> Timeline {
    let events = host.events.parse::<Vec<Value>>().into_iter().filter_map(|event| serde_json::from_value(event).ok());
    Timeline {
        host: Some(host.declared.uid.clone().unwrap_or_default()),
        events: events.collect(),
        hardware: Vec::new(),
    }
}

/// The patch that gives it that arming.
pub(super) fn with_arming(host: &ClusterHost, arming: Option<&Arming>) -> Result<Host> {
    let mut patch = status_patch(host, &timeline_of(host).events, arming, Timestamp::now());
    patch.status.arming = serde_json::to_value(arming)?;
    Ok(patch)
}

fn status_patch(host: &ClusterHost, events: &[Event], arming: Option<&Arming>, now: Timestamp) -> Host {
    let row = Row::of_host("", events, arming, Some(&host.declared), now);
    let [since, address, rendered, reason] =
        [row.since, row.address.map(|it| it.to_string()), row.rendered, row.reason].map(Option::unwrap_or_default);
    let events = serde_json::to_value(events).unwrap_or_default().into();
    let status =
        HostStatus { state: row.state.to_string(), since, address, rendered, reason, events, ..HostStatus::default() };
    let metadata = ObjectMeta { resource_version: host.version.clone().map(Into::into), ..named(host.name()) };
    Host { metadata, status, ..Host::default() }
}

/// What the cluster was last seen to hold, each with its resource version.
#[derive(Default)]
pub struct ClusterFleet {
    /// By name, as the watch has them.
    hosts: Vec<SeenHost>,
    shares: HashMap<String, (Option<String>, Share)>,
}

struct SeenHost {
    host: Arc<ClusterHost>,
    /// Of the events in its status. They are mostly the fleet's own, and not worth a copy.
    hash: u64,
    arming: Option<Box<Arming>>,
}

fn hash_of(events: &[Event]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(events)
}

impl SeenHost {
    /// The patch for its status, if that lacks something.
    fn patch(&self, notes: &Notes, now: Timestamp) -> Option<Host> {
        let (host, arming) = (&self.host, self.arming.as_deref());
        // What a bootstrap server has noted is for whichever Host has the name.
        let is_its_own =
            |own: &&Timeline| own.host.as_deref().is_none_or(str::is_empty) || own.host == host.declared.uid;
        let own = notes.hosts.get(host.name()).filter(is_its_own).map_or(&[][..], |own| &own.events);
        let mut merged = (hash_of(own) != self.hash).then(|| timeline_of(host));
        let has_news = merged.as_mut().is_some_and(|known| known.merge(own));
        let events = merged.as_ref().map_or(own, |merged| &merged.events);
        let has_changed = || {
            (arming.is_some() || !events.is_empty())
                && Row::of_host("", events, arming, Some(&host.declared), now).state.to_string() != *host.state
        };
        (has_news || has_changed()).then(|| status_patch(host, events, arming, now))
    }
}

impl ClusterFleet {
    /// Parses only what has changed, and gives that to `fleet`.
    fn observe<'a>(
        &mut self,
        hosts: &Watched<ClusterHost>,
        maps: impl Iterator<Item = &'a ConfigMap>,
        fleet: Option<&Fleet>,
    ) {
        let mut earlier = std::mem::replace(&mut self.hosts, Vec::with_capacity(hosts.len())).into_iter().peekable();
        for (name, host) in hosts {
            let last = std::iter::from_fn(|| earlier.next_if(|seen| seen.host.name() <= name.as_str())).last();
            self.hosts.push(last.filter(|seen| Arc::ptr_eq(&seen.host, host)).unwrap_or_else(|| {
                let (timeline, arming) = (timeline_of(host), arming_of(host));
                fleet.filter(|_| !timeline.events.is_empty()).inspect(|fleet| fleet.merge(name, &timeline));
                fleet.inspect(|fleet| fleet.lock().set_arming(name, arming.clone()));
                SeenHost { host: host.clone(), hash: hash_of(&timeline.events), arming: arming.map(Box::new) }
            }));
        }
        let mut old_shares = std::mem::take(&mut self.shares);
        for map in maps {
            let (name, version) = (map.name_any(), map.resource_version());
            let known = old_shares.remove(&name).filter(|known| known.0 == version).unwrap_or_else(|| {
                let share = Share::of(map);
                if let Some(fleet) = fleet {
                    share.hosts.iter().for_each(|(name, timeline)| fleet.merge(name, timeline));
                    share.tokens.values().for_each(|note| fleet.lock().merge_token(note));
                }
                (version, share)
            });
            self.shares.insert(name, known);
        }
    }

    /// The ConfigMaps that lack something, as they should be.
    fn changed_shares(&self, notes: &Notes, now: Timestamp) -> Vec<(String, Share)> {
        let mut shares = BTreeMap::<String, Share>::new();
        let known = |key: &str| self.shares.get(&map_of(key)).map(|(_, share)| share);
        let mut edit = |key: &str, change: &dyn Fn(&mut Share)| {
            change(shares.entry(map_of(key)).or_insert_with(|| known(key).cloned().unwrap_or_default()));
        };
        for (name, own) in notes.hosts.iter().filter(|(_, own)| own.host.is_none()) {
            if known(name).and_then(|share| share.hosts.get(name)) != Some(own) {
                edit(name, &|share| _ = share.hosts.entry(name.clone()).or_default().merge(&own.events));
            }
        }
        for (id, own) in &notes.tokens {
            if known(id).and_then(|share| share.tokens.get(id)) != Some(own) {
                edit(id, &|share| _ = share.tokens.entry(id.clone()).or_insert_with(|| own.clone()).merge(own));
            }
        }
        let is_a_host = |name: &str| self.hosts.binary_search_by_key(&name, |seen| seen.host.name()).is_ok();
        for share in shares.values_mut() {
            share.hosts.retain(|name, timeline| !timeline.has_lapsed(now) && !is_a_host(name));
            share.tokens.retain(|_, note| !note.has_lapsed(now.as_second()));
        }
        let differs =
            |(name, share): &(String, Share)| self.shares.get(name).map_or(&Share::default(), |it| &it.1) != share;
        shares.into_iter().filter(differs).collect()
    }

    /// Returns whether the cluster now has it all.
    async fn write(&self, cluster: &Cluster, fleet: &Fleet) -> Result<bool> {
        // Each is made just before it is sent, so that it is current and no request waits long for the lock.
        let patches = self.hosts.iter().filter_map(|seen| seen.patch(&fleet.lock().notes, Timestamp::now()));
        let send = |host: Host| {
            let objects = cluster.objects::<Host>();
            async move { objects.patch_subresource("status", &host).await }
        };
        let sending = stream::iter(patches).map(send).buffer_unordered(WRITES_AT_ONCE).boxed();
        let mut results: Vec<_> = sending.collect().await;
        let shares = block_in_place(|| self.changed_shares(&fleet.lock().notes, Timestamp::now()));
        for (name, share) in shares {
            results.push(share.write(cluster, &name, self.shares.get(&name).and_then(|it| it.0.clone())).await);
        }
        results.into_iter().try_fold(true, |all, written| Ok(written? && all))
    }

    /// For the hand-off. Returns whether the cluster now has it all.
    pub async fn carry_over(cluster: &Cluster, fleet: &Fleet) -> Result<bool> {
        let hosts = unless_forbidden(cluster.objects::<Host>().list_large(Freshness::Latest).await)?;
        let mut known = Self::default();
        exchange_with(cluster, &hosts, fleet).await?;
        known.observe(&hosts, cluster.own::<ConfigMap>().list(FLEET_LABEL).await?.iter(), None);
        known.write(cluster, fleet).await
    }
}

/// Takes up what the other replicas have noted, and gives them what this one has.
pub async fn share_with_replicas(
    cluster: Cluster,
    fleet: Arc<Fleet>,
    mut hosts: Watch<ClusterHost>,
    mut maps: Watch<ConfigMap>,
    check: Check,
) -> Result<()> {
    let (mut known, mut settled) = (ClusterFleet::default(), None);
    loop {
        tokio::time::sleep(ROUND).await;
        // Without the rights of this version, each replica keeps its own.
        let (Some(hosts), Some((maps, false))) = (hosts.current(), maps.current_or_absent()) else { continue };
        let (version, noted) = {
            let shared = fleet.lock();
            (shared.version, shared.notes.hosts.len())
        };
        if settled.as_ref().is_some_and(|(old_hosts, old_maps, old_version, time): &(_, _, u64, Instant)| {
            Arc::ptr_eq(old_hosts, &hosts)
                && Arc::ptr_eq(old_maps, &maps)
                && *old_version == version
                && time.elapsed() < ROUND_WITHOUT_NEWS.mul_f32(1.0 + hosts.len().max(noted) as f32 / 1000.0)
        }) {
            continue;
        }
        block_in_place(|| known.observe(&hosts, maps.values().map(Arc::as_ref), Some(&fleet)));
        let is_whole = check.report(known.write(&cluster, &fleet).await);
        settled = (is_whole != Some(false)).then(|| (hosts, maps, version, Instant::now()));
    }
}

/// For commands.
pub async fn read_cluster(cluster: &Cluster, hosts: &Watched<ClusterHost>) -> Result<Notes> {
    let (mut notes, maps) = (Notes::default(), cluster.own::<ConfigMap>().list(FLEET_LABEL).await?);
    for Share { mut hosts, mut tokens } in maps.iter().map(Share::of) {
        notes.hosts.append(&mut hosts);
        notes.tokens.append(&mut tokens);
    }
    for (name, host) in hosts {
        notes.hosts.insert(name.clone(), timeline_of(host));
        notes.armings.extend(arming_of(host).map(|arming| (name.clone(), arming)));
    }
    Ok(notes)
}

/// For a token that was made outside any replica.
pub async fn note_token(cluster: &Cluster, note: &TokenNote) -> Result<()> {
    const ATTEMPTS: usize = 5;
    let name = map_of(&note.claims.id);
    for _ in 0..ATTEMPTS {
        let map = cluster.own::<ConfigMap>().get(&name).await?;
        let mut share = map.as_ref().map(Share::of).unwrap_or_default();
        share.tokens.insert(note.claims.id.clone(), note.clone());
        if share.write(cluster, &name, map.and_then(|map| map.resource_version())).await? {
            return Ok(());
        }
    }
    bail!("the ConfigMap {name} keeps changing")
}
