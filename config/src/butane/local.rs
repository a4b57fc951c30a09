//! Gives `local` and `trees` their view of the files directory. The caller does the reading.

use crate::finding::shortened;
use crate::limits::{MAX_FILE_BYTES, MIB};

/// Paths are relative, and hold no `..`. The implementation must keep links from leading outside. An error is a
/// clause such as "it does not exist".
pub trait LocalFiles {
    fn read(&mut self, path: &str) -> Result<Vec<u8>, String>;

    /// Lists a directory and all that is beneath it, each directory before its entries. Links are not followed.
    fn tree(&mut self, path: &str) -> Result<Vec<TreeNode>, String>;
}

pub struct TreeNode {
    /// The path from the top of the tree. It is empty for the top itself.
    pub path: String,
    pub kind: NodeKind,
}

pub enum NodeKind {
    Directory,
    File { is_executable: bool },
    Link { target: String },
}

/// Stands in for the files directory of a config that has none.
pub struct NoFiles;

const NO_FILES_DIRECTORY: &str = "there is no files directory; give --files-dir";

impl LocalFiles for NoFiles {
    fn read(&mut self, _: &str) -> Result<Vec<u8>, String> {
        Err(NO_FILES_DIRECTORY.to_owned())
    }

    fn tree(&mut self, _: &str) -> Result<Vec<TreeNode>, String> {
        Err(NO_FILES_DIRECTORY.to_owned())
    }
}

/// Reads the local files of one config, and holds their total size to the limit.
pub struct LocalReader<'a> {
    files: &'a mut dyn LocalFiles,
    /// The total so far. An entry of a tree counts for more than its bytes, as a small file takes far more memory.
    bytes: u64,
}

const BYTES_A_NODE: u64 = 512;
/// No tree with more nodes can be within the limit.
pub const MAX_TREE_NODES: usize = (MAX_FILE_BYTES / BYTES_A_NODE) as usize;

impl<'a> LocalReader<'a> {
    pub fn new(files: &'a mut dyn LocalFiles) -> Self {
        Self { files, bytes: 0 }
    }

    pub fn is_exhausted(&self) -> bool {
        self.bytes > MAX_FILE_BYTES
    }

    pub fn read(&mut self, path: &str) -> Result<Vec<u8>, String> {
        self.fetch(path, |files, path| files.read(path), |bytes| bytes.len() as u64)
    }

    pub fn read_text(&mut self, path: &str) -> Result<String, String> {
        let bytes = self.read(path)?;
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            return Err(format!("{} is not UTF-8 text; save it as UTF-8", shortened(path)));
        }
        Ok(text.into_owned())
    }

    pub fn tree(&mut self, path: &str) -> Result<Vec<TreeNode>, String> {
        self.fetch(path, |files, path| files.tree(path), |nodes| nodes.len() as u64 * BYTES_A_NODE)
    }

    fn fetch<T>(
        &mut self,
        path: &str,
        fetch: impl FnOnce(&mut dyn LocalFiles, &str) -> Result<T, String>,
        size: impl FnOnce(&T) -> u64,
    ) -> Result<T, String> {
        let cannot_read = |cause: &str| format!("cannot read {}: {cause}", shortened(path));
        let over_limit =
            || cannot_read(&format!("the config's local files pass the limit of {} MiB", MAX_FILE_BYTES / MIB));
        let Some(relative) = inside(path) else { return Err(cannot_read("it lies outside the files directory")) };
        if self.is_exhausted() {
            return Err(over_limit());
        }
        let found = fetch(self.files, &relative).map_err(|cause| cannot_read(&cause))?;
        self.bytes += size(&found);
        if self.is_exhausted() {
            return Err(over_limit());
        }
        Ok(found)
    }
}

/// Returns a path in its simplest form, unless it leads out of the files directory. As in Butane, a leading slash
/// means the top of that directory.
pub fn inside(path: &str) -> Option<String> {
    let mut kept = Vec::new();
    for component in path.split('/').filter(|component| !matches!(*component, "" | ".")) {
        if component == ".." {
            kept.pop()?;
        } else {
            kept.push(component);
        }
    }
    Some(kept.join("/"))
}
