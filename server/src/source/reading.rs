//! One read of a directory: which files are manifests, and their bytes.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use mcs_config::{Finding, MAX_FILE_BYTES, Snapshot};
use walkdir::{DirEntry, WalkDir};

const MANIFEST_ENDINGS: [&str; 3] = ["yaml", "yml", "json"];
/// Some filesystems keep whole seconds, so a stamp this young may not change with the next edit.
const COARSEST_STAMP: Duration = Duration::from_secs(2);

/// A file's bytes, or why it cannot be read.
pub type Contents = Result<Arc<[u8]>, String>;

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    file: (u64, u64),
    len: u64,
    changed: SystemTime,
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        let since_epoch =
            Duration::new(metadata.ctime().try_into().unwrap_or(0), metadata.ctime_nsec().try_into().unwrap_or(0));
        Self {
            file: (metadata.dev(), metadata.ino()),
            len: metadata.len(),
            changed: SystemTime::UNIX_EPOCH + since_epoch,
        }
    }
}

#[derive(Clone, Default)]
pub struct Reading {
    pub manifests: BTreeMap<PathBuf, Contents>,
    /// Files that flags name, such as the kubeconfig.
    pub attachments: BTreeMap<PathBuf, Contents>,
    /// Those that are old enough to vouch for their file's contents.
    stamps: BTreeMap<PathBuf, Stamp>,
    last_change: Option<SystemTime>,
}

impl Reading {
    /// Files that `previous` shows to be unchanged are not read again.
    pub fn take(roots: &[PathBuf], attachments: &[PathBuf], previous: &Self) -> Self {
        let mut reading = Self::default();
        for root in roots {
            reading.walk(root, &MANIFEST_ENDINGS, previous);
        }
        for path in attachments {
            let contents = reading.read(path, previous, &previous.attachments);
            reading.attachments.insert(path.clone(), contents);
        }
        reading
    }

    pub fn first_difference<'a>(&'a self, other: &'a Self) -> Option<&'a Path> {
        let pairs = [(&self.manifests, &other.manifests), (&self.attachments, &other.attachments)];
        let mut unequal = pairs.into_iter().filter(|(ours, theirs)| ours != theirs).flat_map(|(ours, theirs)| {
            ours.keys().chain(theirs.keys()).filter(|path| ours.get(*path) != theirs.get(*path))
        });
        unequal.next().map(PathBuf::as_path)
    }

    /// How long ago any file or folder in it last changed.
    pub fn age(&self) -> Duration {
        self.last_change.and_then(|time| time.elapsed().ok()).unwrap_or_default()
    }

    fn walk(&mut self, root: &Path, endings: &[&str], previous: &Self) {
        let is_manifest = |path: &Path| {
            path.extension().is_some_and(|ending| endings.iter().any(|known| ending.eq_ignore_ascii_case(known)))
        };
        for entry in WalkDir::new(root).follow_links(true).into_iter().filter_entry(|entry| !is_hidden(entry)) {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {
                    self.last_change =
                        self.last_change.max(entry.metadata().ok().map(|metadata| Stamp::of(&metadata).changed));
                }
                Ok(entry) if entry.depth() == 0 || is_manifest(entry.path()) => {
                    let contents = self.read(entry.path(), previous, &previous.manifests);
                    self.manifests.insert(entry.into_path(), contents);
                }
                Ok(_) => {}
                Err(error) => {
                    let path = error.path().unwrap_or(root);
                    // A link to nowhere may have led to a folder of manifests, as on a disk that is not mounted.
                    // Links are followed before names are filtered, and an editor's lock is a hidden one to nowhere.
                    if error.depth() == 0 || !has_hidden_name(path) {
                        let cause =
                            error.io_error().map_or("it links back to its own folder".to_owned(), io::Error::to_string);
                        self.manifests.insert(path.to_owned(), Err(format!("cannot read it: {cause}")));
                    }
                }
            }
        }
    }

    fn read(&mut self, path: &Path, previous: &Self, known: &BTreeMap<PathBuf, Contents>) -> Contents {
        let metadata = fs::metadata(path).map_err(unreadable)?;
        let stamp = Stamp::of(&metadata);
        self.last_change = self.last_change.max(Some(stamp.changed));
        let young = stamp.changed.elapsed().is_ok_and(|age| age < COARSEST_STAMP);
        if !young {
            self.stamps.insert(path.to_owned(), stamp);
        }
        match known.get(path) {
            Some(Ok(bytes)) if previous.stamps.get(path) == Some(&stamp) => Ok(bytes.clone()),
            // Opening a pipe would wait for a writer.
            _ if !metadata.is_file() => Err("it is not a regular file".to_owned()),
            _ => read_file(path),
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot::default();
        for (path, contents) in &self.manifests {
            match contents {
                Ok(bytes) => snapshot.add_file(&path.to_string_lossy(), bytes),
                Err(cause) => snapshot.add_finding(Finding::error(&path.to_string_lossy(), cause)),
            }
        }
        snapshot
    }
}

fn unreadable(error: io::Error) -> String {
    format!("cannot read it: {error}")
}

/// Also from a pipe, which has no length to check beforehand.
pub fn read_file(path: &Path) -> Contents {
    let (file, mut bytes) = (File::open(path).map_err(unreadable)?, Vec::new());
    let fits = |length: u64| length <= MAX_FILE_BYTES;
    if fits(file.metadata().map_err(unreadable)?.len())
        && fits(file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64)
    {
        return Ok(bytes.into());
    }
    Err(format!("it is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20))
}

fn is_hidden(entry: &DirEntry) -> bool {
    entry.depth() > 0 && has_hidden_name(entry.path())
}

fn has_hidden_name(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".") || name == "lost+found")
}

/// The manifests in a directory, or one file.
pub fn read_snapshot(path: &Path) -> Snapshot {
    Reading::take(&[path.to_owned()], &[], &Reading::default()).snapshot()
}

/// The named files, and the manifests and `.ign` files in the named directories.
pub fn read_manifests(paths: &[PathBuf]) -> BTreeMap<PathBuf, Contents> {
    let mut reading = Reading::default();
    for path in paths {
        match path.is_dir() {
            true => reading.walk(path, &[&MANIFEST_ENDINGS[..], &["ign"]].concat(), &Reading::default()),
            false => drop(reading.manifests.insert(path.clone(), read_file(path))),
        }
    }
    reading.manifests
}
