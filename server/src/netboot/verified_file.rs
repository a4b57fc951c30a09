//! A file whose hash has been checked, and how to tell without reading it again that it may have changed since.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use aws_lc_rs::digest;

/// Some filesystems keep their times in steps this large.
const COARSEST_TIME_STEP: Duration = Duration::from_secs(2);
const BUFFER_BYTES: usize = 256 << 10;

pub struct VerifiedFile {
    pub file: File,
    pub len: u64,
    path: PathBuf,
    /// The state was taken before the first byte was hashed.
    state: FileState,
}

pub enum Verification {
    Good(VerifiedFile),
    /// The file has this hash instead.
    WrongHash(String),
}

#[derive(PartialEq)]
struct FileState {
    device: u64,
    inode: u64,
    len: u64,
    modified: (i64, i64),
    /// A program can put the time of modification back, as `cp -p` does, and cannot put this back.
    changed: (i64, i64),
}

impl FileState {
    fn of(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            len: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    /// Renaming or removing a file moves its time of change, and leaves the rest.
    fn has_same_contents(&self, other: &Self) -> bool {
        self.len == other.len && self.modified == other.modified
    }
}

impl VerifiedFile {
    /// Reads the whole file. `wanted` is a hash as a BootImage writes it.
    pub(in crate::netboot) fn verify(path: &Path, wanted: &str) -> io::Result<Verification> {
        // Opening a named pipe would wait for ever.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut file = File::open(path)?;
        backdate(&file)?;
        let state = FileState::of(&file.metadata()?);
        let hash = hash_like(wanted, &mut file)?;
        if hash != wanted {
            return Ok(Verification::WrongHash(hash));
        }
        let verified = Self { file, len: state.len, path: path.to_owned(), state };
        verified.check_contents()?;
        Ok(Verification::Good(verified))
    }

    pub(in crate::netboot) fn rename(mut self, path: &Path) -> io::Result<Self> {
        self.check_contents()?;
        fs::rename(&self.path, path)?;
        let renamed = FileState::of(&self.file.metadata()?);
        if !renamed.has_same_contents(&self.state) {
            return Err(has_changed());
        }
        self.path = path.to_owned();
        self.state = renamed;
        Ok(self)
    }

    /// Tells whether the path still leads to this file, and nothing has touched it.
    pub(super) fn is_in_place(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|metadata| FileState::of(&metadata) == self.state)
    }

    /// Fails if what was read from the open file up to now may differ from what was verified.
    pub fn check_contents(&self) -> io::Result<()> {
        let metadata = self.file.metadata()?;
        let state = FileState::of(&metadata);
        // A machine may finish a file that was removed meanwhile, as that of an earlier release is.
        let was_only_removed = metadata.nlink() == 0 && state.has_same_contents(&self.state);
        if state == self.state || was_only_removed { Ok(()) } else { Err(has_changed()) }
    }
}

/// A write just after the last one could leave the time of modification as it is, unless that is moved into the past.
fn backdate(file: &File) -> io::Result<()> {
    let safely_past = SystemTime::now() - COARSEST_TIME_STEP;
    if file.metadata()?.modified()? > safely_past {
        // Only its owner may do so. A file that another user put there is still watched by its other times.
        file.set_modified(safely_past - COARSEST_TIME_STEP).ok();
    }
    Ok(())
}

/// Returns the file's hash, by the function that `wanted` names.
fn hash_like(wanted: &str, file: &mut File) -> io::Result<String> {
    let (name, function) =
        if wanted.starts_with("sha512") { ("sha512", &digest::SHA512) } else { ("sha256", &digest::SHA256) };
    let mut hasher = digest::Context::new(function);
    let mut buffer = vec![0; BUFFER_BYTES];
    while let count @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
    }
    Ok(format!("{name}-{}", hex::encode(hasher.finish())))
}

fn has_changed() -> io::Error {
    io::Error::other("it has changed on the disk of the server")
}
