//! Rendered MachineConfigs in a cluster: creating them, reading them back, and noting that hosts fetched them.

use anyhow::Result;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use mcs_config::{Findings, Rendered};

use super::inputs::without_server_fields;
use super::names::{FETCHED_ANNOTATION, PUBLISHED_ANNOTATION};
use super::resources::MachineConfig;
use super::{Cluster, Manifest, named};
use crate::platform::clock;

/// A fetch is noted only this precisely, so that many boots are few writes.
const FETCH_PRECISION_SECS: i64 = 3600;

/// What a render's annotation says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LastFetch {
    NotOurs,
    Never,
    At(i64),
}

impl LastFetch {
    pub fn of(metadata: &ObjectMeta) -> Self {
        match metadata.annotations.as_ref().and_then(|annotations| annotations.get(FETCHED_ANNOTATION)) {
            None => Self::NotOurs,
            Some(text) => match text.parse::<jiff::Timestamp>() {
                Ok(time) => Self::At(time.as_second()),
                Err(_) => Self::Never,
            },
        }
    }

    pub fn time(self) -> Option<i64> {
        if let Self::At(time) = self { Some(time) } else { None }
    }

    pub fn is_outdated_by(self, fetched: i64) -> bool {
        match self {
            Self::NotOurs => false,
            Self::Never => true,
            Self::At(noted) => fetched.saturating_sub(noted) > FETCH_PRECISION_SECS,
        }
    }
}

/// A render from a file may have any metadata. Only its name matters, so what Kubernetes would refuse is left out.
pub fn to_machine_config(rendered: &Rendered, fetched: Option<i64>) -> MachineConfig {
    let metadata =
        serde_json::from_value(rendered.object()["metadata"].clone()).unwrap_or_else(|_| named(rendered.name()));
    let spec = rendered.object()["spec"].clone().into();
    with_fetch(MachineConfig { metadata: without_server_fields(metadata), spec, ..MachineConfig::default() }, fetched)
}

fn with_fetch(mut config: MachineConfig, fetched: Option<i64>) -> MachineConfig {
    let value = match fetched {
        Some(time) => clock::show(time),
        None => "never".to_owned(),
    };
    config.annotations_mut().insert(FETCHED_ANNOTATION.to_owned(), value);
    config
}

pub fn published_at(config: &MachineConfig) -> Option<jiff::Timestamp> {
    let noted = config.annotations().get(PUBLISHED_ANNOTATION).and_then(|text| text.parse().ok());
    noted.or_else(|| config.creation_timestamp().map(|time| time.0))
}

impl Cluster {
    pub async fn note_publication(&self, name: &str) -> Result<()> {
        let now = jiff::Timestamp::now().to_string();
        self.objects::<MachineConfig>().annotate(name, PUBLISHED_ANNOTATION, Some(&now)).await
    }

    /// Returns whether the cluster has the config.
    pub async fn note_fetch(&self, name: &str, time: i64) -> Result<bool> {
        let configs = self.objects::<MachineConfig>();
        let Some(metadata) = configs.get_metadata(name).await? else { return Ok(false) };
        if LastFetch::of(&metadata).is_outdated_by(time) {
            let only_name = MachineConfig { metadata: named(name), ..MachineConfig::default() };
            configs.patch(&with_fetch(only_name, Some(time))).await?;
        }
        Ok(true)
    }

    pub async fn rendered(&self, name: &str) -> Result<Option<Rendered>> {
        let Some(config) = self.objects::<MachineConfig>().get(name).await? else { return Ok(None) };
        Ok(Manifest::new(config).parsed().rendered(name).transpose().map_err(Findings)?)
    }
}
