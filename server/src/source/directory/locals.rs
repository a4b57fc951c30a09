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
use super::watch::SeenPaths;
use crate::source::stamp::ChangeStamp;

/// A hash of the stamps of a file, or of all that a folder holds. There is none while any is too young to rely on.
type Fingerprint = Option<u64>;

/// One scan's fingerprints. Many configs may name the same files.
#[derive(Default)]
pub struct Fingerprints {
    known: HashMap<PathBuf, Fingerprint>,
    pub last_change: Option<SystemTime>,
    /// The hidden files in trees, which a copy may still be writing.
    pub hidden_files: BTreeMap<PathBuf, ChangeStamp>,
    pub seen: SeenPaths,
}

impl Fingerprints {
    fn of(&mut self, path: &Path) -> Fingerprint {
        if let Some(known) = self.known.get(path) {
            return *known;
        }
        let mut hasher = DefaultHasher::new();
        let mut is_reliable = true;
        // The walk says of a link at its top what the link is, and not what it leads to.
        let beneath = WalkDir::new(path).min_depth(1).into_iter().take(MAX_TREE_NODES).flatten();
        let beneath = beneath.map(|entry| (entry.metadata().ok(), entry.into_path()));
        let top_metadata = fs::metadata(path).ok();
        self.seen.note_named(path, top_metadata.as_ref());
        for (metadata, path) in [(top_metadata, path.to_owned())].into_iter().chain(beneath) {
            self.seen.note(&path, metadata.as_ref(), false);
            let stamp = metadata.as_ref().map(ChangeStamp::of);
            (&path, stamp).hash(&mut hasher);
            let Some(stamp) = stamp else { continue };
            is_reliable &= stamp.is_reliable();
            self.last_change = self.last_change.max(Some(stamp.changed));
            if is_hidden(&path) {
                self.hidden_files.insert(path, stamp);
            }
        }
        let fingerprint = if is_reliable { Some(hasher.finish()) } else { None };
        self.known.insert(path.to_owned(), fingerprint);
        fingerprint
    }
}

/// The files and trees that one config named.
#[derive(Default)]
pub struct NamedFiles {
    /// Each place where the config looked.
    looked_at: Vec<(PathBuf, Fingerprint)>,
    /// What the config found, both as it was named and with its links followed.
    pub found: Vec<PathBuf>,
    /// Each file that the config read, and whether that was empty.
    pub files: Vec<(String, bool)>,
}

impl NamedFiles {
    pub fn is_unchanged(&self, now: &mut Fingerprints) -> bool {
        self.looked_at.iter().all(|(path, then)| then.is_some() && now.of(path) == *then)
    }

    /// Whether the path lies in the tree that was looked at last, whose fingerprint covers it.
    fn covers(&self, path: &Path) -> bool {
        !self.found.is_empty() && self.looked_at.last().is_some_and(|(tree, _)| path.starts_with(tree))
    }
}

/// Gives one Butane file its local files, and notes which those are.
pub struct NotingFiles<'a> {
    butane_file: &'a Path,
    /// Each path is taken from the first of these that has it.
    dirs: Vec<&'a Path>,
    fingerprints: &'a mut Fingerprints,
    /// This hashes the config and all that it read.
    pub hasher: Sha256,
    pub named: NamedFiles,
}

impl<'a> NotingFiles<'a> {
    pub fn new(butane_file: &'a Path, dirs: Vec<&'a Path>, fingerprints: &'a mut Fingerprints) -> Self {
        Self { butane_file, dirs, fingerprints, hasher: Sha256::new(), named: NamedFiles::default() }
    }

    /// Returns the first directory that has the path, or else the first of all, and notes where it looked.
    fn find(&mut self, path: &str) -> Result<FilesDir<'a>, String> {
        let position = self.dirs.iter().position(|dir| dir.join(path).symlink_metadata().is_ok());
        let dir = FilesDir {
            path: self.dirs.get(position.unwrap_or(0)).ok_or("there is no files directory")?,
            follows_top_link: true,
        };
        let found = dir.path.join(path);
        if self.named.covers(&found) {
            return Ok(dir);
        }
        let tried_count = position.map_or(self.dirs.len(), |last| last + 1);
        for tried in self.dirs.iter().take(tried_count).map(|dir| dir.join(path)) {
            let fingerprint = if leads_out_of(&tried, dir.path) { None } else { self.fingerprints.of(&tried) };
            self.named.looked_at.push((tried, fingerprint));
        }
        if let Ok(real) = found.canonicalize() {
            if self.butane_file.canonicalize().is_ok_and(|butane_file| butane_file.starts_with(&real)) {
                return Err("it holds this config; keep contents in a folder of their own".to_owned());
            }
            self.named.found.push(real);
        }
        self.named.found.push(found);
        Ok(dir)
    }

    /// Hashes an error, as errors too change what the config comes to.
    fn note<T>(&mut self, outcome: Result<T, String>) -> Result<T, String> {
        if let Err(cause) = &outcome {
            self.hasher.update(cause);
        }
        outcome
    }
}

fn leads_out_of(path: &Path, dir: &Path) -> bool {
    match (path.canonicalize(), dir.canonicalize()) {
        (Ok(real), Ok(top)) => !real.starts_with(top),
        _ => false,
    }
}

impl LocalFiles for NotingFiles<'_> {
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
