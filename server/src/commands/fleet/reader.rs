//! Reads the fleet from a state directory or a cluster, as often as a live view needs.

use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use mcs_config::RenderCache;

use crate::app::control::{Request, ask};
use crate::commands::input::Input;
use crate::fleet::{self, Detail, Notes, Row, Today};
use crate::kubernetes::Cluster;

const SHORTEST_PAUSE: Duration = Duration::from_millis(500);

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

    pub async fn rows(&mut self) -> Result<Vec<Row>> {
        let started = Instant::now();
        let rows = match &self.input {
            Input::State(state) => ask(state, Request::Fleet),
            Input::Cluster(cluster) => {
                let (notes, today) = read(cluster, None, &mut self.cache).await?;
                Ok(fleet::rows(&notes.hosts, &today, Timestamp::now()))
            }
        };
        self.took = started.elapsed();
        rows
    }

    pub async fn detail(&self, name: &str) -> Result<Option<Detail>> {
        match &self.input {
            Input::State(state) => ask(state, Request::FleetHost(name.to_owned())),
            Input::Cluster(cluster) => {
                let (notes, today) = read(cluster, Some(name), &mut RenderCache::default()).await?;
                Ok(fleet::detail(name, &notes.hosts, &today, Timestamp::now()))
            }
        }
    }

    /// Before the next read. A large fleet is asked for less often.
    pub fn pause(&self) -> Duration {
        SHORTEST_PAUSE.max(self.took * 3).min(20 * SHORTEST_PAUSE)
    }
}

async fn read(cluster: &Cluster, only: Option<&str>, cache: &mut RenderCache) -> Result<(Notes, Today)> {
    let inputs = cluster.list_inputs().await?;
    let objects = inputs.snapshot(|_| true, |host| only.is_none_or(|name| name == host.name));
    let notes = fleet::read_cluster(cluster, inputs.hosts.values().map(|host| &host.object)).await?;
    Ok((notes, Today::of_cluster(&objects, &cache.render(&objects))))
}
