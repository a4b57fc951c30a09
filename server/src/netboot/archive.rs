//! The small archive that follows an initramfs, and holds one attempt's pointer where that OS looks for it.

use std::io::{self, Read, Write};

use cpio::NewcBuilder;
use mcs_config::ImageOs;

const DIRECTORY: u32 = 0o40_755;
const PRIVATE_FILE: u32 = 0o100_600;
const MAGIC: &[u8] = b"070701";

/// The kernel passes over an archive that does not start at a multiple of four bytes, and the host boots unconfigured.
pub fn following(initramfs_bytes: u64, os: ImageOs, pointer: &str) -> io::Result<Vec<u8>> {
    let (folders, path): (&[_], _) = match os {
        ImageOs::FedoraCoreos => (&[], "config.ign"),
        ImageOs::Flatcar => (&["usr", "usr/share", "usr/share/oem"], "usr/share/oem/config.ign"),
    };
    let mut bytes = vec![0; (initramfs_bytes.wrapping_neg() % 4) as usize];
    let entries = folders.iter().map(|folder| (*folder, DIRECTORY, "")).chain([(path, PRIVATE_FILE, pointer)]);
    for ((name, mode, text), number) in entries.zip(1..) {
        let length = u32::try_from(text.len()).map_err(io::Error::other)?;
        let mut entry = NewcBuilder::new(name).ino(number).mode(mode).write(&mut bytes, length);
        entry.write_all(text.as_bytes())?;
        entry.finish()?;
    }
    cpio::newc::trailer(&mut bytes)?;
    Ok(bytes)
}

/// From the end of an initrd.
pub fn pointer_in(tail: &[u8]) -> Option<Vec<u8>> {
    let read = |start: usize| {
        let mut entry = cpio::NewcReader::new(tail.get(start..).filter(|rest| rest.starts_with(MAGIC))?).ok()?;
        let mut text = entry.entry().name().ends_with("config.ign").then(Vec::new)?;
        entry.read_to_end(&mut text).ok().map(|_| text)
    };
    (0..tail.len()).rev().find_map(read)
}
