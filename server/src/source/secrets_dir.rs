//! `--secrets-dir`: the file `DIR/NAME/KEY` for each secret. Only those that a config uses are read.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use mcs_config::{MAX_SECRET_BYTES, SecretName, SecretValue};

use super::stamp::Stamp;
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
        read(&self.locate(secret)?.0)
    }

    /// Links are followed within the directory, as a mounted Secret is made of them.
    fn locate(&self, secret: &SecretName) -> Result<(PathBuf, Stamp), String> {
        let (dir, (name, key)) = (self.dir.as_ref().ok_or("there is no --secrets-dir")?, secret.parts());
        let path = dir.join(name).join(key);
        let refuse = |cause: &dyn std::fmt::Display| format!("{} {cause}", path.display());
        let found = path.canonicalize().and_then(|real| Ok((fs::metadata(&real)?, dir.canonicalize()?, real)));
        let (metadata, top, real) = found.map_err(|error| match error.kind() {
            ErrorKind::NotFound => refuse(&"is missing"),
            _ => refuse(&format_args!("cannot be read: {error}")),
        })?;
        if !real.starts_with(top) {
            Err(refuse(&"is a link that leads out of --secrets-dir"))
        } else if self.own_keys.iter().flat_map(|keys| keys.canonicalize()).any(|keys| real.starts_with(keys)) {
            Err(refuse(&"is among the server's own keys"))
        } else if !metadata.is_file() {
            Err(refuse(&"is not a regular file"))
        } else if metadata.len() > MAX_SECRET_BYTES {
            Err(refuse(&format_args!("is larger than the limit of {} MiB", MAX_SECRET_BYTES >> 20)))
        } else {
            Ok((real, Stamp::of(&metadata)))
        }
    }

    pub fn follow(self) -> Box<dyn SecretSource> {
        let (now, files) = (Instant::now(), BTreeMap::new());
        Box::new(Follower { dir: self, files, changed_at: None, next_poll: now })
    }
}

fn read(path: &Path) -> Result<SecretValue, String> {
    read_input(path).and_then(|bytes| SecretValue::new(&bytes)).map_err(|cause| format!("{}: {cause}", path.display()))
}

struct Follower {
    dir: SecretsDir,
    /// Each with a stamp if that is old enough to prove that the value has not changed.
    files: BTreeMap<SecretName, (Option<Stamp>, Result<SecretValue, String>)>,
    /// While a change has yet to be given out.
    changed_at: Option<Instant>,
    next_poll: Instant,
}

impl Follower {
    fn poll(&mut self, wanted: &BTreeSet<SecretName>) {
        let (started, mut old) = (Instant::now(), std::mem::take(&mut self.files));
        for name in wanted {
            let (found, known) = (self.dir.locate(name), old.remove(name));
            let stamp = found.as_ref().ok().map(|(_, stamp)| *stamp);
            let value = match &known {
                Some((same, value @ Ok(_))) if same.is_some() && *same == stamp => value.clone(),
                _ => found.and_then(|(path, _)| read(&path)),
            };
            let age = match known {
                Some((_, before)) => (before != value).then_some(Duration::ZERO),
                None => Some(stamp.map_or(SETTLE, |stamp| stamp.age().min(SETTLE))),
            };
            self.changed_at = self.changed_at.max(age.and_then(|age| started.checked_sub(age)));
            self.files.insert(name.clone(), (stamp.filter(Stamp::is_reliable), value));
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
            // A config that has only now begun to use one would be held, and reported, for want of it.
            has_new.then(|| std::thread::sleep(wait))?;
            let seen = self.changed_at;
            self.poll(wanted);
            if self.changed_at != seen {
                return None;
            }
        }
        self.changed_at = None;
        Some(self.files.iter().map(|(name, (_, value))| (name.clone(), value.clone())).collect())
    }
}
