//! Expands `storage.trees` into files, links and directories.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::contents::{data_url_of, set_source};
use super::{Expansion, NodeKind, TreeNode};
use crate::finding::shortened;
use crate::ignition::path;
use crate::rule::Rule;
use crate::schema::{At, Place, entry_id, items, text_of};

/// By path: the list that has it, and its position there.
type Listed = HashMap<String, (&'static str, usize)>;

impl Expansion<'_> {
    pub(super) fn expand_trees(&mut self, trees: At) {
        let mut listed = Listed::new();
        for list in ["files", "directories", "links"].into_iter().filter(|_| trees.is_given()) {
            let paths = items(&self.config["storage"][list]).iter().map(|node| text_of(&node["path"]).to_owned());
            listed.extend(paths.zip((0..).map(|position| (list, position))));
        }
        for tree in trees.items() {
            let local = tree.get("local");
            let nodes = if local.is_given() { self.locals.tree(local.text()) } else { Err("it is missing".to_owned()) };
            let nodes = nodes.map_err(|cause| self.problems.refuse(Rule::LocalFile, local, cause)).unwrap_or_default();
            let place = tree.place();
            for node in nodes {
                if let Err((rule, cause)) = self.add_node(tree, &place, &node, &mut listed) {
                    self.problems.refuse(rule, tree, cause);
                }
                if self.locals.is_exhausted() {
                    return;
                }
            }
        }
    }

    /// An entry that the config already has keeps its own mode and owner, and gets only the contents or the target.
    fn add_node(
        &mut self,
        tree: At,
        place: &Place,
        node: &TreeNode,
        listed: &mut Listed,
    ) -> Result<(), (Rule, String)> {
        let owners = ["user", "group"].map(|name| (name, tree.get(name).value));
        let has_owner = owners.iter().any(|(_, owner)| owner.as_object().is_some_and(|owner| !owner.is_empty()));
        let (list, filled_by) = match node.kind {
            NodeKind::Directory if !has_owner && !tree.get("dirMode").is_set() => return Ok(()),
            NodeKind::Directory => ("directories", "/path"),
            NodeKind::File { .. } => ("files", "/contents/source"),
            NodeKind::Link { .. } => ("links", "/target"),
        };
        let top = tree.get("path").text();
        if !top.is_empty() && !top.starts_with('/') {
            return Err((Rule::Invalid, "its path must be absolute, starting with /".to_owned()));
        }
        let (path, may_compress) = (path::clean(&format!("{top}/{}", node.path)), self.may_compress());
        let entries = &mut self.config["storage"][list];
        let entry = match listed.get(&path).copied() {
            Some((listed_in, position)) => entries
                .get_mut(position)
                .filter(|entry| listed_in == list && entry.pointer(filled_by).is_none_or(|value| value == ""))
                .ok_or_else(|| {
                    (Rule::Invalid, format!("it has {}, which the config already sets", shortened(&path)))
                })?,
            None => {
                let position = items(entries).len();
                self.generated.insert(entry_id("file", &path), place.clone());
                let stated = owners.into_iter().filter(|(_, owner)| !owner.is_null());
                let entry = stated.map(|(name, owner)| (name, owner.clone())).chain([("path", path.as_str().into())]);
                match entries {
                    Value::Array(entries) => entries.push(entry.collect()),
                    absent => *absent = json!([Value::from_iter(entry)]),
                }
                listed.insert(path, (list, position));
                &mut self.config["storage"][list][position]
            }
        };
        let mode = |name, default: i64| tree.get(name).value.as_i64().unwrap_or(default);
        match &node.kind {
            NodeKind::Directory => entry["mode"] = mode("dirMode", 0o755).into(),
            NodeKind::Link { target } => entry["target"] = target.as_str().into(),
            NodeKind::File { is_executable } => {
                let bytes = self.locals.read(&format!("{}/{}", tree.get("local").text(), node.path));
                let source = data_url_of(&bytes.map_err(|cause| (Rule::LocalFile, cause))?);
                set_source(&mut entry["contents"], source, may_compress);
                if entry.get("mode").is_none() {
                    entry["mode"] = mode("fileMode", if *is_executable { 0o755 } else { 0o644 }).into();
                }
            }
        }
        Ok(())
    }
}
