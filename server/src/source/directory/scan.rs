//! One read of a directory. A file is read again only if it changed, or something that it names did.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use mcs_config::{Folder, MAX_FILE_BYTES, Packer, Snapshot, SourceFile};
use sha2::{Digest, Sha256, Sha512_256};

use super::locals::{Fingerprints, Locals, Named};
use super::walk::{Found, Walk, is_host_table};
use super::watch::Seen;
use crate::platform::files::read_input;
use crate::source::stamp::Stamp;

type Hash = [u8; 32];

/// A file that has just changed is compared again and again. From this size on, that is done without holding it.
const LARGE_BYTES: u64 = 4 << 20;

/// A directory, or one file.
pub struct Root<'a> {
    pub path: &'a Path,
    pub files_dir: Option<&'a Path>,
    pub is_excluded: &'a dyn Fn(&Path) -> bool,
}

impl<'a> Root<'a> {
    pub fn new(path: &'a Path, files_dir: Option<&'a Path>) -> Self {
        Self { path, files_dir, is_excluded: &|_| false }
    }

    /// Where a file's `local` paths may start. One outside the folders is often written to be translated where it lies.
    fn files_dirs(&self, file: &'a Path, relative: &str) -> Vec<&'a Path> {
        let folders = file.ancestors().skip(1).map(|dir| if dir.as_os_str().is_empty() { Path::new(".") } else { dir });
        match self.files_dir {
            Some(dir) => vec![dir],
            None if Folder::of(relative).is_some() => vec![self.path],
            None if !relative.is_empty() => {
                [self.path].into_iter().chain(folders.take(relative.matches('/').count())).collect()
            }
            None => top_of_folders(file).into_iter().chain(folders.take(1)).chain([Path::new(".")]).collect(),
        }
    }
}

/// The directory whose `common/`, `pools/POOL/` or `hosts/NAME/` the file lies in.
pub fn top_of_folders(file: &Path) -> Option<&Path> {
    let is_top = |top: &&Path| file.strip_prefix(top).ok().and_then(Path::to_str).and_then(Folder::of).is_some();
    file.ancestors()
        .skip(2)
        .take(2)
        .filter(is_top)
        .last()
        .map(|top| if top.as_os_str().is_empty() { Path::new(".") } else { top })
}

struct Parsed {
    file: SourceFile,
    named: Named,
    /// Of its own bytes.
    own_hash: Hash,
    /// For a table of hosts: its bytes, or those that it had before it was cut short.
    whole_table: Option<Arc<[u8]>>,
}

struct Cached<T> {
    /// Only one that is old enough to prove that the contents have not changed.
    stamp: Option<Stamp>,
    /// The hash of all that it was made from.
    version: Hash,
    contents: Arc<T>,
}

/// Paths take many times as long to compare.
type CachedFiles<T> = BTreeMap<OsString, Cached<T>>;

#[derive(Default)]
pub struct Scan {
    sources: CachedFiles<Parsed>,
    /// Files that flags name, such as the kubeconfig.
    attachments: CachedFiles<Result<Vec<u8>, String>>,
    /// Those that a program may be writing, to rename them afterwards.
    pub(super) temporary_files: BTreeMap<PathBuf, Stamp>,
    last_change: Option<SystemTime>,
    pub(super) seen: Seen,
    /// A server's, which keeps what it has read.
    packer: Option<Packer>,
}

impl Scan {
    /// To start from, for scans that shrink each file as they read it.
    pub fn for_server() -> Self {
        Self { packer: Some(Packer::default()), ..Self::default() }
    }

    pub fn new<'a>(roots: &[Root], attachments: impl Iterator<Item = &'a PathBuf>, previous: &Self) -> Self {
        let (mut scan, mut fingerprints, mut taken) = (Self::default(), Fingerprints::default(), HashSet::new());
        scan.packer = previous.packer.as_ref().map(|_| Packer::default());
        for root in roots {
            let (mut walk, real_root) = (Walk::new(root.path), root.path.canonicalize().ok());
            while let Some(found) =
                walk.next(&mut fingerprints.seen, |path| taken.contains(path) || (root.is_excluded)(path))
            {
                let (path, metadata) = match found {
                    Found::File(path, metadata) => (path, metadata.map_err(unreadable)),
                    Found::Unreadable(path, cause) => (path, Err(cause)),
                    Found::Folder(stamp) => {
                        scan.last_change = scan.last_change.max(Some(stamp.changed));
                        continue;
                    }
                    Found::Temporary(path, stamp) => {
                        scan.temporary_files.insert(path, stamp);
                        continue;
                    }
                };
                let source =
                    scan.read_source(root, &path, metadata, previous.sources.get(path.as_os_str()), &mut fingerprints);
                taken.extend(taken_by(&source.contents, root.path, real_root.as_deref()));
                scan.sources.insert(path.into(), source);
            }
        }
        if !taken.is_empty() {
            scan.sources.retain(|path, _| !Path::new(path).ancestors().any(|path| taken.contains(path)));
        }
        scan.seen = std::mem::take(&mut fingerprints.seen);
        for path in attachments {
            let file = scan.read_attachment(path, previous.attachments.get(path.as_os_str()));
            scan.attachments.insert(path.into(), file);
        }
        scan.temporary_files.append(&mut fingerprints.hidden_files);
        Self { last_change: scan.last_change.max(fingerprints.last_change), ..scan }
    }

    /// Its stamp if that can be relied on, or why it cannot be read.
    fn stamp(&mut self, metadata: Metadata, may_be_a_pipe: bool) -> Result<Option<Stamp>, String> {
        let stamp = Stamp::of(&metadata);
        self.last_change = self.last_change.max(Some(stamp.changed));
        // Opening a pipe would wait for a writer.
        let is_readable = metadata.is_file() || may_be_a_pipe;
        is_readable.then(|| stamp.is_reliable().then_some(stamp)).ok_or_else(|| "it is not a regular file".to_owned())
    }

    fn read_source(
        &mut self,
        root: &Root,
        path: &Path,
        metadata: Result<Metadata, String>,
        previous: Option<&Cached<Parsed>>,
        fingerprints: &mut Fingerprints,
    ) -> Cached<Parsed> {
        let is_large =
            metadata.as_ref().is_ok_and(|it| it.is_file() && (LARGE_BYTES..=MAX_FILE_BYTES).contains(&it.len()));
        let checked = metadata.and_then(|metadata| self.stamp(metadata, path.as_os_str() == root.path.as_os_str()));
        let stamp = checked.clone().ok().flatten();
        let earlier_table = previous.and_then(|previous| previous.contents.whole_table.clone());
        let previous = previous.filter(|previous| previous.contents.named.is_unchanged(fingerprints));
        let reuse = |previous: &Cached<Parsed>| Cached {
            stamp,
            version: previous.version,
            contents: previous.contents.clone(),
        };
        let is_same = |previous: &&Cached<Parsed>| match previous.stamp {
            Some(_) => previous.stamp == stamp,
            None => is_large && hash_in_pieces(path) == Some(previous.contents.own_hash),
        };
        if let Some(previous) = previous.filter(is_same) {
            return reuse(previous);
        }
        let bytes = checked.and_then(|_| read_input(path));
        let own_hash = hash_of(&bytes);
        if let Some(previous) = previous.filter(|previous| previous.contents.own_hash == own_hash) {
            return reuse(previous);
        }
        let (shown, relative) =
            (path.to_string_lossy(), path.strip_prefix(root.path).unwrap_or(path).to_string_lossy());
        let mut locals = Locals::new(path, root.files_dirs(path, &relative), fingerprints);
        let table = bytes.as_deref().ok().filter(|_| is_host_table(path));
        let whole_table =
            earlier_table.filter(|whole| table.is_none_or(|now| whole.starts_with(now))).or(table.map(Arc::from));
        let mut file = match &bytes {
            Ok(bytes) if whole_table.as_ref().is_some_and(|whole| is_cut_within_a_row(whole, bytes.len())) => {
                SourceFile::unreadable(
                    &shown,
                    &relative,
                    "it was cut short within a row, so every pool is held; write it again",
                )
            }
            Ok(bytes) => SourceFile::read(&shown, &relative, bytes, &mut locals),
            Err(cause) => SourceFile::unreadable(&shown, &relative, cause),
        };
        let version = locals.hasher.chain_update(own_hash).finalize().into();
        let stamp = bytes.ok().and(stamp);
        self.packer.iter_mut().for_each(|packer| file.shrink(packer));
        Cached { stamp, version, contents: Parsed { file, named: locals.named, own_hash, whole_table }.into() }
    }

    fn read_attachment(
        &mut self,
        path: &Path,
        previous: Option<&Cached<Result<Vec<u8>, String>>>,
    ) -> Cached<Result<Vec<u8>, String>> {
        let metadata = fs::metadata(path);
        self.seen.note(path, metadata.as_ref().ok(), true);
        let checked = metadata.map_err(unreadable).and_then(|metadata| self.stamp(metadata, false));
        let stamp = checked.clone().ok().flatten();
        if let Some(previous) = previous.filter(|previous| stamp.is_some() && previous.stamp == stamp) {
            return Cached { stamp, version: previous.version, contents: previous.contents.clone() };
        }
        let bytes = checked.and_then(|_| read_input(path));
        Cached { stamp: stamp.filter(|_| bytes.is_ok()), version: hash_of(&bytes), contents: bytes.into() }
    }

    pub fn first_difference<'a>(&'a self, other: &'a Self) -> Option<&'a Path> {
        first_difference(&self.sources, &other.sources)
            .or_else(|| first_difference(&self.attachments, &other.attachments))
    }

    /// How long ago any file or folder in it last changed.
    pub fn age(&self) -> Duration {
        self.last_change.and_then(|time| time.elapsed().ok()).unwrap_or_default()
    }

    pub fn files(&self) -> impl Iterator<Item = (&Path, &SourceFile)> {
        self.sources.iter().map(|(path, source)| (Path::new(path), &source.contents.file))
    }

    /// Each file that Butane takes contents from, and whether it is empty.
    pub fn local_files(&self) -> impl Iterator<Item = &(String, bool)> {
        let served = self.sources.values().filter(|source| !source.contents.file.is_standalone());
        served.flat_map(|source| &source.contents.named.files)
    }

    pub fn snapshot(&self) -> Snapshot {
        mcs_config::assemble(&Vec::from_iter(self.files().map(|(_, file)| file)))
    }

    pub fn attached_text(&self, path: &Path) -> Result<String, String> {
        let bytes = self.attachments.get(path.as_os_str()).map(|file| Result::clone(&file.contents)).transpose()?;
        let bytes = bytes.filter(|bytes| !bytes.trim_ascii().is_empty()).ok_or("it is empty")?;
        String::from_utf8(bytes).map_err(|_| "it is not UTF-8 text".to_owned())
    }
}

/// Nobody edits a table so that it loses the end of a row and every row after that. UTF-16 has zeros between its bytes.
fn is_cut_within_a_row(whole: &[u8], length: usize) -> bool {
    let Some((kept, lost)) = whole.split_at_checked(length) else { return false };
    let (is_text, is_break) = (|byte: &&u8| **byte != 0, |byte: &u8| b"\r\n".contains(byte));
    let mut lost = lost.iter().filter(is_text).peekable();
    [kept.iter().rfind(is_text), lost.peek().copied()].iter().all(|byte| byte.is_some_and(|byte| !is_break(byte)))
        && lost.skip_while(|byte| !is_break(byte)).any(|byte| !is_break(byte))
}

fn unreadable(error: io::Error) -> String {
    format!("cannot read it: {error}")
}

/// A failure's is of another function, so that no file can have it.
fn hash_of(read: &Result<Vec<u8>, String>) -> Hash {
    read.as_ref().map_or_else(Sha512_256::digest, Sha256::digest).into()
}

/// What [`hash_of`] gives for the file.
fn hash_in_pieces(path: &Path) -> Option<Hash> {
    let mut hasher = Sha256::new();
    io::copy(&mut File::open(path).ok()?.take(MAX_FILE_BYTES + 1), &mut hasher).ok()?;
    Some(hasher.finalize().into())
}

/// What a config names, as the walk spells it. One that is not served cannot take a file away from a pool or a host.
fn taken_by<'a>(source: &'a Parsed, root: &'a Path, real_root: Option<&'a Path>) -> impl Iterator<Item = PathBuf> {
    source.named.found.iter().filter_map(move |path| {
        let Some(inside) = path.strip_prefix(root).ok().or_else(|| path.strip_prefix(real_root?).ok()) else {
            return Some(path.clone());
        };
        let is_in_folders = Folder::TOPS.iter().any(|top| inside.starts_with(top)) && inside.components().count() <= 3;
        (!is_in_folders || !source.file.is_standalone()).then(|| root.join(inside))
    })
}

fn first_difference<'a, T>(ours: &'a CachedFiles<T>, theirs: &'a CachedFiles<T>) -> Option<&'a Path> {
    let unequal = ours.iter().zip(theirs).find(|(a, b)| a.0 != b.0 || a.1.version != b.1.version);
    let extra = || ours.keys().nth(theirs.len()).or_else(|| theirs.keys().nth(ours.len()));
    unequal.map(|((ours, _), (theirs, _))| ours.min(theirs)).or_else(extra).map(Path::new)
}

/// The objects of a directory, or of one file.
pub fn read_snapshot(path: &Path, files_dir: Option<&Path>) -> Snapshot {
    Scan::new(&[Root::new(path, files_dir)], [].into_iter(), &Scan::default()).snapshot()
}
