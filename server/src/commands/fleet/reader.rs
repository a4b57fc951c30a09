//! Reads the fleet from a state directory or a cluster, as often as a live view needs.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use mcs_config::{HostSpec, RenderCache};

use crate::app::control::{Request, ask};
use crate::commands::input::Input;
use crate::fleet::{self, ClusterCustody, Detail, Expectations, Ledger, Row};
use crate::kubernetes::{Cluster, Freshness, Watched};
use crate::netboot::{ArmingCandidate, HostSelection};
use crate::view::ClusterView;

const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
/// Each Host that is read by name takes a call of its own, so beyond this many they are all listed.
const MOST_READ_BY_NAME: usize = 32;

pub struct FleetReader {
    pub input: Input,
    /// A cluster does not hold what each Host would get today, so that is rendered here.
    cache: RenderCache,
    /// How long the last read of the rows took.
    took: Duration,
}

impl FleetReader {
    pub fn new(input: Input) -> Self {
        Self { input, cache: RenderCache::default(), took: Duration::ZERO }
    }

    /// Returns the rows to show. A cluster's may lag by a moment.
    pub async fn rows(&mut self) -> Result<Vec<Row>> {
        self.read_rows(None).await
    }

    /// Returns rows that are recent enough to act on. Hosts outside the selection may be among them.
    pub async fn latest_rows(&mut self, selection: &HostSelection) -> Result<Vec<Row>> {
        self.read_rows(Some(selection)).await
    }

    async fn read_rows(&mut self, latest: Option<&HostSelection>) -> Result<Vec<Row>> {
        let started = Instant::now();
        let rows = match &self.input {
            Input::State(state) => ask(state, Request::Fleet),
            Input::Cluster(cluster) => {
                let reading = match latest {
                    Some(selection) => {
                        ClusterFleet::read(cluster, few_names(selection), Freshness::Latest, &mut self.cache)
                    }
                    None => ClusterFleet::read(cluster, None, Freshness::Cached, &mut self.cache),
                };
                let read = reading.await?;
                Ok(fleet::rows(&read.ledger, &read.expectations()?, Timestamp::now()))
            }
        };
        self.took = started.elapsed();
        rows
    }

    pub async fn detail(&self, name: &str) -> Result<Option<Detail>> {
        match &self.input {
            Input::State(state) => ask(state, Request::FleetHost(name.to_owned())),
            Input::Cluster(cluster) => {
                let names = [name.to_owned()];
                let read =
                    ClusterFleet::read(cluster, Some(&names), Freshness::Cached, &mut RenderCache::default()).await?;
                Ok(fleet::detail(name, &read.ledger, &read.expectations()?, Timestamp::now()))
            }
        }
    }

    pub async fn candidates(&self, selection: &HostSelection) -> Result<Vec<ArmingCandidate>> {
        let cluster = match &self.input {
            Input::State(state) => return ask(state, Request::Candidates(selection.clone())),
            Input::Cluster(cluster) => cluster,
        };
        let read =
            ClusterFleet::read(cluster, few_names(selection), Freshness::Latest, &mut RenderCache::default()).await?;
        selection.candidates(&read.view, &Mutex::new(read.ledger))
    }

    /// Returns what `hosts.csv` has or could have for each machine.
    pub async fn table_rows(&mut self) -> Result<BTreeMap<String, HostSpec>> {
        match &self.input {
            Input::State(state) => ask(state, Request::TableRows),
            Input::Cluster(cluster) => {
                let read = ClusterFleet::read(cluster, None, Freshness::Cached, &mut self.cache).await?;
                Ok(fleet::table_rows(&read.ledger, &read.expectations()?))
            }
        }
    }

    pub async fn image_names(&self) -> Result<Vec<String>> {
        match &self.input {
            Input::State(state) => ask(state, Request::ImageNames),
            Input::Cluster(cluster) => {
                Ok(cluster.list_inputs_for(&[], Freshness::Latest).await?.images.keys().cloned().collect())
            }
        }
    }

    /// Returns how long to wait before the next read. A large fleet is asked for less often.
    pub fn pause(&self) -> Duration {
        SHORTEST_PAUSE.max(self.took * 3).min(20 * SHORTEST_PAUSE)
    }
}

/// Returns the selection's names, if it has nothing else and they are few enough to read one by one.
fn few_names(selection: &HostSelection) -> Option<&[String]> {
    let are_few = (1..=MOST_READ_BY_NAME).contains(&selection.names.len());
    if are_few && selection.pool.is_none() { Some(&selection.names) } else { None }
}

/// A cluster's hosts and their records at one moment.
struct ClusterFleet {
    view: ClusterView,
    ledger: Ledger,
    custody: ClusterCustody,
}

impl ClusterFleet {
    /// Reads the Hosts of those names, or else all of them.
    async fn read(
        cluster: &Cluster,
        names: Option<&[String]>,
        freshness: Freshness,
        cache: &mut RenderCache,
    ) -> Result<Self> {
        let inputs = match names {
            Some(names) => cluster.list_inputs_for(names, freshness).await?,
            None => cluster.list_inputs(freshness).await?,
        };
        let objects = match names {
            Some(names) => inputs.snapshot_of_declared().for_hosts(names),
            None => inputs.snapshot_of_declared(),
        };
        let mut hosts = Watched::clone(&inputs.hosts);
        hosts.retain(|name, _| objects.host(name).is_some());
        let (ledger, custody) = Ledger::of_cluster(cluster, &hosts).await?;
        let renders = cache.render(&objects);
        Ok(Self { view: ClusterView { inputs, objects, renders }, ledger, custody })
    }

    fn expectations(&self) -> Result<Expectations> {
        Ok(Expectations {
            records_elsewhere: self.custody.why_not_owner(),
            obstacle: self.custody.obstacle(),
            ..Expectations::of(&self.view)?
        })
    }
}
