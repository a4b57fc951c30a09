//! The files directory, as `local` and `trees` see it. The caller does the reading.

use crate::finding::shortened;
use crate::limits::{MAX_FILE_BYTES, MIB};

/// Paths are relative, and hold no `..`. The implementation must keep links from leading outside. An error is a
/// clause such as "it does not exist".
pub trait LocalFiles {
    fn read(&mut self, path: &str) -> Result<Vec<u8>, String>;

    /// A directory and all that is beneath it, each directory before its entries. Links are not followed.
    fn tree(&mut self, path: &str) -> Result<Vec<TreeNode>, String>;
}

pub struct TreeNode {
    /// From the top of the tree, for which it is empty.
    pub path: String,
    pub kind: NodeKind,
}

pub enum NodeKind {
    Directory,
    File { is_executable: bool },
    Link { target: String },
}

/// For a config that has no files directory.
pub struct NoFiles;

impl LocalFiles for NoFiles {
    fn read(&mut self, _: &str) -> Result<Vec<u8>, String> {
        Err("there is no files directory; give --files-dir".to_owned())
    }

    fn tree(&mut self, path: &str) -> Result<Vec<TreeNode>, String> {
        self.read(path).map(|_| Vec::new())
    }
}

/// One config's reads, within its limit.
pub struct Locals<'a> {
    files: &'a mut dyn LocalFiles,
    /// An entry of a tree counts for more than its bytes, as a small file takes far more memory.
    bytes: u64,
}

const BYTES_A_NODE: u64 = 512;
/// No tree with more can be within the limit.
pub const MAX_TREE_NODES: usize = (MAX_FILE_BYTES / BYTES_A_NODE) as usize;

impl<'a> Locals<'a> {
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
        match encoding_rs::UTF_8.decode(&self.read(path)?) {
            (text, _, false) => Ok(text.into_owned()),
            _ => Err(format!("{} is not UTF-8 text; save it as UTF-8", shortened(path))),
        }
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
        let inside = inside(path).ok_or_else(|| "it lies outside the files directory".to_owned());
        let found = inside.and_then(|path| {
            let found = (!self.is_exhausted()).then(|| fetch(self.files, &path)).transpose()?;
            self.bytes += found.as_ref().map_or(0, size);
            let too_much = || format!("the config's local files pass the limit of {} MiB", MAX_FILE_BYTES / MIB);
            found.filter(|_| !self.is_exhausted()).ok_or_else(too_much)
        });
        found.map_err(|cause| format!("cannot read {}: {cause}", shortened(path)))
    }
}

/// In its simplest form. As in Butane, a leading slash means the top of the files directory.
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
