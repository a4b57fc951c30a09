//! Reads the fleet from a state directory or a cluster, as often as a live view needs.

use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use mcs_config::{Purpose, RenderCache};

use crate::app::control::{Request, ask};
use crate::commands::input::Input;
use crate::fleet::{self, Detail, Expectations, Ledger, Row};
use crate::kubernetes::{Cluster, Freshness, Inputs};
use crate::netboot::{ArmingCandidate, HostSelection};

const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
/// Each Host that is read by name takes a call of its own, so beyond this many they are all listed.
const MOST_READ_BY_NAME: usize = 32;

pub struct Reader {
    pub input: Input,
    /// A cluster does not hold what each Host would get today, so that is rendered here.
    cache: RenderCache,
    /// How long the last read of the rows took.
    took: Duration,
}

impl Reader {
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
                let inputs = match latest {
                    Some(selection) => latest_inputs(cluster, selection).await?,
                    None => cluster.list_inputs(Freshness::Cached).await?,
                };
                let (ledger, expectations) = read_records(cluster, inputs, &mut self.cache).await?;
                Ok(fleet::rows(&ledger, &expectations, Timestamp::now()))
            }
        };
        self.took = started.elapsed();
        rows
    }

    pub async fn detail(&self, name: &str) -> Result<Option<Detail>> {
        match &self.input {
            Input::State(state) => ask(state, Request::FleetHost(name.to_owned())),
            Input::Cluster(cluster) => {
                let inputs = cluster.list_inputs_for(&[name.to_owned()], Freshness::Cached).await?;
                let (ledger, expectations) = read_records(cluster, inputs, &mut RenderCache::default()).await?;
                Ok(fleet::detail(name, &ledger, &expectations, Timestamp::now()))
            }
        }
    }

    pub async fn candidates(&self, selection: &HostSelection) -> Result<Vec<ArmingCandidate>> {
        let cluster = match &self.input {
            Input::State(state) => return ask(state, Request::Candidates(selection.clone())),
            Input::Cluster(cluster) => cluster,
        };
        let inputs = latest_inputs(cluster, selection).await?;
        let objects = inputs.snapshot_of_declared();
        let (ledger, _) = Ledger::of_cluster(cluster, &inputs.hosts).await?;
        selection.in_cluster(&objects, &mcs_config::render(&objects, Purpose::Serve), &ledger)
    }

    /// Returns how long to wait before the next read. A large fleet is asked for less often.
    pub fn pause(&self) -> Duration {
        SHORTEST_PAUSE.max(self.took * 3).min(20 * SHORTEST_PAUSE)
    }
}

async fn latest_inputs(cluster: &Cluster, selection: &HostSelection) -> Result<Inputs> {
    match (&selection.pool, selection.names.len()) {
        (None, 1..=MOST_READ_BY_NAME) => cluster.list_inputs_for(&selection.names, Freshness::Latest).await,
        _ => cluster.list_inputs(Freshness::Latest).await,
    }
}

async fn read_records(cluster: &Cluster, inputs: Inputs, cache: &mut RenderCache) -> Result<(Ledger, Expectations)> {
    let objects = inputs.snapshot_of_declared();
    let (ledger, custody) = Ledger::of_cluster(cluster, &inputs.hosts).await?;
    let expectations = Expectations::of_cluster(&objects, &cache.render(&objects));
    Ok((
        ledger,
        Expectations { records_elsewhere: custody.why_not_owner(), obstacle: custody.obstacle(), ..expectations },
    ))
}
