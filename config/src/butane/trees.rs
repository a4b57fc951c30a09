//! Expands `storage.trees` into files, links and directories.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::contents::{data_url_of, set_source};
use super::{Expansion, NodeKind, TreeNode};
use crate::finding::shortened;
use crate::ignition::path;
use crate::rule::Rule;
use crate::schema::{At, Place, entry_id, items, text_of};

/// Maps each path in the config to the list that has it, and to its position there.
type NodeIndex = HashMap<String, (&'static str, usize)>;

impl Expansion<'_> {
    pub(super) fn expand_trees(&mut self, trees: At) {
        if !trees.is_given() {
            return;
        }
        let mut listed = NodeIndex::new();
        for list in ["files", "directories", "links"] {
            for (position, node) in items(&self.config["storage"][list]).iter().enumerate() {
                listed.insert(text_of(&node["path"]).to_owned(), (list, position));
            }
        }
        for tree in trees.items() {
            let local = tree.get("local");
            if !local.is_given() {
                self.problems.refuse(Rule::LocalFile, local, "it is missing");
                continue;
            }
            let nodes = match self.locals.tree(local.text()) {
                Ok(nodes) => nodes,
                Err(cause) => {
                    self.problems.refuse(Rule::LocalFile, local, cause);
                    continue;
                }
            };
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
        listed: &mut NodeIndex,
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
        let path = path::clean(&format!("{top}/{}", node.path));
        let may_compress = self.may_compress();
        let entries = &mut self.config["storage"][list];
        let entry = if let Some(&(listed_in, position)) = listed.get(&path) {
            let is_unfilled = |entry: &Value| entry.pointer(filled_by).is_none_or(|value| value == "");
            match entries.get_mut(position) {
                Some(entry) if listed_in == list && is_unfilled(entry) => entry,
                _ => {
                    return Err((Rule::Invalid, format!("it has {}, which the config already sets", shortened(&path))));
                }
            }
        } else {
            let position = items(entries).len();
            self.generated.insert(entry_id("file", &path), place.clone());
            let mut entry = json!({});
            for (field, owner) in owners {
                if !owner.is_null() {
                    entry[field] = owner.clone();
                }
            }
            entry["path"] = path.as_str().into();
            match entries {
                Value::Array(entries) => entries.push(entry),
                absent => *absent = json!([entry]),
            }
            listed.insert(path, (list, position));
            &mut self.config["storage"][list][position]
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
