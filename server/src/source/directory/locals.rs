//! Notes what a Butane file names as it is read, so that a later scan can tell whether to read it again.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use mcs_config::{LocalFiles, MAX_TREE_NODES, NodeKind, TreeNode};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::files_dir::FilesDir;
use super::walk::is_hidden;
use super::watch::Seen;
use crate::source::stamp::Stamp;

/// A hash of the stamps of a file, or of all that a folder holds. There is none while any is too young to rely on.
type Fingerprint = Option<u64>;

/// One scan's fingerprints. Many configs may name the same files.
#[derive(Default)]
pub struct Fingerprints {
    known: HashMap<PathBuf, Fingerprint>,
    pub last_change: Option<SystemTime>,
    /// The hidden files in trees, which a copy may still be writing.
    pub hidden_files: BTreeMap<PathBuf, Stamp>,
    pub seen: Seen,
}

impl Fingerprints {
    fn of(&mut self, path: &Path) -> Fingerprint {
        if let Some(known) = self.known.get(path) {
            return *known;
        }
        let (mut hasher, mut is_reliable) = (DefaultHasher::new(), true);
        // The walk says of a link at its top what the link is, and not what it leads to.
        let beneath = WalkDir::new(path).min_depth(1).into_iter().take(MAX_TREE_NODES).flatten();
        let beneath = beneath.map(|entry| (entry.metadata().ok(), entry.into_path()));
        let own = fs::metadata(path).ok();
        self.seen.note_named(path, own.as_ref());
        for (metadata, path) in [(own, path.to_owned())].into_iter().chain(beneath) {
            self.seen.note(&path, metadata.as_ref(), false);
            let stamp = metadata.as_ref().map(Stamp::of);
            (&path, stamp).hash(&mut hasher);
            is_reliable &= stamp.is_none_or(|stamp| stamp.is_reliable());
            self.last_change = self.last_change.max(stamp.map(|stamp| stamp.changed));
            self.hidden_files.extend(stamp.filter(|_| is_hidden(&path)).map(|stamp| (path, stamp)));
        }
        *self.known.entry(path.to_owned()).or_insert(is_reliable.then(|| hasher.finish()))
    }
}

/// What one config named.
#[derive(Default)]
pub struct Named {
    /// Each place where it looked.
    looked_at: Vec<(PathBuf, Fingerprint)>,
    /// What it found, as it was named and with its links followed.
    pub found: Vec<PathBuf>,
    /// Each file that it read, and whether that was empty.
    pub files: Vec<(String, bool)>,
}

impl Named {
    pub fn is_unchanged(&self, now: &mut Fingerprints) -> bool {
        self.looked_at.iter().all(|(path, then)| then.is_some() && now.of(path) == *then)
    }
}

pub struct Locals<'a> {
    /// The Butane file.
    own_path: &'a Path,
    /// Each path is taken from the first that has it.
    dirs: Vec<&'a Path>,
    fingerprints: &'a mut Fingerprints,
    /// Of the config and all that it read.
    pub hasher: Sha256,
    pub named: Named,
}

impl<'a> Locals<'a> {
    pub fn new(own_path: &'a Path, dirs: Vec<&'a Path>, fingerprints: &'a mut Fingerprints) -> Self {
        Self { own_path, dirs, fingerprints, hasher: Sha256::new(), named: Named::default() }
    }

    fn find(&mut self, path: &str) -> Result<FilesDir<'a>, String> {
        let has_it = self.dirs.iter().position(|dir| dir.join(path).symlink_metadata().is_ok());
        let dir = FilesDir {
            path: self.dirs.get(has_it.unwrap_or(0)).ok_or("there is no files directory")?,
            follows_top_link: true,
        };
        let found = dir.path.join(path);
        // A tree's files are covered by the tree.
        if self.named.looked_at.last().is_some_and(|(tree, _)| found.starts_with(tree) && !self.named.found.is_empty())
        {
            return Ok(dir);
        }
        for tried in self.dirs.iter().take(has_it.map_or(usize::MAX, |last| last + 1)).map(|dir| dir.join(path)) {
            let is_inside = tried
                .canonicalize()
                .ok()
                .zip(dir.path.canonicalize().ok())
                .is_none_or(|(real, top)| real.starts_with(top));
            let fingerprint = is_inside.then(|| self.fingerprints.of(&tried)).flatten();
            self.named.looked_at.push((tried, fingerprint));
        }
        let real = found.canonicalize().ok();
        if real.as_ref().zip(self.own_path.canonicalize().ok()).is_some_and(|(real, own)| own.starts_with(real)) {
            return Err("it holds this config; keep contents in a folder of their own".to_owned());
        }
        self.named.found.extend(real.into_iter().chain([found]));
        Ok(dir)
    }

    /// Errors too change what the config comes to.
    fn note<T>(&mut self, outcome: Result<T, String>) -> Result<T, String> {
        outcome.inspect_err(|cause| self.hasher.update(cause))
    }
}

impl LocalFiles for Locals<'_> {
    fn read(&mut self, path: &str) -> Result<Vec<u8>, String> {
        let read = self.find(path).and_then(|mut dir| Ok((dir.read(path)?, dir.path.join(path))));
        let (bytes, path) = self.note(read)?;
        self.hasher.update(Sha256::digest(&bytes));
        self.named.files.push((path.to_string_lossy().into_owned(), bytes.is_empty()));
        Ok(bytes)
    }

    fn tree(&mut self, path: &str) -> Result<Vec<TreeNode>, String> {
        let nodes = self.find(path).and_then(|mut dir| dir.tree(path));
        for TreeNode { path, kind } in nodes.iter().flatten() {
            let kind = match kind {
                NodeKind::Directory => "directory",
                NodeKind::File { is_executable: true } => "program",
                NodeKind::File { .. } => "file",
                NodeKind::Link { target } => &format!("link {target}"),
            };
            self.hasher.update(format!("{path}\0{kind}\0"));
        }
        self.note(nodes)
    }
}
