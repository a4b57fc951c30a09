//! Reads the fleet from a state directory or a cluster, as often as a live view needs.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use mcs_config::{Purpose, RenderCache, listed};

use crate::app::control::{Request, ask};
use crate::commands::input::Input;
use crate::fleet::{self, Detail, Notes, Row, State, Today};
use crate::kubernetes::{Cluster, Freshness, Inputs};
use crate::netboot::{Candidate, Selection};

const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
/// Each takes a call of its own.
const MOST_READ_BY_NAME: usize = 32;

pub struct Reader {
    pub input: Input,
    /// A cluster does not hold what each Host would get today, so that is rendered here.
    cache: RenderCache,
    took: Duration,
}

impl Reader {
    pub fn new(input: Input) -> Self {
        Self { input, cache: RenderCache::default(), took: Duration::ZERO }
    }

    /// For showing. A cluster's may lag by a moment.
    pub async fn rows(&mut self) -> Result<Vec<Row>> {
        self.read_rows(None).await
    }

    /// For acting on. It may have others too.
    pub async fn latest_rows(&mut self, selection: &Selection) -> Result<Vec<Row>> {
        self.read_rows(Some(selection)).await
    }

    async fn read_rows(&mut self, latest: Option<&Selection>) -> Result<Vec<Row>> {
        let started = Instant::now();
        let rows = match &self.input {
            Input::State(state) => ask(state, Request::Fleet),
            Input::Cluster(cluster) => {
                let inputs = match latest {
                    Some(selection) => latest_inputs(cluster, selection).await?,
                    None => cluster.list_inputs(Freshness::Cached).await?,
                };
                let (notes, today) = read(cluster, inputs, &mut self.cache).await?;
                Ok(fleet::rows(&notes, &today, Timestamp::now()))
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
                let (notes, today) = read(cluster, inputs, &mut RenderCache::default()).await?;
                Ok(fleet::detail(name, &notes, &today, Timestamp::now()))
            }
        }
    }

    pub async fn candidates(&self, selection: &Selection) -> Result<Vec<Candidate>> {
        let cluster = match &self.input {
            Input::State(state) => return ask(state, Request::Candidates(selection.clone())),
            Input::Cluster(cluster) => cluster,
        };
        let inputs = latest_inputs(cluster, selection).await?;
        let objects = inputs.snapshot_of_declared();
        let notes = fleet::read_cluster(cluster, &inputs.hosts).await?;
        selection.in_cluster(&objects, &mcs_config::render(&objects, Purpose::Serve), &notes)
    }

    pub async fn arm(&self, candidates: &[Candidate], life: Option<Duration>) -> Result<()> {
        let arming = |candidate: &Candidate| Ok((candidate.name.clone(), Some(candidate.arming(life)?)));
        self.input.set_armings(candidates.iter().map(arming).collect::<Result<_>>()?).await
    }

    /// Returns how many were armed. It needs no running server, and no good config.
    pub async fn disarm(&mut self, selection: &Selection) -> Result<usize> {
        let mut rows = self.latest_rows(selection).await?;
        rows.retain(|row| row.declared && selection.has(&row.name, row.pool.as_ref()));
        let count = rows.iter().filter(|row| matches!(row.state, State::Armed | State::Installing)).count();
        let armings = BTreeMap::from_iter(rows.into_iter().map(|row| (row.name, None)));
        let unknown = Vec::from_iter(selection.names.iter().filter(|name| !armings.contains_key(*name)));
        ensure!(!armings.is_empty(), "there is no such Host or pool; `fleet` lists them");
        self.input.set_armings(armings).await?;
        let names = listed(unknown.iter().map(|name| name.as_str()));
        ensure!(unknown.is_empty(), "no Host is named {names}; the others are disarmed");
        Ok(count)
    }

    /// Before the next read. A large fleet is asked for less often.
    pub fn pause(&self) -> Duration {
        SHORTEST_PAUSE.max(self.took * 3).min(20 * SHORTEST_PAUSE)
    }
}

async fn latest_inputs(cluster: &Cluster, selection: &Selection) -> Result<Inputs> {
    match (&selection.pool, selection.names.len()) {
        (None, 1..=MOST_READ_BY_NAME) => cluster.list_inputs_for(&selection.names, Freshness::Latest).await,
        _ => cluster.list_inputs(Freshness::Latest).await,
    }
}

async fn read(cluster: &Cluster, inputs: Inputs, cache: &mut RenderCache) -> Result<(Notes, Today)> {
    let objects = inputs.snapshot_of_declared();
    let notes = fleet::read_cluster(cluster, &inputs.hosts).await?;
    Ok((notes, Today::of_cluster(&objects, &cache.render(&objects))))
}
