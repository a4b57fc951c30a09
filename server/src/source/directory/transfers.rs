//! Notices a copy into the directory that is still under way, by its temporary files.
//!
//! rsync and its like rename each file into place when it is whole. Between two renames no manifest changes, though
//! some are new and some old.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::source::stamp::ChangeStamp;

/// A copy counts as under way for this long after its last sign, to wait for the next write or the next file.
const GAP: Duration = Duration::from_secs(2);
/// rsync writes only every 256 KiB, so its file counts while it does not grow too. An older one was abandoned.
const RSYNC_GAP: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Transfers {
    known: BTreeMap<PathBuf, ChangeStamp>,
    last_active: Option<(PathBuf, Instant)>,
}

impl Transfers {
    /// Returns the temporary file that shows a copy to be under way, if one does.
    pub fn observe(&mut self, files: &BTreeMap<PathBuf, ChangeStamp>, now: Instant) -> Option<&Path> {
        let is_active = |(path, stamp): &(&PathBuf, &ChangeStamp)| {
            let has_grown =
                self.known.get(*path).is_some_and(|before| before.inode == stamp.inode && before.len < stamp.len);
            (has_grown && !is_swap_file(path)) || (is_rsyncs(path, stamp) && stamp.age() < RSYNC_GAP)
        };
        if let Some((path, _)) = files.iter().find(is_active) {
            self.last_active = Some((path.clone(), now));
        }
        self.known.clone_from(files);
        let (path, active_at) = self.last_active.as_ref()?;
        if now.duration_since(*active_at) < GAP { Some(path) } else { None }
    }
}

/// rsync writes to `.NAME.XXXXXX`, with six random letters and digits. One such suffix in forty looks like a word, as
/// in `.env.sample`. That counts only after a whole file name, and in a file that only its owner can open, as rsync's
/// is.
fn is_rsyncs(path: &Path, stamp: &ChangeStamp) -> bool {
    let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_prefix('.')) else { return false };
    let Some((target, suffix)) = name.rsplit_once('.') else { return false };
    if suffix.len() != 6 || !suffix.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return false;
    }
    !looks_like_a_word(suffix) || (stamp.is_private && Path::new(target).extension().is_some())
}

/// Whether the text is like `sample`, `Backup`, `SAMPLE` or `prod01`.
fn looks_like_a_word(text: &str) -> bool {
    let letters = text.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let after_capital = letters.strip_prefix(|letter: char| letter.is_ascii_uppercase()).unwrap_or(letters);
    letters.bytes().all(|byte| byte.is_ascii_uppercase()) || after_capital.bytes().all(|byte| byte.is_ascii_lowercase())
}

/// Vim's swap file grows while someone types, and never becomes a manifest.
fn is_swap_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.len() == 3 && extension.as_encoded_bytes().starts_with(b"sw"))
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn a_word_is_not_taken_for_rsyncs_random_suffix() {
        for (name, is_private, expected) in [
            (".env.sample", true, false),
            (".env.Backup", true, false),
            (".env.prod01", true, false),
            (".hosts.csv.SAMPLE", false, false),
            (".worker.bu.240101", false, false),
            (".worker.bu.qzxkvw", true, true),
            (".motd.x7Gq2b", false, true),
            (".motd.aBcdef", true, true),
            ("worker.bu.x7Gq2b", true, false),
        ] {
            let stamp = ChangeStamp { inode: (1, 1), len: 0, changed: SystemTime::now(), is_private };
            assert_eq!(is_rsyncs(Path::new(name), &stamp), expected, "{name}");
        }
    }

    #[test]
    fn a_copy_is_under_way_while_its_file_grows_or_is_rsyncs_and_for_a_moment_after() {
        for (name, age, lengths, is_under_way) in [
            (".worker.yaml.tmp", 0, [1, 2], true),
            ("worker.yaml.part", 0, [1, 2], true),
            (".worker.yaml.tmp", 0, [1, 1], false),
            (".worker.yaml.swp", 0, [1, 2], false),
            (".worker.yaml.x7Gq2b", 20, [0, 0], true),
            (".worker.yaml.x7Gq2b", 40, [0, 0], false),
            (".env.sample", 0, [1, 1], false),
        ] {
            let mut transfers = Transfers::default();
            let now = Instant::now();
            let changed = SystemTime::now() - Duration::from_secs(age);
            for len in lengths {
                transfers.observe(
                    &[(name.into(), ChangeStamp { inode: (1, 1), len, changed, is_private: true })].into(),
                    now,
                );
            }
            let later = [GAP / 2, GAP].map(|wait| transfers.observe(&BTreeMap::new(), now + wait).is_some());
            assert_eq!(later, [is_under_way, false], "{name} {age} {lengths:?}");
        }
    }
}
