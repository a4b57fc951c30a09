//! The webhook's verdict: renders the cluster with and without a change, by the same code as `check` and the leader.

use std::sync::Arc;

use mcs_config::{EXPECTS_ANNOTATION, Finding, Purpose};
use mcs_store::Target;
use serde_json::Value;
use tokio::task::block_in_place;

use super::pools::describe;
use crate::cluster::Replica;
use crate::cluster::objects::name_of;
use crate::cluster::replica::view::{Feed, INPUTS, Item, View};
use crate::cluster::replica::wanted;
use crate::cluster::report::served_name;
use crate::publish::{Proposal, distinct};

#[derive(Default)]
pub struct Verdict {
    pub refusal: Option<String>,
    pub warnings: Vec<String>,
}

pub async fn judge(replica: &Replica, request: &Value) -> Verdict {
    let (new, old) = (Item::new(request["object"].clone()), Item::new(request["oldObject"].clone()));
    let feed = match new.value["kind"].as_str() {
        Some("MachineConfig") => Feed::Configs,
        Some("MachineConfigPool") => Feed::Pools,
        _ => return Verdict::default(),
    };
    let is_edit = old.is_input();
    let deleting = !new.value["metadata"]["deletionTimestamp"].is_null();
    if !new.is_input() || deleting || request["subResource"] == "status" || (is_edit && old.same_input(&new)) {
        return Verdict::default();
    }
    let change = Change { feed, old: is_edit.then_some(old), new };
    let view = replica.view.borrow().clone();
    let watched = INPUTS.iter().all(|feed| view.is_live(*feed)).then(|| block_in_place(|| change.judge(view)));
    match watched {
        Some(verdict) if verdict.refusal.is_none() => verdict,
        // The view may lack what the same `kubectl apply` made a moment ago, so a refusal rests on a fresh list.
        _ => match replica.cluster.list_inputs().await {
            Ok(view) => block_in_place(|| change.judge(view)),
            Err(error) => {
                watched.unwrap_or_else(|| Verdict { refusal: None, warnings: vec![format!("not checked: {error:#}")] })
            }
        },
    }
}

struct Change {
    feed: Feed,
    old: Option<Arc<Item>>,
    new: Arc<Item>,
}

impl Change {
    fn judge(&self, mut view: View) -> Verdict {
        let name = name_of(&self.new.value);
        view.put(self.feed, name, self.old.clone());
        let before = self.render(&view);
        view.put(self.feed, name, Some(self.new.clone()));
        let after = self.render(&view);
        let (mut errors, mut mends) = (Vec::new(), false);
        for (target, result) in &after.targets {
            match (before.targets.get(target), result) {
                (Some(Err(_)), Ok(_)) => mends = true,
                (Some(Ok(_)) | None, Err(findings)) if !awaits_configs(&view, target) => {
                    errors.extend(findings.iter().cloned())
                }
                _ => {}
            }
        }
        let own: Vec<_> = after.findings.iter().filter(|finding| *finding.file == self.new.place()).cloned().collect();
        // A pool's findings may be about its MachineConfigs, and were judged above.
        if errors.is_empty() && !mends {
            errors = if self.feed == Feed::Configs { own.clone() } else { self.new.parsed().findings() };
        }
        let refusal = Some(describe(&distinct(&errors))).filter(|text| !text.is_empty());
        let warnings =
            own.iter().filter(|finding| !finding.is_error() || refusal.is_none()).map(Finding::to_string).collect();
        Verdict { refusal, warnings }
    }

    /// Other hosts' overlays cannot bear on it, and there may be thousands.
    fn render(&self, view: &View) -> Proposal {
        let hosts = [self.new.overlay_host(), self.old.as_ref().and_then(|old| old.overlay_host()), None];
        let snapshot = view.snapshot(|item| hosts.contains(&item.overlay_host()));
        wanted(view, &snapshot, mcs_config::render(&snapshot, Purpose::Serve))
    }
}

/// A pool that is still waiting for the rest of its folder is not broken.
fn awaits_configs(view: &View, target: &Target) -> bool {
    let Some(pool) = target.pool().and_then(|name| view.get(Feed::Pools, name)) else { return false };
    let annotations = &pool.value["metadata"]["annotations"];
    let mut expected = annotations[EXPECTS_ANNOTATION]
        .as_str()
        .unwrap_or_default()
        .split(',')
        .map(str::trim)
        .filter(|name| !name.is_empty());
    let lacks_controller = annotations.get(crate::names::NEEDS_CONTROLLER_ANNOTATION).is_some()
        && view.all(Feed::Controllers).next().is_none();
    served_name(&pool.value).is_none()
        && (lacks_controller || expected.any(|name| view.get(Feed::Configs, name).is_none()))
}
