//! Lists the ways a store fails, told apart by what the caller may do next.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another process has the store open")]
    InUse,
    #[error("the store has format {0}, and this version reads up to format {max}; run a newer version", max = crate::FORMAT)]
    NewerFormat(u64),
    #[error("the store is damaged: {0}")]
    Damaged(String),
    #[error("it is not known whether the change was stored: {0}")]
    InDoubt(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    /// Whether the disk or the directory takes no writes at all, as opposed to being full.
    pub fn is_read_only(&self) -> bool {
        use io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem};
        matches!(self, Self::Io(error) if matches!(error.kind(), ReadOnlyFilesystem | PermissionDenied))
    }

    pub(crate) fn from_sled(error: sled::Error) -> Self {
        match error {
            sled::Error::Io(error)
                if !matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidData) =>
            {
                // sled may wrap the cause in its debug text.
                let is_disk_full = error.raw_os_error().is_none() && error.to_string().contains("StorageFull");
                Self::Io(if is_disk_full { rustix::io::Errno::NOSPC.into() } else { error })
            }
            sled::Error::Corruption { .. } => Self::Damaged("its log is corrupt".into()),
            other => Self::Damaged(other.to_string()),
        }
    }

    /// serde's own message may quote what it read, which can be a secret.
    pub(crate) fn from_json(error: serde_json::Error) -> Self {
        Self::Damaged(format!("an entry is malformed at byte {}", error.column()))
    }
}
