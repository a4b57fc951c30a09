//! Old rendered MachineConfigs: every replica notes which it served, and the leader deletes those that nobody needs.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use anyhow::Result;
use mcs_store::{KEPT_AFTER_FETCH_SECS, KEPT_RENDERS};
use serde_json::Value;
use tokio::task::block_in_place;

use crate::clock;
use crate::cluster::kind::Kind;
use crate::cluster::objects::name_of;
use crate::cluster::rendered::{is_news, last_fetch};
use crate::cluster::replica::view::{Feed, View};
use crate::cluster::report::pin_of;
use crate::cluster::{Cluster, Replica};

const NOTE_EVERY: Duration = Duration::from_secs(1);

pub async fn note_fetches(replica: &Replica) {
    loop {
        tokio::time::sleep(NOTE_EVERY).await;
        let noted = async {
            let mut fetched = block_in_place(|| replica.instance.store.fetched())?;
            fetched.retain(|name, time| {
                replica
                    .view
                    .borrow()
                    .get(Feed::Configs, name)
                    .is_some_and(|item| is_news(&item.value["metadata"], *time))
            });
            for (name, time) in fetched {
                replica.cluster.note_fetch(&name, time).await?;
            }
            Ok(())
        };
        replica.instance.chores.report("noting fetches", noted.await);
    }
}

pub async fn old_renders(cluster: &Cluster, view: &View) -> Result<()> {
    for name in surplus(view, clock::now()) {
        cluster.objects(Kind::MachineConfig).delete(name).await?;
    }
    Ok(())
}

fn surplus(view: &View, now: i64) -> Vec<&str> {
    let named = |pool| [pin_of(pool), configured(pool, "spec"), configured(pool, "status")];
    let in_use: HashSet<_> = view.all(Feed::Pools).flat_map(|pool| named(&pool.value)).flatten().collect();
    // A host's daemon reads the config that the host booted with, however long ago.
    let kept_for = if view.all(Feed::Controllers).next().is_some() { i64::MAX } else { KEPT_AFTER_FETCH_SECS };
    let mut by_pool = BTreeMap::<_, Vec<_>>::new();
    for config in view.all(Feed::Configs).filter(|item| !item.is_input()).map(|item| &item.value) {
        if let (Some((pool, _)), Some(fetched)) = (name_of(config).rsplit_once('-'), last_fetch(&config["metadata"])) {
            by_pool.entry(pool).or_default().push((
                config["metadata"]["creationTimestamp"].as_str(),
                name_of(config),
                fetched,
            ));
        }
    }
    let older = by_pool.into_values().flat_map(|mut renders| {
        renders.sort();
        renders.into_iter().rev().skip(KEPT_RENDERS)
    });
    let needed = |name, fetched: Option<i64>| {
        in_use.contains(name) || fetched.is_some_and(|time| now.saturating_sub(time) < kept_for)
    };
    older.filter(|(_, name, fetched)| !needed(*name, *fetched)).map(|(_, name, _)| name).collect()
}

fn configured<'a>(pool: &'a Value, part: &str) -> Option<&'a str> {
    pool[part]["configuration"]["name"].as_str()
}

#[cfg(test)]
mod tests {
    use mcs_config::PIN_ANNOTATION;
    use serde_json::json;

    use super::*;
    use crate::cluster::replica::view::Item;

    #[test]
    fn only_our_old_renders_that_are_not_served_pinned_or_lately_fetched_are_surplus() {
        let (mut view, now) = (View::default(), clock::EARLIEST_PLAUSIBLE);
        let name = |index: i64| format!("rendered-worker-{index:032x}");
        for index in 0..16 {
            let fetched = match index {
                2 => clock::show(now - 60),
                3 => clock::show(now - KEPT_AFTER_FETCH_SECS),
                _ => "never".to_owned(),
            };
            let annotations = if index == 4 { json!({}) } else { json!({"machine-config-server/fetched": fetched}) };
            let metadata =
                json!({"name": name(index), "creationTimestamp": clock::show(index), "annotations": annotations});
            view.put(
                Feed::Configs,
                &name(index),
                Some(Item::new(json!({"kind": "MachineConfig", "metadata": metadata}))),
            );
        }
        let pool = json!({
            "metadata": {"annotations": {PIN_ANNOTATION: name(0)}},
            "status": {"configuration": {"name": name(1)}},
        });
        view.put(Feed::Pools, "worker", Some(Item::new(pool)));
        assert_eq!(surplus(&view, now), [name(5), name(3)]);
    }
}
