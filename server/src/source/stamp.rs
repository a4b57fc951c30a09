//! Tells from its metadata that a file has changed, without reading it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

/// Some filesystems keep whole seconds, so a stamp this young may not change with the next edit.
const COARSEST_STAMP: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ChangeStamp {
    /// The device and the inode's number.
    pub inode: (u64, u64),
    pub len: u64,
    pub changed: SystemTime,
    /// Whether only the file's owner has any right to it.
    pub is_private: bool,
}

impl ChangeStamp {
    pub fn of(metadata: &Metadata) -> Self {
        let since_epoch =
            Duration::new(metadata.ctime().try_into().unwrap_or(0), metadata.ctime_nsec().try_into().unwrap_or(0));
        Self {
            inode: (metadata.dev(), metadata.ino()),
            len: metadata.len(),
            changed: SystemTime::UNIX_EPOCH + since_epoch,
            is_private: metadata.mode() & 0o077 == 0,
        }
    }

    /// Whether the next edit is sure to change the stamp.
    pub fn is_reliable(&self) -> bool {
        !self.changed.elapsed().is_ok_and(|age| age < COARSEST_STAMP)
    }

    pub fn age(&self) -> Duration {
        // The time is in the future if the clock went back, and the file then counts as just changed.
        self.changed.elapsed().unwrap_or(Duration::ZERO)
    }
}
