//! What a pool's annotations say about the Secret in which Cluster API finds its pointer.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use mcs_config::{
    USER_DATA_CLUSTER_ANNOTATION, USER_DATA_NAMESPACE_ANNOTATION, USER_DATA_TTL_ANNOTATION, is_label_value,
    is_valid_name,
};

use crate::platform::clock;

/// The leader looks once a second.
const SHORTEST_LIFE: Duration = Duration::from_secs(4);

pub struct UserDataSettings {
    pub secret: String,
    /// How long the pointer's token lasts.
    pub life: Duration,
    /// `None` for the servers' own.
    pub namespace: Option<String>,
    pub cluster: Option<String>,
}

impl UserDataSettings {
    /// `None` for a pool that wants no such Secret.
    pub fn of(pool: &str, annotations: &BTreeMap<String, String>) -> Result<Option<Self>> {
        let read = |annotation: &str| annotations.get(annotation).map(|value| value.trim().to_owned());
        let namespace = read(USER_DATA_NAMESPACE_ANNOTATION);
        let cluster = read(USER_DATA_CLUSTER_ANNOTATION);
        let Some(life) = read(USER_DATA_TTL_ANNOTATION) else {
            ensure!(
                namespace.is_none() && cluster.is_none(),
                "pool {pool}: it has no user-data Secret until it also has the annotation {USER_DATA_TTL_ANNOTATION}"
            );
            return Ok(None);
        };

        let life = clock::parse_duration(&life)
            .map_err(|cause| anyhow!("pool {pool}: {USER_DATA_TTL_ANNOTATION}: {cause}"))?;
        ensure!(
            life >= SHORTEST_LIFE,
            "pool {pool}: {USER_DATA_TTL_ANNOTATION} is too short; give at least twice the time that a boot takes"
        );
        ensure!(
            namespace.as_deref().is_none_or(is_namespace_name),
            "pool {pool}: {USER_DATA_NAMESPACE_ANNOTATION} must be up to 63 lower-case letters, digits and hyphens"
        );
        ensure!(
            cluster.as_deref().is_none_or(is_label_value),
            "pool {pool}: {USER_DATA_CLUSTER_ANNOTATION} must be the name of a Cluster, of up to 63 characters"
        );
        Ok(Some(Self { secret: format!("{pool}-user-data"), life, namespace, cluster }))
    }
}

fn is_namespace_name(text: &str) -> bool {
    is_valid_name(text) && is_label_value(text) && !text.contains('.')
}
