//! Lists the files of a directory that may be ours.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use mcs_config::{EXTENSIONS, Folder, HOST_TABLE};
use walkdir::{DirEntry, WalkDir};

use super::watch::SeenPaths;
use crate::source::stamp::ChangeStamp;

const HEAD_BYTES: u64 = 4096;

pub enum WalkEntry {
    Folder(ChangeStamp),
    File(PathBuf, io::Result<Metadata>),
    Temporary(PathBuf, ChangeStamp),
    Unreadable(PathBuf, String),
}

pub struct Walk {
    root: PathBuf,
    entries: walkdir::IntoIter,
}

impl Walk {
    /// Butane files tend to come before what they name, so a tree of contents is seldom entered.
    pub fn new(root: &Path) -> Self {
        let is_late =
            |entry: &DirEntry| entry.file_type().is_file() || !Folder::TOPS.iter().any(|top| entry.file_name() == *top);
        let order = move |entry: &DirEntry| (is_late(entry), !entry.file_type().is_file());
        let sorted = WalkDir::new(root)
            .sort_by(move |a, b| order(a).cmp(&order(b)).then_with(|| a.path().as_os_str().cmp(b.path().as_os_str())));
        Self { root: root.to_owned(), entries: sorted.follow_links(true).into_iter() }
    }

    pub fn next(&mut self, seen: &mut SeenPaths, is_excluded: impl Fn(&Path) -> bool) -> Option<WalkEntry> {
        loop {
            let entry = match self.entries.next()? {
                Ok(entry) => entry,
                // A link to nowhere may have led to a folder of manifests, as on a disk that is not mounted. An
                // editor's lock is a hidden link to nowhere.
                Err(error) => {
                    let path = error.path().unwrap_or(&self.root);
                    if error.depth() > 0 && (is_hidden(path) || is_excluded(path)) {
                        continue;
                    }
                    seen.note(path, std::fs::metadata(path).ok().as_ref(), true);
                    let cause = match error.io_error() {
                        Some(error) => error.to_string(),
                        None => "it links back to its own folder".to_owned(),
                    };
                    return Some(WalkEntry::Unreadable(path.to_owned(), format!("cannot read it: {cause}")));
                }
            };
            let path = entry.path();
            let is_root = entry.depth() == 0;
            let is_folder = entry.file_type().is_dir();
            if !is_root && (is_excluded(path) || (is_folder && is_hidden(path))) {
                if is_folder {
                    self.entries.skip_current_dir();
                }
                continue;
            }
            let mut noted_metadata = || {
                let metadata = entry.metadata();
                seen.note(path, metadata.as_ref().ok(), is_root || entry.path_is_symlink());
                metadata
            };
            if is_folder {
                let Ok(metadata) = noted_metadata() else { continue };
                return Some(WalkEntry::Folder(ChangeStamp::of(&metadata)));
            }
            if is_root || (!is_hidden(path) && (has_our_extension(path) || self.is_misnamed(&entry))) {
                let metadata = noted_metadata().map_err(io::Error::from);
                return Some(WalkEntry::File(entry.into_path(), metadata));
            }
            // A temporary file is hidden, or has a name such as `worker.yaml.part`.
            if is_hidden(path) || has_our_extension(&path.with_extension("")) {
                let Ok(metadata) = noted_metadata() else { continue };
                return Some(WalkEntry::Temporary(path.to_owned(), ChangeStamp::of(&metadata)));
            }
        }
    }

    /// Whether the file is Butane in a folder under another extension, such as `ssh.bu.txt`. It is read only to be
    /// reported.
    fn is_misnamed(&self, entry: &DirEntry) -> bool {
        let path = entry.path();
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        // A longer extension is a copy's or a backup's, as in `.part` and `.orig`.
        let is_set_aside = extension.len() > 3
            || ["bak", "md", "new", "off", "old", "tmp"].contains(&&*extension)
            || extension.ends_with('~');
        if is_set_aside || !entry.file_type().is_file() {
            return false;
        }
        let folder = path.strip_prefix(&self.root).ok().and_then(Path::to_str).and_then(Folder::of);
        folder.is_some() && starts_like_butane(path)
    }
}

fn starts_like_butane(path: &Path) -> bool {
    let mut head = Vec::new();
    let read = File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head));
    read.is_ok() && head.split(|byte| *byte == b'\n').any(|line| line.starts_with(b"variant:"))
}

pub fn has_our_extension(path: &Path) -> bool {
    path.extension().is_some_and(|extension| EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)))
        || is_host_table(path)
}

pub fn is_host_table(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(HOST_TABLE))
}

pub fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".") || name == "lost+found")
}
