//! The leader's writes: the rendered MachineConfig, then the pool's spec, then its status.

use anyhow::Result;
use mcs_config::{API_GROUP, Finding};
use mcs_store::Target;
use serde_json::{Value, json};

use crate::clock;
use crate::cluster::kind::Kind;
use crate::cluster::objects::{items, name_of};
use crate::cluster::replica::Outcome;
use crate::cluster::replica::view::{Feed, View};
use crate::cluster::{Cluster, rendered};
use crate::names::{APP, NEEDS_CONTROLLER_ANNOTATION};
use crate::publish::Candidate;

const DEGRADED: &str = "RenderDegraded";
const ERRORS_SHOWN: usize = 10;

/// Every write names the resource version that it was decided on, so a leader that lags changes nothing.
pub async fn reconcile(cluster: &Cluster, outcome: &Outcome) -> Result<()> {
    let mut all = Ok(());
    for pool in outcome.view.all(Feed::Pools).map(|pool| &pool.value) {
        let written = match outcome.wanted.targets.get(&Target::Pool(name_of(pool).to_owned())) {
            Some(Ok(candidate)) => match ensure_rendered(cluster, &outcome.view, candidate).await {
                Ok(()) => point_at(cluster, pool, candidate).await,
                Err(error) => degrade(cluster, pool, &format!("{error:#}")).await,
            },
            Some(Err(findings)) => degrade(cluster, pool, &describe(findings)).await,
            None => degrade(cluster, pool, &describe(&outcome.wanted.findings)).await,
        };
        all = all.and(written);
    }
    all
}

pub fn describe(findings: &[Finding]) -> String {
    let errors: Vec<_> = findings.iter().filter(|finding| finding.is_error()).map(Finding::to_string).collect();
    let more = errors.len().checked_sub(ERRORS_SHOWN).filter(|more| *more > 0).map(|more| format!("and {more} more"));
    Vec::from_iter(errors.into_iter().take(ERRORS_SHOWN).chain(more)).join("\n")
}

async fn ensure_rendered(cluster: &Cluster, view: &View, candidate: &Candidate) -> Result<()> {
    let ours = &candidate.rendered;
    match view.get(Feed::Configs, ours.name()).map(|present| &present.value) {
        None => cluster.create_rendered(ours, None).await,
        Some(present) if candidate.pinned || present["spec"]["config"] == ours.object()["spec"]["config"] => Ok(()),
        Some(edited) => {
            let mut mended = rendered::to_object(ours, rendered::last_fetch(&edited["metadata"]).flatten());
            mended["metadata"]["resourceVersion"] = edited["metadata"]["resourceVersion"].clone();
            cluster.objects(Kind::MachineConfig).replace(&mended).await.map(drop)
        }
    }
}

async fn point_at(cluster: &Cluster, pool: &Value, candidate: &Candidate) -> Result<()> {
    let reference = |name| json!({"apiVersion": format!("{API_GROUP}/v1"), "kind": "MachineConfig", "name": name});
    let sources = Vec::from_iter(candidate.rendered.sources().iter().map(reference));
    let configuration = json!({"name": candidate.rendered.name(), "source": sources});
    let unmarked =
        candidate.additions.daemon && pool["metadata"]["annotations"].get(NEEDS_CONTROLLER_ANNOTATION).is_none();
    let mut pool = pool.clone();
    if unmarked || !names(&pool["spec"], &configuration) {
        let mut patch = json!({"metadata": precondition(&pool), "spec": {"configuration": configuration}});
        if unmarked {
            patch["metadata"]["annotations"] = json!({NEEDS_CONTROLLER_ANNOTATION: "true"});
        }
        let Some(patched) = cluster.objects(Kind::MachineConfigPool).patch(name_of(&pool), &patch).await? else {
            return Ok(());
        };
        pool = patched;
    }
    let configuration = (!names(&pool["status"], &configuration)).then_some(configuration);
    set_status(cluster, &pool, configuration, None).await.map(drop)
}

fn names(part: &Value, configuration: &Value) -> bool {
    let present = &part["configuration"];
    present["name"] == configuration["name"] && items(&present["source"]) == items(&configuration["source"])
}

fn precondition(pool: &Value) -> Value {
    json!({"resourceVersion": pool["metadata"]["resourceVersion"]})
}

/// Returns whether this call changed the condition.
async fn set_status(
    cluster: &Cluster,
    pool: &Value,
    configuration: Option<Value>,
    failure: Option<&str>,
) -> Result<bool> {
    let (ours, mut conditions): (Vec<_>, Vec<_>) =
        items(&pool["status"]["conditions"]).iter().cloned().partition(|entry| entry["type"] == DEGRADED);
    let (state, reason) = if failure.is_some() { ("True", "RenderFailed") } else { ("False", "Rendered") };
    let since = ours.iter().find(|old| old["status"] == state).map(|old| old["lastTransitionTime"].clone());
    let since = since.unwrap_or_else(|| clock::show(clock::now()).into());
    let condition = json!({
        "type": DEGRADED,
        "status": state,
        "reason": reason,
        "message": failure.unwrap_or(""),
        "lastTransitionTime": since,
    });
    let (news, generation) = (ours.first() != Some(&condition), &pool["metadata"]["generation"]);
    if !news && configuration.is_none() && pool["status"]["observedGeneration"] == *generation {
        return Ok(false);
    }
    conditions.push(condition);
    let mut patch =
        json!({"metadata": precondition(pool), "status": {"conditions": conditions, "observedGeneration": generation}});
    if let Some(configuration) = configuration {
        patch["status"]["configuration"] = configuration;
    }
    Ok(cluster.objects(Kind::MachineConfigPool).patch_status(name_of(pool), &patch).await? && news)
}

async fn degrade(cluster: &Cluster, pool: &Value, message: &str) -> Result<()> {
    if set_status(cluster, pool, None, Some(message)).await? {
        let now = clock::show(clock::now());
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"generateName": format!("{}-", name_of(pool))},
            "involvedObject": {
                "apiVersion": pool["apiVersion"],
                "kind": pool["kind"],
                "name": name_of(pool),
                "uid": pool["metadata"]["uid"],
            },
            "type": "Warning",
            "reason": DEGRADED,
            "message": message,
            "source": {"component": APP},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        // Where Kubernetes keeps the events of objects that have no namespace.
        cluster.objects_in(Kind::Event, "default").create(&event).await?;
    }
    Ok(())
}
