//! The small archive that follows an initramfs, and holds one attempt's pointer where that OS looks for it.

use std::io::{self, Read, Write};

use cpio::NewcBuilder;
use mcs_config::ImageOs;

const DIRECTORY: u32 = 0o40_755;
const PRIVATE_FILE: u32 = 0o100_600;
const MAGIC: &[u8] = b"070701";

/// Builds the archive that follows an initramfs of that size. It begins with padding, since the kernel passes over an
/// archive that does not start at a multiple of four bytes, and the host then boots unconfigured.
pub fn following(initramfs_bytes: u64, os: ImageOs, pointer: &str) -> io::Result<Vec<u8>> {
    let entries: &[(&str, u32, &str)] = match os {
        ImageOs::FedoraCoreos => &[("config.ign", PRIVATE_FILE, pointer)],
        ImageOs::Flatcar => &[
            ("usr", DIRECTORY, ""),
            ("usr/share", DIRECTORY, ""),
            ("usr/share/oem", DIRECTORY, ""),
            ("usr/share/oem/config.ign", PRIVATE_FILE, pointer),
        ],
    };
    let padding_bytes = initramfs_bytes.wrapping_neg() % 4;
    let mut bytes = vec![0; padding_bytes as usize];
    for (&(name, mode, text), inode) in entries.iter().zip(1..) {
        let length = u32::try_from(text.len()).map_err(io::Error::other)?;
        let mut entry = NewcBuilder::new(name).ino(inode).mode(mode).write(&mut bytes, length);
        entry.write_all(text.as_bytes())?;
        entry.finish()?;
    }
    cpio::newc::trailer(&mut bytes)?;
    Ok(bytes)
}

/// Finds the pointer in the last bytes of an initrd.
pub fn pointer_in(tail: &[u8]) -> Option<Vec<u8>> {
    (0..tail.len()).rev().find_map(|start| read_pointer(&tail[start..]))
}

/// Returns the pointer, if the bytes begin with its entry.
fn read_pointer(bytes: &[u8]) -> Option<Vec<u8>> {
    if !bytes.starts_with(MAGIC) {
        return None;
    }
    let mut reader = cpio::NewcReader::new(bytes).ok()?;
    if !reader.entry().name().ends_with("config.ign") {
        return None;
    }
    let mut pointer = Vec::new();
    reader.read_to_end(&mut pointer).ok()?;
    Some(pointer)
}
