//! Lists the files of a directory that may be ours.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use mcs_config::{EXTENSIONS, Folder, HOST_TABLE};
use walkdir::{DirEntry, WalkDir};

use super::watch::Seen;
use crate::source::stamp::Stamp;

const HEAD_BYTES: u64 = 4096;

pub enum Found {
    Folder(Stamp),
    File(PathBuf, io::Result<Metadata>),
    Temporary(PathBuf, Stamp),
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

    pub fn next(&mut self, seen: &mut Seen, is_excluded: impl Fn(&Path) -> bool) -> Option<Found> {
        loop {
            let entry = match self.entries.next()? {
                Ok(entry) => entry,
                // A link to nowhere may have led to a folder of manifests, as on a disk that is not mounted. An editor's
                // lock is a hidden link to nowhere.
                Err(error) => {
                    let path = error.path().unwrap_or(&self.root);
                    if error.depth() > 0 && (is_hidden(path) || is_excluded(path)) {
                        continue;
                    }
                    seen.note(path, std::fs::metadata(path).ok().as_ref(), true);
                    let cause =
                        error.io_error().map_or("it links back to its own folder".to_owned(), io::Error::to_string);
                    return Some(Found::Unreadable(path.to_owned(), format!("cannot read it: {cause}")));
                }
            };
            let (path, is_root, is_folder) = (entry.path(), entry.depth() == 0, entry.file_type().is_dir());
            let mut metadata = || {
                let metadata = entry.metadata();
                seen.note(path, metadata.as_ref().ok(), is_root || entry.path_is_symlink());
                metadata
            };
            let found = if !is_root && (is_excluded(path) || (is_folder && is_hidden(path))) {
                is_folder.then(|| self.entries.skip_current_dir());
                None
            } else if is_folder {
                metadata().ok().map(|it| Found::Folder(Stamp::of(&it)))
            } else if is_root || (!is_hidden(path) && (has_our_extension(path) || self.is_misnamed(&entry))) {
                let metadata = metadata().map_err(io::Error::from);
                Some(Found::File(entry.into_path(), metadata))
            } else if is_hidden(path) || has_our_extension(&path.with_extension("")) {
                // Such as `worker.yaml.part`.
                metadata().ok().map(|it| Found::Temporary(path.to_owned(), Stamp::of(&it)))
            } else {
                None
            };
            if found.is_some() {
                return found;
            }
        }
    }

    /// Butane in a folder under another extension, such as `ssh.bu.txt`. It is read only to be reported.
    fn is_misnamed(&self, entry: &DirEntry) -> bool {
        let (path, mut head) = (entry.path(), Vec::new());
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        // A longer one is a copy's or a backup's, as in `.part` and `.orig`.
        extension.len() <= 3
            && !["bak", "md", "new", "off", "old", "tmp"].contains(&&*extension)
            && !extension.ends_with('~')
            && entry.file_type().is_file()
            && path.strip_prefix(&self.root).ok().and_then(Path::to_str).and_then(Folder::of).is_some()
            && File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head)).is_ok()
            && head.split(|byte| *byte == b'\n').any(|line| line.starts_with(b"variant:"))
    }
}

pub fn has_our_extension(path: &Path) -> bool {
    path.extension().is_some_and(|own| EXTENSIONS.iter().any(|known| own.eq_ignore_ascii_case(known)))
        || is_host_table(path)
}

pub fn is_host_table(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(HOST_TABLE))
}

pub fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".") || name == "lost+found")
}
