//! Looks after the store's files: its lock, its format marker, its count of commits, and sled's folder.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::table::Table;
use crate::{Error, FORMAT};

/// The format is in a plain file, because opening sled writes to it and a newer store must stay untouched.
const FORMAT_FILE: &str = "format";
/// sled drops a damaged tail of its log in silence. A count of commits kept outside it shows the loss.
const COMMITS_FILE: &str = "commits";
const SLED: &str = "sled";
/// While this exists it is the database, and `sled` is an unfinished replacement.
const PREVIOUS: &str = "sled.previous";
/// This holds a copy or a database that is on its way out, and is never read after a restart.
const SCRATCH: &str = "sled.scratch";
/// What sled may write just to open a database.
const HEADROOM_BYTES: u64 = 2 << 20;

/// Our own lock, since sled reports its lock as an I/O error like any other.
pub struct Lock {
    _directory: File,
}

impl Lock {
    pub fn take(dir: &Path) -> Result<Self, Error> {
        create_private(dir)?;
        let directory = File::open(dir)?;
        match directory.try_lock() {
            Ok(()) => Ok(Self { _directory: directory }),
            Err(TryLockError::WouldBlock) => Err(Error::InUse),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }
}

pub(crate) struct StoreDir(PathBuf);

impl StoreDir {
    pub fn new(path: &Path) -> Self {
        Self(path.to_owned())
    }

    pub fn has_store(&self) -> bool {
        self.0.join(FORMAT_FILE).exists()
    }

    /// Returns the store's format, or `None` where there is no store yet.
    pub fn format(&self) -> Result<Option<u64>, Error> {
        match self.read_number(FORMAT_FILE)? {
            Some(0) => Err(Error::Damaged("its format is 0".into())),
            Some(format) if format > FORMAT => Err(Error::NewerFormat(format)),
            format => Ok(format),
        }
    }

    pub fn commits(&self) -> Result<u64, Error> {
        Ok(self.read_number(COMMITS_FILE)?.unwrap_or(0))
    }

    pub fn count_commit(&self, commit: u64) -> Result<(), Error> {
        let Err(error) = self.write_number(COMMITS_FILE, commit) else { return Ok(()) };
        let is_uncounted = || self.commits().is_ok_and(|counted| counted < commit);
        // The file may have been replaced before the failure, which is then taken back.
        if !is_uncounted() {
            let _ = self.write_number(COMMITS_FILE, commit - 1);
        }
        if is_uncounted() { Err(error) } else { Err(Error::InDoubt(error.to_string())) }
    }

    pub fn size_bytes(&self) -> u64 {
        size_of_files(&self.0)
    }

    /// Fails as a write of that many bytes would.
    pub fn ensure_room(&self, bytes: u64) -> Result<(), Error> {
        let space = rustix::fs::fstatvfs(tempfile::tempfile_in(&self.0)?).map_err(io::Error::from)?;
        let free = if rustix::process::geteuid().is_root() { space.f_bfree } else { space.f_bavail };
        // A filesystem with no fixed size reports no blocks.
        if space.f_blocks > 0 && free.saturating_mul(space.f_frsize) < bytes + HEADROOM_BYTES {
            return Err(io::Error::from(rustix::io::Errno::NOSPC).into());
        }
        Ok(())
    }

    /// Returns `None` unless the database is current and whole, and the disk can take what opening it writes.
    pub fn open_in_place(&self) -> Result<Option<Table>, Error> {
        let format = self.format()?;
        let is_older = format.is_some_and(|format| format < FORMAT);
        if is_older || self.0.join(PREVIOUS).exists() || self.ensure_room(0).is_err() {
            return Ok(None);
        }
        self.clear_scratch()?;
        if format.is_none() {
            self.write_number(FORMAT_FILE, FORMAT)?;
        }
        Table::open(&self.0.join(SLED)).map(Some)
    }

    /// Reads the database into memory without writing to it. sled cannot do that, so it opens a copy.
    pub fn read_copy(&self) -> Result<Table, Error> {
        let Some(original) = [PREVIOUS, SLED].map(|name| self.0.join(name)).into_iter().find(|dir| dir.exists()) else {
            return Ok(Table::in_memory());
        };
        let read_through = |copy: &Path| {
            let mut contents = Table::in_memory();
            let read = copy_files(&original, copy).and_then(|()| Table::open(copy)?.copy_into(&mut contents));
            remove_database(copy)?;
            read?;
            Ok(contents)
        };
        if self.ensure_room(size_of_files(&original)).is_ok() {
            self.clear_scratch()?;
            return read_through(&self.0.join(SCRATCH));
        }
        let in_folder = |parent: &Path| {
            let mut builder = tempfile::Builder::new();
            let private = builder.prefix("machine-config-server-").permissions(Permissions::from_mode(0o700));
            read_through(private.tempdir_in(parent)?.path())
        };
        // The temporary folder may be on the same disk, or read-only as in a pod.
        match in_folder(&std::env::temp_dir()) {
            Err(Error::Io(_)) => in_folder(Path::new("/dev/shm")),
            read => read,
        }
    }

    /// Writes a new database in place of the old one. One rename decides which of them a crash leaves.
    pub fn replace_database(&self, contents: &Table) -> Result<Table, Error> {
        let sled = self.0.join(SLED);
        let previous = self.0.join(PREVIOUS);
        let scratch = self.0.join(SCRATCH);
        if previous.exists() {
            remove_database(&sled)?;
        }
        // sled writes each value several times as its tree grows.
        self.ensure_room(3 * contents.bytes_in_memory())?;
        self.clear_scratch()?;
        // The format is written first, as an older version would take the unfinished replacement for damage.
        self.write_number(FORMAT_FILE, FORMAT)?;
        if !previous.exists() {
            create_private(&sled)?;
            self.rename(&sled, &previous)?;
        }
        let filled = Table::open(&sled).and_then(|mut table| contents.copy_into(&mut table).map(|()| table));
        if filled.is_err() {
            let _ = remove_database(&sled);
        }
        let table = filled?;
        sync_files(&sled)?;
        self.rename(&previous, &scratch)?;
        // The old database only takes room now. If it cannot be removed, the next start tries again.
        let _ = self.clear_scratch();
        Ok(table)
    }

    fn clear_scratch(&self) -> Result<(), Error> {
        remove_database(&self.0.join(SCRATCH))
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<(), Error> {
        fs::rename(from, to)?;
        Ok(File::open(&self.0)?.sync_all()?)
    }

    fn read_number(&self, name: &str) -> Result<Option<u64>, Error> {
        let path = self.0.join(name);
        match fs::read(&path) {
            Ok(bytes) => serde_json::from_slice(&bytes)
                .map(Some)
                .map_err(|_| Error::Damaged(format!("{} does not hold a number", path.display()))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn write_number(&self, name: &str, number: u64) -> Result<(), Error> {
        let draft = self.0.join(format!(".{name}"));
        let mut file = File::create(&draft)?;
        writeln!(file, "{number}")?;
        file.sync_data()?;
        self.rename(&draft, &self.0.join(name))
    }
}

/// Moves a store out of the way, whole, and returns where it went.
pub fn set_aside(dir: &Path, suffix: &str) -> Result<PathBuf, Error> {
    let _lock = Lock::take(dir)?;
    let mut aside = dir.with_added_extension(suffix);
    let mut attempt = 1;
    while aside.exists() {
        attempt += 1;
        aside = dir.with_added_extension(format!("{suffix}-{attempt}"));
    }
    fs::rename(dir, &aside)?;
    Ok(aside)
}

fn create_private(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

fn size_of_files(dir: &Path) -> u64 {
    let metadata = WalkDir::new(dir).into_iter().flatten().filter_map(|entry| entry.metadata().ok());
    metadata.filter(fs::Metadata::is_file).map(|metadata| metadata.len()).sum()
}

fn copy_files(from: &Path, to: &Path) -> Result<(), Error> {
    for entry in WalkDir::new(from) {
        let entry = entry.map_err(io::Error::from)?;
        let copy = to.join(entry.path().strip_prefix(from).map_err(io::Error::other)?);
        if entry.file_type().is_dir() {
            create_private(&copy)?;
        } else {
            // `fs::copy` would keep a read-only mode.
            io::copy(&mut File::open(entry.path())?, &mut File::create(copy)?)?;
        }
    }
    Ok(())
}

/// Syncs every file and folder, as sled syncs only its log.
fn sync_files(dir: &Path) -> io::Result<()> {
    for entry in WalkDir::new(dir) {
        File::open(entry?.path())?.sync_all()?;
    }
    Ok(())
}

fn remove_database(dir: &Path) -> Result<(), Error> {
    if !dir.exists() {
        return Ok(());
    }
    // sled's threads keep the log open after its handle is dropped, and its blocks would stay in use.
    if let Ok(log) = File::options().write(true).open(dir.join("db")) {
        log.set_len(0)?;
    }
    Ok(fs::remove_dir_all(dir)?)
}
