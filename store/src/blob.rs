//! Large values: compressed, addressed by content, cut into chunks and verified on read.
//!
//! sled moves a large value into a file of its own, which it never syncs and is slow to delete.

use std::collections::hash_map::Entry;
use std::io::{self, BufWriter, IntoInnerError, Read, Write};

use fastcdc::v2020::FastCDC;
use flate2::Compression;
use flate2::bufread::DeflateDecoder;
use flate2::write::DeflateEncoder;
use hex::FromHex;
use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict, uncompressed_size};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::Error;
use crate::table::Table;

const PREFIX: &str = "blob/";
/// sled keeps some 2,000 in memory, and with its header each takes 2.5 KiB there.
const CHUNK_BYTES: usize = 2528;
/// No deflate stream starts with either.
const DIFFERENCE_MARK: u8 = 0xff;
const PIECES_MARK: u8 = 0xfe;
pub(crate) const LARGEST_PIECE_BYTES: usize = 64 << 10;
const BASES_KEPT: usize = 256;

/// The SHA-256 of a value. It is stored in hex.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "hex")] [u8; 32]);

impl From<[u8; 32]> for Digest {
    fn from(sha256: [u8; 32]) -> Self {
        Self(sha256)
    }
}

impl Digest {
    pub fn of(value: &str) -> Self {
        Self(Sha256::digest(value).into())
    }

    fn prefix(&self) -> String {
        format!("{PREFIX}{}/", hex::encode(self.0))
    }
}

impl Table {
    pub fn put_uncompressed(&mut self, digest: &Digest, value: &str) -> Result<(), Error> {
        let mut framed = Vec::new();
        deflate_uncompressed(value.as_bytes(), &mut framed);
        self.put_chunks(digest, &framed)
    }

    /// Without ever holding its text.
    pub fn put_json(&mut self, value: &impl Serialize) -> Result<Digest, Error> {
        let mut out = BufWriter::new(Hashed(Sha256::new(), self.take_encoder()));
        serde_json::to_writer(&mut out, value).map_err(Error::from_json)?;
        let Hashed(hasher, encoder) = out.into_inner().map_err(IntoInnerError::into_error)?;
        let (digest, compressed) = (Digest(hasher.finalize().into()), self.encoder.insert(encoder).reset(Vec::new())?);
        self.put_chunks(&digest, &compressed).map(|()| digest)
    }

    fn take_encoder(&mut self) -> DeflateEncoder<Vec<u8>> {
        self.encoder.take().unwrap_or_else(|| DeflateEncoder::new(Vec::new(), Compression::new(2)))
    }

    pub fn put_blob(&mut self, digest: &Digest, value: &str) -> Result<(), Error> {
        let mut encoder = self.take_encoder();
        encoder.write_all(value.as_bytes())?;
        let compressed = self.encoder.insert(encoder).reset(Vec::new())?;
        self.put_chunks(digest, &compressed)
    }

    /// As what it has beyond another blob, which must itself be whole and must be kept. Thousands of hosts share a template.
    pub fn put_difference(&mut self, digest: &Digest, value: &str, base: (&Digest, &str)) -> Result<(), Error> {
        let difference = compress_prepend_size_with_dict(value.as_bytes(), base.1.as_bytes());
        self.put_chunks(digest, &[&[DIFFERENCE_MARK][..], &base.0.0, &difference].concat())
    }

    /// As other blobs one after another, which must be kept. Pools and their renders share most of their files.
    pub fn put_pieces(&mut self, digest: &Digest, pieces: &[Digest]) -> Result<(), Error> {
        self.put_chunks(
            digest,
            &Vec::from_iter([PIECES_MARK].into_iter().chain(pieces.iter().flat_map(|piece| piece.0))),
        )
    }

    pub fn put_chunks(&mut self, digest: &Digest, bytes: &[u8]) -> Result<(), Error> {
        let (prefix, mut chunks) = (digest.prefix(), bytes.chunks(CHUNK_BYTES).enumerate());
        chunks.try_for_each(|(index, chunk)| self.set(format!("{prefix}{index:08x}"), Some(chunk.to_vec())))
    }

    pub fn get_blob(&self, digest: &Digest) -> Result<String, Error> {
        let stored = self.chunks_of(digest)?;
        let Some(pieces) = pieces_in(&stored) else { return Ok(self.decode(digest, &stored)?.0) };
        let mut value = String::new();
        for piece in pieces {
            value += &inflated(&self.chunks_of(&piece)?).unwrap_or_default();
        }
        verified(digest, Some(value))
    }

    /// Returns the blobs that it is made from, which must be verified too.
    pub fn verify_blob(&self, digest: &Digest) -> Result<Vec<Digest>, Error> {
        let stored = self.chunks_of(digest)?;
        pieces_in(&stored).map_or_else(|| Ok(Vec::from_iter(self.decode(digest, &stored)?.1)), Ok)
    }

    pub fn parts_of(&self, digest: &Digest) -> Result<Vec<Digest>, Error> {
        let stored = self.chunks_of(digest)?;
        Ok(pieces_in(&stored).unwrap_or_else(|| Vec::from_iter(difference_in(&stored).map(|(base, _)| base))))
    }

    /// With its base.
    fn decode(&self, digest: &Digest, stored: &[u8]) -> Result<(String, Option<Digest>), Error> {
        let Some((base, difference)) = difference_in(stored) else {
            return Ok((verified(digest, inflated(stored))?, None));
        };
        let mut known = self.bases.borrow_mut();
        if known.len() >= BASES_KEPT {
            known.clear();
        }
        let text = match known.entry(base.clone()) {
            Entry::Occupied(text) => text.into_mut(),
            Entry::Vacant(place) => place.insert(verified(&base, inflated(&self.chunks_of(&base)?))?),
        };
        // A damaged length must not be allocated.
        let is_plausible = uncompressed_size(difference).is_ok_and(|(length, _)| length <= 2 * text.len());
        let bytes =
            is_plausible.then(|| decompress_size_prepended_with_dict(difference, text.as_bytes()).ok()).flatten();
        Ok((verified(digest, bytes.and_then(|bytes| String::from_utf8(bytes).ok()))?, Some(base)))
    }

    pub fn chunks_of(&self, digest: &Digest) -> Result<Vec<u8>, Error> {
        let mut stored = Vec::new();
        self.scan(&digest.prefix(), |_, chunk| {
            stored.extend_from_slice(chunk);
            Ok(())
        })?;
        Ok(stored)
    }

    pub fn remove_blob(&mut self, digest: &Digest) -> Result<(), Error> {
        self.keys(&digest.prefix())?.into_iter().try_for_each(|key| self.set(key, None))
    }

    pub fn remove_blobs_except(&mut self, is_used: impl Fn(&Digest) -> bool) -> Result<(), Error> {
        let is_unused = |key: &String| {
            let sha256 = key.split('/').nth(1).and_then(|hex| FromHex::from_hex(hex).ok());
            !sha256.is_some_and(|sha256| is_used(&Digest(sha256)))
        };
        self.keys(PREFIX)?.into_iter().filter(is_unused).try_for_each(|key| self.set(key, None))
    }
}

struct Hashed(Sha256, DeflateEncoder<Vec<u8>>);

impl Write for Hashed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        self.1.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Appends a deflate stream of stored blocks. An encoder takes longer to set up than a short value to write.
fn deflate_uncompressed(mut bytes: &[u8], out: &mut Vec<u8>) {
    loop {
        let length = u16::try_from(bytes.len()).unwrap_or(u16::MAX);
        let block = bytes.split_off(..length.into()).unwrap_or_default();
        out.push(bytes.is_empty().into());
        out.extend([length, !length].map(u16::to_le_bytes).as_flattened());
        out.extend_from_slice(block);
        if bytes.is_empty() {
            return;
        }
    }
}

/// Where its contents decide, so that an edit changes only the pieces that it touches.
pub(crate) fn cut_into_pieces(value: &str) -> Vec<&str> {
    let (cuts, mut start) = (FastCDC::new(value.as_bytes(), 4 << 10, 16 << 10, LARGEST_PIECE_BYTES as _), 0);
    let ends = cuts.map(|cut| value.floor_char_boundary(cut.offset + cut.length));
    ends.map(|end| &value[std::mem::replace(&mut start, end)..end]).collect()
}

/// After its base.
fn difference_in(stored: &[u8]) -> Option<(Digest, &[u8])> {
    stored.strip_prefix(&[DIFFERENCE_MARK])?.split_first_chunk().map(|(base, rest)| (Digest(*base), rest))
}

fn pieces_in(stored: &[u8]) -> Option<Vec<Digest>> {
    Some(stored.strip_prefix(&[PIECES_MARK])?.as_chunks().0.iter().copied().map(Digest).collect())
}

fn inflated(stored: &[u8]) -> Option<String> {
    let mut value = String::new();
    DeflateDecoder::new(stored).read_to_string(&mut value).ok().map(|_| value)
}

fn verified(digest: &Digest, value: Option<String>) -> Result<String, Error> {
    let damaged = || Error::Damaged(format!("value {} is missing or fails its checksum", hex::encode(digest.0)));
    value.filter(|value| Digest::of(value) == *digest).ok_or_else(damaged)
}
