//! Checks the form of paths on the host, and finds which lie beneath which.

use std::collections::HashMap;

use serde_json::Value;

use crate::limits::LONGEST_PATH_BYTES;
use crate::schema::At;

pub fn check(path: &str) -> Result<(), &'static str> {
    match path {
        "" => Err("it is missing"),
        _ if !path.starts_with('/') => Err("it must be absolute, starting with /"),
        "/" => Ok(()),
        _ if path.split('/').skip(1).any(|component| matches!(component, "" | "." | "..")) => {
            Err("it must be in its simplest form, with no //, . or .. and no / at the end")
        }
        _ => Ok(()),
    }
}

/// Returns the simplest absolute path that means the same.
pub fn clean(path: &str) -> String {
    let mut kept = Vec::new();
    for component in path.split('/') {
        match component {
            "" | "." => {}
            ".." => {
                kept.pop();
            }
            name => kept.push(name),
        }
    }
    format!("/{}", kept.join("/"))
}

/// Yields every file, directory and link, with the name of its list.
pub fn nodes(config: &Value) -> impl Iterator<Item = (&'static str, At<'_>)> + Clone {
    let storage = At::root(config).get("storage");
    ["files", "directories", "links"]
        .into_iter()
        .flat_map(move |list| storage.get(list).items().map(move |at| (list, at)))
}

/// A map from paths to values, in which finding what lies above a path costs only that path's length.
pub struct PathTree<'a, T> {
    /// Leads from a node and a path component to the child node. A node is an index into `values`, and 0 is the root.
    branches: HashMap<(usize, &'a str), usize>,
    values: Vec<Option<T>>,
}

impl<'a, T> FromIterator<(&'a str, T)> for PathTree<'a, T> {
    fn from_iter<I: IntoIterator<Item = (&'a str, T)>>(paths: I) -> Self {
        let mut branches = HashMap::new();
        let mut values = vec![None];
        for (path, value) in paths.into_iter().filter(|(path, _)| path.len() <= LONGEST_PATH_BYTES) {
            let mut node = 0;
            for component in path.split('/') {
                node = *branches.entry((node, component)).or_insert_with(|| {
                    values.push(None);
                    values.len() - 1
                });
            }
            values[node] = Some(value);
        }
        Self { branches, values }
    }
}

impl<T> PathTree<'_, T> {
    fn along<'t>(&'t self, path: &'t str) -> impl Iterator<Item = &'t Option<T>> {
        path.split('/').scan(0, |node, component| {
            *node = *self.branches.get(&(*node, component))?;
            self.values.get(*node)
        })
    }

    /// Yields the values of the path's ancestors, from the root down.
    pub fn above<'t>(&'t self, path: &'t str) -> impl Iterator<Item = &'t T> {
        self.along(path).take(path.matches('/').count()).flatten()
    }

    pub fn get<'t>(&'t self, path: &'t str) -> Option<&'t T> {
        self.along(path).nth(path.matches('/').count())?.as_ref()
    }
}
