//! Keeps large values as blobs, which are named by their contents and verified when they are read.
//!
//! sled moves a large value into a file of its own, which it never syncs and is slow to delete. So a blob's bytes are
//! spread over many keys.

use std::collections::hash_map::Entry;
use std::io::{Read, Write};

use flate2::Compression;
use flate2::bufread::DeflateDecoder;
use flate2::write::DeflateEncoder;
use hex::FromHex;

use crate::table::Table;
use crate::{Digest, Error};

const PREFIX: &str = "blob/";
/// With its header, a chunk of this size fills 2.5 KiB of sled's memory.
const CHUNK_BYTES: usize = 2528;
/// Higher levels take far longer, and gain little on configs.
pub(crate) const USUAL_COMPRESSION: Compression = Compression::new(2);
/// No deflate stream starts with either of these marks.
const DIFFERENCE_MARK: u8 = 0xff;
const PIECES_MARK: u8 = 0xfe;
const BASES_KEPT: usize = 256;

/// How a blob's bytes are laid out. The other blobs that one names are its parts, and each of those is deflated.
enum Layout<'a> {
    Deflated(&'a [u8]),
    Difference { base: Digest, difference: &'a [u8] },
    Pieces(Vec<Digest>),
}

impl<'a> Layout<'a> {
    fn of(stored: &'a [u8]) -> Self {
        match stored {
            [DIFFERENCE_MARK, rest @ ..] if let Some((base, difference)) = rest.split_first_chunk() => {
                Self::Difference { base: Digest(*base), difference }
            }
            [PIECES_MARK, rest @ ..] => {
                let (digests, _) = rest.as_chunks();
                Self::Pieces(digests.iter().copied().map(Digest).collect())
            }
            _ => Self::Deflated(stored),
        }
    }

    fn into_parts(self) -> Vec<Digest> {
        match self {
            Self::Deflated(_) => Vec::new(),
            Self::Difference { base, .. } => vec![base],
            Self::Pieces(pieces) => pieces,
        }
    }
}

impl Table {
    pub fn put_deflated(&mut self, digest: &Digest, value: &str, level: Compression) -> Result<(), Error> {
        let mut encoder = DeflateEncoder::new(Vec::new(), level);
        encoder.write_all(value.as_bytes())?;
        self.put_chunks(digest, &encoder.finish()?)
    }

    /// The caller must keep the base for as long as this blob.
    pub fn put_difference(&mut self, digest: &Digest, base: &Digest, difference: &[u8]) -> Result<(), Error> {
        let mut stored = vec![DIFFERENCE_MARK];
        stored.extend_from_slice(&base.0);
        stored.extend_from_slice(difference);
        self.put_chunks(digest, &stored)
    }

    /// The caller must keep the pieces for as long as this blob.
    pub fn put_pieces(&mut self, digest: &Digest, pieces: &[Digest]) -> Result<(), Error> {
        let mut stored = vec![PIECES_MARK];
        for piece in pieces {
            stored.extend_from_slice(&piece.0);
        }
        self.put_chunks(digest, &stored)
    }

    pub fn put_chunks(&mut self, digest: &Digest, stored: &[u8]) -> Result<(), Error> {
        let prefix = prefix_of(digest);
        for (index, chunk) in stored.chunks(CHUNK_BYTES).enumerate() {
            self.set(format!("{prefix}{index:08x}"), Some(chunk.to_vec()))?;
        }
        Ok(())
    }

    pub fn get_blob(&self, digest: &Digest) -> Result<String, Error> {
        self.decode(digest, &Layout::of(&self.chunks_of(digest)?))
    }

    /// Returns the blob's parts, which the caller must verify too. Many blobs share their pieces, so those are not read
    /// here.
    pub fn verify_blob(&self, digest: &Digest) -> Result<Vec<Digest>, Error> {
        let stored = self.chunks_of(digest)?;
        let layout = Layout::of(&stored);
        if !matches!(layout, Layout::Pieces(_)) {
            self.decode(digest, &layout)?;
        }
        Ok(layout.into_parts())
    }

    pub fn parts_of(&self, digest: &Digest) -> Result<Vec<Digest>, Error> {
        Ok(Layout::of(&self.chunks_of(digest)?).into_parts())
    }

    fn decode(&self, digest: &Digest, layout: &Layout) -> Result<String, Error> {
        let value = match layout {
            Layout::Deflated(stored) => inflate(stored),
            Layout::Difference { base, difference } => self.apply_difference(base, difference)?,
            Layout::Pieces(pieces) => self.join(pieces)?,
        };
        verified(digest, value)
    }

    /// Thousands of overlays have the same base, so the last few bases are kept.
    fn apply_difference(&self, base: &Digest, difference: &[u8]) -> Result<Option<String>, Error> {
        let mut known_bases = self.bases.borrow_mut();
        if known_bases.len() >= BASES_KEPT {
            known_bases.clear();
        }
        let base_text = match known_bases.entry(base.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(verified(base, inflate(&self.chunks_of(base)?))?),
        };
        Ok(mcs_packing::apply_difference(base_text, difference))
    }

    fn join(&self, pieces: &[Digest]) -> Result<Option<String>, Error> {
        let mut value = String::new();
        for piece in pieces {
            let Some(text) = inflate(&self.chunks_of(piece)?) else { return Ok(None) };
            value.push_str(&text);
        }
        Ok(Some(value))
    }

    /// Returns the blob's bytes as they are stored.
    pub fn chunks_of(&self, digest: &Digest) -> Result<Vec<u8>, Error> {
        let mut stored = Vec::new();
        self.scan(&prefix_of(digest), |_, chunk| {
            stored.extend_from_slice(chunk);
            Ok(())
        })?;
        Ok(stored)
    }

    pub fn remove_blob(&mut self, digest: &Digest) -> Result<(), Error> {
        for key in self.keys(&prefix_of(digest))? {
            self.set(key, None)?;
        }
        Ok(())
    }

    pub fn remove_blobs_except(&mut self, is_used: impl Fn(&Digest) -> bool) -> Result<(), Error> {
        for key in self.keys(PREFIX)? {
            if !digest_in(&key).is_some_and(|digest| is_used(&digest)) {
                self.set(key, None)?;
            }
        }
        Ok(())
    }
}

/// A chunk's key is `blob/DIGEST/NUMBER`.
fn prefix_of(digest: &Digest) -> String {
    format!("{PREFIX}{digest}/")
}

fn digest_in(key: &str) -> Option<Digest> {
    let (hex, _number) = key.strip_prefix(PREFIX)?.split_once('/')?;
    FromHex::from_hex(hex).ok().map(Digest)
}

fn inflate(stored: &[u8]) -> Option<String> {
    let mut value = String::new();
    DeflateDecoder::new(stored).read_to_string(&mut value).ok()?;
    Some(value)
}

/// `value` is `None` if the blob could not be decoded.
fn verified(digest: &Digest, value: Option<String>) -> Result<String, Error> {
    match value {
        Some(value) if Digest::of(&value) == *digest => Ok(value),
        _ => Err(Error::Damaged(format!("value {digest} is missing or fails its checksum"))),
    }
}
