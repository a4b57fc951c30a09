//! Tells whether a scan could find anything new, for much less than a scan costs.
//!
//! The kernel reports changes within the folders. What it would miss is polled: the top itself, which may be swapped,
//! and whatever is reached by a link.

use std::collections::{HashMap, HashSet};
use std::fs::{self, Metadata};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::source::stamp::ChangeStamp;

/// These are ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS and F2FS. Others may be changed from another machine, of which no
/// report comes.
const LOCAL_FILESYSTEMS: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0x2fc1_2fc1, 0xf2f5_2010];

/// All that one scan's result depends on.
#[derive(Default)]
pub struct SeenPaths {
    folders: HashMap<PathBuf, ChangeStamp>,
    polled: Vec<(PathBuf, Option<ChangeStamp>)>,
    /// These are polled unless their folder is watched.
    named: Vec<(PathBuf, Option<ChangeStamp>)>,
}

impl SeenPaths {
    /// Notes a path that the scan came across. For a link, `metadata` is of what it leads to.
    pub fn note(&mut self, path: &Path, metadata: Option<&Metadata>, is_link: bool) {
        let stamp = metadata.map(ChangeStamp::of);
        if let Some(metadata) = metadata
            && metadata.is_dir()
        {
            self.folders.insert(path.to_owned(), ChangeStamp::of(metadata));
        }
        let has_hard_links = metadata.is_some_and(|metadata| !metadata.is_dir() && metadata.nlink() > 1);
        if is_link || has_hard_links {
            self.polled.push((path.to_owned(), stamp));
        }
    }

    /// Notes a path that a config or a flag names, and that may lie anywhere.
    pub fn note_named(&mut self, path: &Path, metadata: Option<&Metadata>) {
        self.note(path, metadata, path.is_symlink());
        self.named.push((path.to_owned(), metadata.map(ChangeStamp::of)));
    }
}

pub struct Watcher {
    inotify: OwnedFd,
    /// Each folder's watch, by its stamp. A folder's inode may be reused, but not with its stamp.
    watches: HashMap<ChangeStamp, i32>,
    polled: Vec<(PathBuf, Option<ChangeStamp>)>,
    /// Whether a folder was read before it was watched.
    may_have_missed: bool,
}

impl Watcher {
    /// Watches what that scan saw, and no more. Returns `None` if the kernel cannot, as when it has run out of watches.
    pub fn covering(seen: SeenPaths, earlier: Option<Self>) -> Option<Self> {
        let (inotify, old_watches) = match earlier {
            Some(earlier) => (earlier.inotify, earlier.watches),
            None => (inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?, HashMap::new()),
        };
        let mut watches = HashMap::with_capacity(seen.folders.len());
        for (path, stamp) in &seen.folders {
            let watch = match old_watches.get(stamp) {
                Some(watch) => *watch,
                None => add_watch(&inotify, path)?,
            };
            watches.insert(*stamp, watch);
        }

        let before: HashSet<i32> = old_watches.values().copied().collect();
        let now: HashSet<i32> = watches.values().copied().collect();
        for watch in before.difference(&now) {
            // The kernel has already removed the watch of a folder that was deleted.
            let _ = inotify::remove_watch(&inotify, *watch);
        }

        let SeenPaths { folders, mut polled, named } = seen;
        let is_in_watched_folder = |path: &Path| path.parent().is_some_and(|folder| folders.contains_key(folder));
        polled.extend(named.into_iter().filter(|(path, _)| !is_in_watched_folder(path)));
        Some(Self { inotify, watches, polled, may_have_missed: !now.is_subset(&before) })
    }

    /// Whether anything may have changed since the last call, or else the last scan.
    pub fn has_news(&mut self) -> bool {
        let mut has_news = std::mem::take(&mut self.may_have_missed);
        // The reads are limited, as a busy writer could keep the queue of reports from ever being empty.
        for _ in 0..256 {
            let Ok(1..) = rustix::io::read(&self.inotify, &mut [0; 4096]) else { break };
            has_news = true;
        }
        let has_changed = |(path, then): &(PathBuf, Option<ChangeStamp>)| {
            let now = fs::metadata(path).ok().map(|metadata| ChangeStamp::of(&metadata));
            let is_in_doubt = |stamp: ChangeStamp| !stamp.is_reliable() && !self.watches.contains_key(&stamp);
            now != *then || now.is_some_and(is_in_doubt)
        };
        has_news || self.polled.iter().any(has_changed)
    }

    /// Returns a descriptor that can be read once the kernel has a report.
    pub fn descriptor(&self) -> &OwnedFd {
        &self.inotify
    }
}

/// Returns `None` if the folder is not on a local filesystem, or the kernel refuses.
fn add_watch(inotify: &OwnedFd, folder: &Path) -> Option<i32> {
    let filesystem = rustix::fs::statfs(folder).ok()?;
    if !LOCAL_FILESYSTEMS.contains(&(filesystem.f_type as u32)) {
        return None;
    }
    let changes = WatchFlags::ALL_EVENTS - WatchFlags::ACCESS - WatchFlags::OPEN - WatchFlags::CLOSE_NOWRITE;
    inotify::add_watch(inotify, folder, changes).ok()
}
