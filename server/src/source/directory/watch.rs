//! Tells whether a scan could find anything new, for much less than a scan costs.
//!
//! The kernel reports changes within the folders. What it would miss is polled: the top itself, which may be swapped, and
//! whatever is reached by a link.

use std::collections::{HashMap, HashSet};
use std::fs::{self, Metadata};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::source::stamp::Stamp;

/// ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS and F2FS. Others may be changed from another machine, of which no report comes.
const LOCAL_FILESYSTEMS: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0x2fc1_2fc1, 0xf2f5_2010];

/// All that one scan's result depends on.
#[derive(Default)]
pub struct Seen {
    folders: HashMap<PathBuf, Stamp>,
    polled: Vec<(PathBuf, Option<Stamp>)>,
    /// These are polled unless their folder is watched.
    named: Vec<(PathBuf, Option<Stamp>)>,
}

impl Seen {
    /// `metadata` is of what it leads to.
    pub fn note(&mut self, path: &Path, metadata: Option<&Metadata>, is_link: bool) {
        let stamp = metadata.map(Stamp::of);
        self.folders.extend(stamp.filter(|_| metadata.is_some_and(Metadata::is_dir)).map(|it| (path.to_owned(), it)));
        if is_link || metadata.is_some_and(|it| !it.is_dir() && it.nlink() > 1) {
            self.polled.push((path.to_owned(), stamp));
        }
    }

    /// For a path that a config or a flag names, and that may lie anywhere.
    pub fn note_named(&mut self, path: &Path, metadata: Option<&Metadata>) {
        self.note(path, metadata, path.is_symlink());
        self.named.push((path.to_owned(), metadata.map(Stamp::of)));
    }
}

pub struct Watcher {
    inotify: OwnedFd,
    /// A folder's inode may be reused, but not with its stamp.
    watches: HashMap<Stamp, i32>,
    polled: Vec<(PathBuf, Option<Stamp>)>,
    /// Whether a folder was read before it was watched.
    may_have_missed: bool,
}

impl Watcher {
    /// Watches what that scan saw, and no more. `None` if the kernel cannot, as when it has run out of watches.
    pub fn covering(seen: Seen, earlier: Option<Self>) -> Option<Self> {
        let new = || Some((inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?, HashMap::new()));
        let (inotify, old) = earlier.map(|earlier| (earlier.inotify, earlier.watches)).or_else(new)?;
        let changes = WatchFlags::ALL_EVENTS - WatchFlags::ACCESS - WatchFlags::OPEN - WatchFlags::CLOSE_NOWRITE;
        let mut watches = HashMap::with_capacity(seen.folders.len());
        for (path, stamp) in &seen.folders {
            let is_local = || rustix::fs::statfs(path).is_ok_and(|it| LOCAL_FILESYSTEMS.contains(&(it.f_type as u32)));
            let add = || is_local().then(|| inotify::add_watch(&inotify, path, changes).ok())?;
            watches.insert(*stamp, old.get(stamp).copied().or_else(add)?);
        }
        let [before, now] = [&old, &watches].map(|watches| HashSet::<i32>::from_iter(watches.values().copied()));
        before.difference(&now).for_each(|watch| _ = inotify::remove_watch(&inotify, *watch));
        let Seen { folders, mut polled, named } = seen;
        polled.extend(named.into_iter().filter(|(path, _)| path.parent().is_none_or(|it| !folders.contains_key(it))));
        Some(Self { inotify, watches, polled, may_have_missed: !now.is_subset(&before) })
    }

    /// Since the last call, or else the last scan.
    pub fn has_news(&mut self) -> bool {
        let mut has_news = std::mem::take(&mut self.may_have_missed);
        // A busy writer could keep it from ever being empty.
        for _ in 0..256 {
            let Ok(1..) = rustix::io::read(&self.inotify, &mut [0; 4096]) else { break };
            has_news = true;
        }
        let has_changed = |(path, then): &(PathBuf, Option<Stamp>)| {
            let now = fs::metadata(path).ok().map(|metadata| Stamp::of(&metadata));
            let is_in_doubt = |stamp: Stamp| !stamp.is_reliable() && !self.watches.contains_key(&stamp);
            now != *then || now.is_some_and(is_in_doubt)
        };
        has_news || self.polled.iter().any(has_changed)
    }

    /// It can be read once the kernel has a report.
    pub fn descriptor(&self) -> &OwnedFd {
        &self.inotify
    }
}
