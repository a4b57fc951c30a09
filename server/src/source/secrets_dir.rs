//! Reads `--secrets-dir`, which has the file `DIR/NAME/KEY` for each secret. Only those that a config uses are read.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use mcs_config::{MAX_SECRET_BYTES, SecretName, SecretValue};

use super::stamp::ChangeStamp;
use crate::platform::files::read_input;
use crate::publish::{SETTLE, SecretReads, SecretSource};

/// Many files are polled less often, to cost at most about a tenth of a core.
const PAUSE_PER_POLL: u32 = 10;

#[derive(clap::Args, Clone, Debug, Default)]
pub struct SecretsDirFlag {
    /// Where secret://NAME/KEY is read from, as the file NAME/KEY
    #[arg(long, env = "MCS_SECRETS_DIR", value_name = "DIR")]
    secrets_dir: Option<PathBuf>,
}

impl SecretsDirFlag {
    pub fn dir(&self) -> Option<&Path> {
        self.secrets_dir.as_deref()
    }

    /// Nothing in or beneath `own_keys` is read, wherever that lies.
    pub fn open(&self, own_keys: Vec<PathBuf>) -> SecretsDir {
        SecretsDir { dir: self.secrets_dir.clone(), own_keys }
    }
}

pub struct SecretsDir {
    dir: Option<PathBuf>,
    own_keys: Vec<PathBuf>,
}

impl SecretsDir {
    pub fn value_of(&self, secret: &SecretName) -> Result<SecretValue, String> {
        let (path, _) = self.locate(secret)?;
        read(&path)
    }

    /// Returns the real path and the stamp of the secret's file.
    ///
    /// Links are followed within the directory, as a mounted Secret is made of them.
    fn locate(&self, secret: &SecretName) -> Result<(PathBuf, ChangeStamp), String> {
        let dir = self.dir.as_ref().ok_or("there is no --secrets-dir")?;
        let (name, key) = secret.parts();
        let path = dir.join(name).join(key);
        let refuse = |cause: &dyn std::fmt::Display| format!("{} {cause}", path.display());
        let unreadable = |error: io::Error| match error.kind() {
            ErrorKind::NotFound => refuse(&"is missing"),
            _ => refuse(&format_args!("cannot be read: {error}")),
        };
        let real = path.canonicalize().map_err(unreadable)?;
        let metadata = fs::metadata(&real).map_err(unreadable)?;
        let top = dir.canonicalize().map_err(unreadable)?;
        if !real.starts_with(top) {
            Err(refuse(&"is a link that leads out of --secrets-dir"))
        } else if self.own_keys.iter().flat_map(|keys| keys.canonicalize()).any(|keys| real.starts_with(keys)) {
            Err(refuse(&"is among the server's own keys"))
        } else if !metadata.is_file() {
            Err(refuse(&"is not a regular file"))
        } else if metadata.len() > MAX_SECRET_BYTES {
            Err(refuse(&format_args!("is larger than the limit of {} MiB", MAX_SECRET_BYTES >> 20)))
        } else {
            Ok((real, ChangeStamp::of(&metadata)))
        }
    }

    pub fn follow(self) -> Box<dyn SecretSource> {
        Box::new(Follower { dir: self, files: BTreeMap::new(), changed_at: None, next_poll: Instant::now() })
    }
}

fn read(path: &Path) -> Result<SecretValue, String> {
    read_input(path).and_then(|bytes| SecretValue::new(&bytes)).map_err(|cause| format!("{}: {cause}", path.display()))
}

/// Polls the files of the secrets that are wanted.
struct Follower {
    dir: SecretsDir,
    files: BTreeMap<SecretName, SecretFile>,
    /// When the newest change was made, while it has yet to be given out.
    changed_at: Option<Instant>,
    next_poll: Instant,
}

struct SecretFile {
    /// The stamp is kept only if it is old enough to prove that the value has not changed.
    stamp: Option<ChangeStamp>,
    value: Result<SecretValue, String>,
}

impl Follower {
    fn poll(&mut self, wanted: &BTreeSet<SecretName>) {
        let started = Instant::now();
        let mut old_files = std::mem::take(&mut self.files);
        for name in wanted {
            let found = self.dir.locate(name);
            let known = old_files.remove(name);
            let stamp = found.as_ref().ok().map(|(_, stamp)| *stamp);
            let value = match &known {
                Some(known) if known.value.is_ok() && stamp.is_some() && known.stamp == stamp => known.value.clone(),
                _ => found.and_then(|(path, _)| read(&path)),
            };
            let age_of_change = match known {
                Some(known) if known.value == value => None,
                Some(_) => Some(Duration::ZERO),
                None => Some(stamp.map_or(SETTLE, |stamp| stamp.age().min(SETTLE))),
            };
            if let Some(age) = age_of_change {
                self.changed_at = self.changed_at.max(started.checked_sub(age));
            }
            self.files.insert(name.clone(), SecretFile { stamp: stamp.filter(ChangeStamp::is_reliable), value });
        }
        self.next_poll = started + started.elapsed() * PAUSE_PER_POLL;
    }
}

/// Values are given out once all have been still for a moment, so that a certificate and its key change together.
impl SecretSource for Follower {
    fn read(&mut self, wanted: &BTreeSet<SecretName>) -> Option<SecretReads> {
        let has_new = wanted.iter().any(|name| !self.files.contains_key(name));
        if !has_new && self.changed_at.is_none() && Instant::now() < self.next_poll {
            return None;
        }
        self.poll(wanted);
        let wait = (self.changed_at? + SETTLE).saturating_duration_since(Instant::now());
        if !wait.is_zero() {
            if !has_new {
                return None;
            }
            // A config that has only now begun to use a secret would be held, and reported, for want of it.
            std::thread::sleep(wait);
            let seen = self.changed_at;
            self.poll(wanted);
            if self.changed_at != seen {
                return None;
            }
        }
        self.changed_at = None;
        Some(self.files.iter().map(|(name, file)| (name.clone(), file.value.clone())).collect())
    }
}
