//! The leader's writes: the rendered MachineConfig, then the pool's spec, then its status.

use anyhow::Result;
use k8s_openapi::Resource as _;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use mcs_config::{Finding, NEEDS_CONTROLLER_ANNOTATION, Rendered};
use serde_json::Value;

use super::Goal;
use crate::kubernetes::names::APP;
use crate::kubernetes::resources::{Condition, Configuration, MachineConfig, MachineConfigPool, PoolStatus};
use crate::kubernetes::{Cluster, Inputs, LastFetch, named, to_machine_config};
use crate::platform::clock;

const ERRORS_SHOWN: usize = 10;

/// Every write names the resource version that it was decided on, so a leader that lags changes nothing.
pub async fn reconcile(cluster: &Cluster, Goal { inputs, desired }: &Goal) -> Result<()> {
    let mut outcome = Ok(());
    for (name, manifest) in inputs.pools.iter() {
        let pool = &manifest.object;
        let written = match desired.get(name) {
            Some(Ok(rendered)) => {
                let is_pinned = manifest.pool().is_some_and(|pool| pool.pin().is_some());
                let published = if is_pinned { Ok(()) } else { publish(cluster, inputs, pool, rendered).await };
                match published {
                    Ok(()) => point_at(cluster, pool, rendered, !inputs.controllers.is_empty()).await,
                    Err(error) => degrade(cluster, pool, format!("{error:#}")).await,
                }
            }
            Some(Err(findings)) => degrade(cluster, pool, describe(findings)).await,
            None => degrade(cluster, pool, describe(&manifest.parsed().findings())).await,
        };
        outcome = outcome.and(written);
    }
    outcome
}

/// Lists the first errors among the findings, one a line.
pub fn describe(findings: &[Finding]) -> String {
    let mut lines: Vec<_> = findings.iter().filter(|finding| finding.is_error()).map(Finding::to_string).collect();
    if lines.len() > ERRORS_SHOWN {
        let more = lines.len() - ERRORS_SHOWN;
        lines.truncate(ERRORS_SHOWN);
        lines.push(format!("and {more} more"));
    }
    lines.join("\n")
}

async fn publish(cluster: &Cluster, inputs: &Inputs, pool: &MachineConfigPool, rendered: &Rendered) -> Result<()> {
    ensure_rendered(cluster, inputs, rendered).await?;
    let is_named = pool.spec.configuration.as_ref().is_some_and(|named| named.name == rendered.name());
    if !is_named {
        cluster.note_publication(rendered.name()).await?;
    }
    Ok(())
}

/// Creates the rendered MachineConfig, or restores it if someone has edited its config.
async fn ensure_rendered(cluster: &Cluster, inputs: &Inputs, ours: &Rendered) -> Result<()> {
    let configs = cluster.objects::<MachineConfig>();
    let Some(manifest) = inputs.configs.get(ours.name()) else {
        configs.create(&to_machine_config(ours, None)).await?;
        return Ok(());
    };
    let present = &manifest.object;
    let is_intact = present.spec.parse::<Value>()["config"] == ours.object()["spec"]["config"];
    if !is_intact {
        let mut restored = to_machine_config(ours, LastFetch::of(&present.metadata).time());
        restored.metadata.resource_version = present.resource_version();
        configs.replace(&restored).await?;
    }
    Ok(())
}

async fn point_at(
    cluster: &Cluster,
    pool: &MachineConfigPool,
    rendered: &Rendered,
    has_controller: bool,
) -> Result<()> {
    let reference = |name: &String| ObjectReference {
        api_version: Some(MachineConfig::API_VERSION.to_owned()),
        kind: Some(MachineConfig::KIND.to_owned()),
        name: Some(name.clone()),
        ..ObjectReference::default()
    };
    let source = rendered.sources().iter().map(reference).collect();
    let configuration = Some(Configuration { name: rendered.name().to_owned(), source });
    let lacks_annotation = has_controller && !pool.annotations().contains_key(NEEDS_CONTROLLER_ANNOTATION);
    if !lacks_annotation && pool.spec.configuration == configuration {
        set_status(cluster, pool, configuration, None).await?;
        return Ok(());
    }
    let mut patch = empty_patch(pool);
    patch.spec.configuration.clone_from(&configuration);
    if lacks_annotation {
        patch.annotations_mut().insert(NEEDS_CONTROLLER_ANNOTATION.to_owned(), "true".to_owned());
    }
    if let Some(patched) = cluster.objects().patch(&patch).await? {
        set_status(cluster, &patched, configuration, None).await?;
    }
    Ok(())
}

fn empty_patch(pool: &MachineConfigPool) -> MachineConfigPool {
    let metadata = ObjectMeta { resource_version: pool.resource_version(), ..named(&pool.name_any()) };
    MachineConfigPool { metadata, ..MachineConfigPool::default() }
}

/// Returns whether this call changed the condition.
async fn set_status(
    cluster: &Cluster,
    pool: &MachineConfigPool,
    configuration: Option<Configuration>,
    failure: Option<String>,
) -> Result<bool> {
    let old = &pool.status;
    let (ours, mut conditions): (Vec<_>, Vec<_>) =
        old.conditions.iter().cloned().partition(|condition| condition.kind == Condition::RENDER_DEGRADED);
    let (status, reason) = if failure.is_some() { ("True", "RenderFailed") } else { ("False", "Rendered") };
    let since =
        ours.iter().find(|earlier| earlier.status == status).and_then(|earlier| earlier.last_transition_time.clone());
    let condition = Condition {
        kind: Condition::RENDER_DEGRADED.to_owned(),
        status: status.to_owned(),
        reason: reason.to_owned(),
        message: failure.unwrap_or_default(),
        last_transition_time: Some(since.unwrap_or_else(|| clock::show(clock::now()))),
    };
    let is_news = ours.first() != Some(&condition);
    let observed_generation = pool.metadata.generation;
    let configuration = configuration.filter(|new| old.configuration.as_ref() != Some(new));
    if !is_news && configuration.is_none() && old.observed_generation == observed_generation {
        return Ok(false);
    }
    conditions.push(condition);
    let status = PoolStatus { configuration, conditions, observed_generation, updated_machine_count: None };
    let patch = MachineConfigPool { status, ..empty_patch(pool) };
    let is_written = cluster.objects().patch_subresource("status", &patch).await?;
    Ok(is_written && is_news)
}

async fn degrade(cluster: &Cluster, pool: &MachineConfigPool, message: String) -> Result<()> {
    if set_status(cluster, pool, None, Some(message.clone())).await? {
        let now = Some(Time(jiff::Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta { generate_name: Some(format!("{}-", pool.name_any())), ..ObjectMeta::default() },
            involved_object: pool.object_ref(&()),
            type_: Some("Warning".to_owned()),
            reason: Some(Condition::RENDER_DEGRADED.to_owned()),
            message: Some(message),
            source: Some(EventSource { component: Some(APP.to_owned()), host: None }),
            first_timestamp: now.clone(),
            last_timestamp: now,
            count: Some(1),
            ..Event::default()
        };
        // Kubernetes keeps the events of objects that have no namespace in the default one.
        cluster.objects_in("default").create(&event).await?;
    }
    Ok(())
}
