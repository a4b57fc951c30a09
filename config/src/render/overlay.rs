//! Compares an overlay with the pool's config, which the host will merge it over.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::Rendered;
use crate::finding::{Finding, Severity, shortened};
use crate::ignition::{PathTree, nodes};
use crate::schema::Problems;

struct PoolNode<'a> {
    pool: &'a str,
    list: &'static str,
    path: &'a str,
    value: &'a Value,
}

/// The paths of each pool, and under `None` those of all pools, indexed when an overlay first needs them.
pub struct PoolPaths<'a> {
    pools: &'a BTreeMap<String, Result<Rendered, Vec<Finding>>>,
    trees: HashMap<Option<String>, PathTree<'a, PoolNode<'a>>>,
}

impl<'a> PoolPaths<'a> {
    pub fn new(pools: &'a BTreeMap<String, Result<Rendered, Vec<Finding>>>) -> Self {
        Self { pools, trees: HashMap::new() }
    }

    /// A collision that fails the boot is an error if the overlay names its pool, and otherwise only a possibility.
    pub fn compare(&mut self, overlay: &Value, pool: Option<&str>) -> Problems {
        let pools = self.pools;
        let tree = self.trees.entry(pool.map(str::to_owned)).or_insert_with(|| match pool {
            Some(name) => tree_of(pools.get_key_value(name).into_iter()),
            None => tree_of(pools.iter()),
        });
        let fatal = if pool.is_some() { Severity::Error } else { Severity::Warning };
        let mut problems = Problems::default();
        for (list, node) in nodes(overlay) {
            let path = node.get("path").text();
            if let Some(above) = tree.above(path).find(|above| above.list != "directories") {
                let cause = format!("it lies beneath {}, a file or link of pool {}", shortened(above.path), above.pool);
                problems.add(fatal, node.place(), cause);
            }
            if list != "directories" && tree.has_any_beneath(path) {
                problems.add(fatal, node.place(), "the pool has entries beneath it");
            }
            let Some(same) = tree.get(path) else { continue };
            problems.warn(node, format!("the overlay overrides what pool {} has at this path", same.pool));
            let (ours, theirs) = (&node.value["contents"], &same.value["contents"]);
            let replaced = ours.get("source").is_some_and(|source| *source != theirs["source"]);
            if replaced && ours.get("verification").is_none() && theirs.get("verification").is_some() {
                let cause = format!("it would inherit the verification.hash of pool {}; state its own", same.pool);
                problems.add(fatal, node.get("contents").place(), cause);
            }
        }
        problems
    }
}

fn tree_of<'a>(
    pools: impl Iterator<Item = (&'a String, &'a Result<Rendered, Vec<Finding>>)>,
) -> PathTree<'a, PoolNode<'a>> {
    let rendered = pools.filter_map(|(pool, render)| Some((pool, render.as_ref().ok()?)));
    let all = rendered.flat_map(|(pool, rendered)| nodes(rendered.config()).map(move |node| (pool, node)));
    all.map(|(pool, (list, at))| PoolNode { pool, list, path: at.get("path").text(), value: at.value })
        .map(|node| (node.path, node))
        .collect()
}
