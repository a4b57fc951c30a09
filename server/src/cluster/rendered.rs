//! Rendered MachineConfigs in a cluster: creating them, reading them back, and noting that hosts fetched them.

use anyhow::Result;
use mcs_config::{Finding, Rendered};
use serde_json::{Value, json};

use super::Cluster;
use super::kind::Kind;
use super::objects::as_manifest;
use crate::clock;
use crate::publish::as_error;

/// When a host last fetched it, or `never`. Only the configs that we created have it, and only those are pruned.
const FETCHED_ANNOTATION: &str = "machine-config-server/fetched";
/// The annotation is kept this exact, so that a boot storm is not a storm of writes.
const FETCH_PRECISION_SECS: i64 = 3600;

/// `None` for a config that is not ours, and `Some(None)` for one that no host has fetched.
pub(super) fn last_fetch(metadata: &Value) -> Option<Option<i64>> {
    let noted = metadata["annotations"][FETCHED_ANNOTATION].as_str()?;
    Some(noted.parse::<jiff::Timestamp>().ok().map(|time| time.as_second()))
}

pub(super) fn is_render_of(name: &str, pool: &str) -> bool {
    let hash = name.strip_prefix("rendered-").and_then(|rest| rest.strip_prefix(pool)?.strip_prefix('-'));
    hash.is_some_and(|hash| !hash.contains('-'))
}

pub(super) fn to_object(rendered: &Rendered, fetched: Option<i64>) -> Value {
    let mut object = rendered.object().clone();
    object["metadata"]["annotations"][FETCHED_ANNOTATION] = fetched.map_or("never".to_owned(), clock::show).into();
    object
}

/// Without what the API server and we add, so that every replica gives a host the same bytes.
pub(super) fn from_object(object: &Value) -> Result<Rendered, Vec<Finding>> {
    let mut object = as_manifest(object);
    object["metadata"]
        .get_mut("annotations")
        .and_then(Value::as_object_mut)
        .and_then(|all| all.remove(FETCHED_ANNOTATION));
    Rendered::from_object(&object)
}

impl Cluster {
    pub async fn create_rendered(&self, rendered: &Rendered, fetched: Option<i64>) -> Result<()> {
        self.objects(Kind::MachineConfig).create(&to_object(rendered, fetched)).await.map(drop)
    }

    /// Returns whether the cluster has the config.
    pub async fn note_fetch(&self, name: &str, time: i64) -> Result<bool> {
        let configs = self.objects(Kind::MachineConfig);
        let Some(metadata) = configs.get_metadata(name).await? else { return Ok(false) };
        if is_news(&metadata, time) {
            configs.patch(name, &json!({"metadata": {"annotations": {FETCHED_ANNOTATION: clock::show(time)}}})).await?;
        }
        Ok(true)
    }

    pub async fn rendered(&self, name: &str) -> Result<Option<Rendered>> {
        let found = self.objects(Kind::MachineConfig).get(name).await?;
        found.map(|object| from_object(&object).map_err(as_error)).transpose()
    }
}

pub(super) fn is_news(metadata: &Value, fetched: i64) -> bool {
    last_fetch(metadata)
        .is_some_and(|noted| noted.is_none_or(|noted| fetched.saturating_sub(noted) > FETCH_PRECISION_SECS))
}
