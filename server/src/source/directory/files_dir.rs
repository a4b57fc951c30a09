//! Reads the files directory for Butane's `local` and `trees`. No link may lead out of it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use mcs_config::{LocalFiles, MAX_TREE_NODES, NodeKind, TreeNode};
use walkdir::{DirEntry, WalkDir};

use crate::platform::files::read_input;

#[derive(clap::Args)]
pub struct FilesDirFlag {
    /// Where Butane's local: paths and trees start [default: the top of the directory]
    #[arg(long, env = "MCS_FILES_DIR", value_name = "DIR")]
    files_dir: Option<PathBuf>,
}

impl FilesDirFlag {
    pub fn dir(&self) -> Option<&Path> {
        self.files_dir.as_deref()
    }
}

pub struct FilesDir<'a> {
    pub path: &'a Path,
    /// Butane takes a link at the top of a tree for the tree's only entry. A mounted ConfigMap's folders are all such
    /// links.
    pub follows_top_link: bool,
}

impl FilesDir<'_> {
    /// Returns where a path in the directory leads, with every link followed.
    pub fn real_path(&self, path: &str) -> Result<PathBuf, String> {
        let top = self.path.canonicalize().map_err(|error| format!("{}: {error}", self.path.display()))?;
        match top.join(path).canonicalize() {
            Ok(real) if real.starts_with(&top) => Ok(real),
            Ok(_) => Err("a link leads from it out of the files directory".to_owned()),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                Err(format!("the files directory {} does not have it", self.path.display()))
            }
            Err(error) => Err(error.to_string()),
        }
    }
}

impl LocalFiles for FilesDir<'_> {
    fn read(&mut self, path: &str) -> Result<Vec<u8>, String> {
        let real = self.real_path(path)?;
        // Opening a pipe would wait for a writer.
        if !real.is_file() {
            return Err("it is not a regular file".to_owned());
        }
        read_input(&real)
    }

    fn tree(&mut self, path: &str) -> Result<Vec<TreeNode>, String> {
        let real = self.real_path(path)?;
        if !real.is_dir() {
            return Err("it is not a directory".to_owned());
        }
        let top = if self.follows_top_link || path.is_empty() { real } else { self.path.join(path) };
        let entries = WalkDir::new(&top).follow_root_links(false).sort_by_file_name().into_iter();
        let mut nodes = Vec::new();
        for entry in entries.take(MAX_TREE_NODES + 1) {
            let entry = entry.map_err(|error| error.to_string())?;
            nodes.push(node(&top, &entry)?);
        }
        Ok(nodes)
    }
}

fn node(top: &Path, entry: &DirEntry) -> Result<TreeNode, String> {
    let failed = |cause: &dyn std::fmt::Display| format!("{}: {cause}", entry.path().display());
    let text = |path: &Path| path.to_str().map(str::to_owned).ok_or_else(|| failed(&"its name or target is not UTF-8"));
    let metadata = entry.metadata().map_err(|error| failed(&error))?;
    let kind = if metadata.is_dir() {
        NodeKind::Directory
    } else if metadata.is_file() {
        NodeKind::File { is_executable: metadata.permissions().mode() & 0o111 != 0 }
    } else if metadata.is_symlink() {
        let target = fs::read_link(entry.path()).map_err(|error| failed(&error))?;
        NodeKind::Link { target: text(&target)? }
    } else {
        return Err(failed(&"it is not a file, a directory or a link"));
    };
    Ok(TreeNode { path: text(entry.path().strip_prefix(top).unwrap_or(entry.path()))?, kind })
}
