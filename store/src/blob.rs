//! Large values: compressed, addressed by content, cut into chunks and verified on read.
//!
//! sled moves a large value into a file of its own, which it never syncs and is slow to delete.

use std::collections::HashSet;
use std::io::Read;

use flate2::Compression;
use flate2::bufread::{DeflateDecoder, DeflateEncoder};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::Error;
use crate::database::Database;

const PREFIX: &str = "blob/";
const CHUNK_BYTES: usize = 4096;

/// The hex SHA-256 of a value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(String);

impl Digest {
    pub fn of(value: &str) -> Self {
        Self(hex::encode(Sha256::digest(value)))
    }

    fn prefix(&self) -> String {
        format!("{PREFIX}{}/", self.0)
    }
}

impl Database {
    pub(crate) fn put_blob(&self, digest: &Digest, value: &str) -> Result<(), Error> {
        // A crash may have left some chunks, cut by another version's compressor.
        self.remove_blob(digest)?;
        let mut compressed = Vec::new();
        DeflateEncoder::new(value.as_bytes(), Compression::new(3)).read_to_end(&mut compressed)?;
        let prefix = digest.prefix();
        for (index, chunk) in compressed.chunks(CHUNK_BYTES).enumerate() {
            self.put(format!("{prefix}{index:08x}").as_bytes(), chunk)?;
        }
        Ok(())
    }

    pub(crate) fn get_blob(&self, digest: &Digest) -> Result<String, Error> {
        let mut compressed = Vec::new();
        for entry in self.scan(digest.prefix().as_bytes()) {
            compressed.extend_from_slice(&entry?.1);
        }
        let mut value = String::new();
        match DeflateDecoder::new(compressed.as_slice()).read_to_string(&mut value) {
            Ok(_) if Digest::of(&value) == *digest => Ok(value),
            _ => Err(Error::Damaged(format!("value {} is missing or fails its checksum", digest.0))),
        }
    }

    pub(crate) fn remove_blob(&self, digest: &Digest) -> Result<(), Error> {
        self.scan(digest.prefix().as_bytes()).try_for_each(|entry| self.remove(&entry?.0))
    }

    /// Removes what a publish wrote before a crash stopped it.
    pub(crate) fn remove_blobs_except(&self, live: &HashSet<&Digest>) -> Result<(), Error> {
        for entry in self.scan(PREFIX.as_bytes()) {
            let (key, _) = entry?;
            let digest = String::from_utf8_lossy(&key).split('/').nth(1).map(|hex| Digest(hex.to_owned()));
            if !digest.is_some_and(|digest| live.contains(&digest)) {
                self.remove(&key)?;
            }
        }
        Ok(())
    }
}
