//! Paths on the host: their form, and which lie beneath which.

use std::collections::HashMap;

use serde_json::Value;

use crate::limits::LONGEST_PATH_BYTES;
use crate::schema::At;

pub fn check(path: &str) -> Result<(), &'static str> {
    match path {
        "" => Err("it is missing"),
        _ if !path.starts_with('/') => Err("it must be absolute, starting with /"),
        _ if clean(path) != path => Err("it must be in its simplest form, with no //, . or .. and no / at the end"),
        _ => Ok(()),
    }
}

/// The simplest absolute path that means the same.
pub fn clean(path: &str) -> String {
    let mut kept = Vec::new();
    for component in path.split('/') {
        match component {
            "" | "." => {}
            ".." => drop(kept.pop()),
            name => kept.push(name),
        }
    }
    format!("/{}", kept.join("/"))
}

/// Every file, directory and link, with the name of its list.
pub fn nodes(config: &Value) -> impl Iterator<Item = (&'static str, At<'_>)> + Clone {
    let storage = At::root(config).get("storage");
    ["files", "directories", "links"]
        .into_iter()
        .flat_map(move |list| storage.get(list).items().map(move |at| (list, at)))
}

/// Values by path, where finding what lies above or beneath a path costs only that path's length.
pub struct PathTree<'a, T> {
    branches: HashMap<(usize, &'a str), usize>,
    nodes: Vec<TreeNode<T>>,
}

struct TreeNode<T> {
    value: Option<T>,
    has_branches: bool,
}

impl<T> TreeNode<T> {
    const EMPTY: Self = Self { value: None, has_branches: false };
}

impl<'a, T> FromIterator<(&'a str, T)> for PathTree<'a, T> {
    fn from_iter<I: IntoIterator<Item = (&'a str, T)>>(paths: I) -> Self {
        let (mut branches, mut nodes) = (HashMap::new(), vec![TreeNode::EMPTY]);
        for (path, value) in paths.into_iter().filter(|(path, _)| path.len() <= LONGEST_PATH_BYTES) {
            let mut node = 0;
            for component in path.split('/') {
                nodes[node].has_branches = true;
                node = *branches.entry((node, component)).or_insert_with(|| {
                    nodes.push(TreeNode::EMPTY);
                    nodes.len() - 1
                });
            }
            nodes[node].value = Some(value);
        }
        Self { branches, nodes }
    }
}

impl<T> PathTree<'_, T> {
    fn walk<'t>(&'t self, path: &'t str) -> impl Iterator<Item = &'t TreeNode<T>> {
        path.split('/').scan(0, |node, component| {
            *node = *self.branches.get(&(*node, component))?;
            self.nodes.get(*node)
        })
    }

    fn node<'t>(&'t self, path: &'t str) -> Option<&'t TreeNode<T>> {
        self.walk(path).nth(path.matches('/').count())
    }

    /// The values of the path's ancestors, from the root down.
    pub fn above<'t>(&'t self, path: &'t str) -> impl Iterator<Item = &'t T> {
        self.walk(path).take(path.matches('/').count()).filter_map(|node| node.value.as_ref())
    }

    pub fn get<'t>(&'t self, path: &'t str) -> Option<&'t T> {
        self.node(path)?.value.as_ref()
    }

    pub fn has_any_beneath(&self, path: &str) -> bool {
        self.node(path).is_some_and(|node| node.has_branches)
    }
}
