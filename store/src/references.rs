//! Tracks which blobs are in use, and which others each is made from.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};

use flate2::Compression;
use mcs_packing::PackedText;

use crate::blob::USUAL_COMPRESSION;
use crate::table::Table;
use crate::{Digest, Error};

/// So large a config holds archives or programs, which take seconds to become a quarter smaller.
const LARGEST_COMPRESSED_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(crate) struct References(HashMap<Digest, Blob>);

#[derive(Default)]
struct Blob {
    /// How many keys and other blobs name this blob.
    count: u32,
    /// Whether the blob is stored as a difference or as pieces. Its own value names those.
    has_parts: bool,
}

impl References {
    pub fn has(&self, digest: &Digest) -> bool {
        self.0.contains_key(digest)
    }

    pub fn digests(&self) -> impl Iterator<Item = &Digest> {
        self.0.keys()
    }

    pub fn refer_to(&mut self, digest: &Digest) {
        self.0.entry(digest.clone()).or_default().count += 1;
    }

    /// Verifies every blob, and counts the references to their parts. Every key must have been counted before.
    pub fn verify(&mut self, table: &Table) -> Result<(), Error> {
        let named_by_keys = Vec::from_iter(self.digests().cloned());
        let mut all_parts = HashSet::new();
        for digest in named_by_keys {
            let parts = table.verify_blob(&digest)?;
            self.note_parts(digest, &parts);
            all_parts.extend(parts);
        }
        for part in &all_parts {
            if !table.verify_blob(part)?.is_empty() {
                return Err(Error::Damaged("a part of a value has parts of its own".into()));
            }
        }
        Ok(())
    }

    /// Stores a value unless it is there already. No key names it yet.
    pub fn add(&mut self, table: &mut Table, digest: &Digest, value: &PackedText) -> Result<(), Error> {
        if self.has(digest) {
            return Ok(());
        }
        let parts = match value {
            PackedText::Whole(text) => return self.add_deflated(table, digest, text, USUAL_COMPRESSION),
            PackedText::Difference { base, .. } => std::slice::from_ref(base),
            PackedText::Pieces(pieces) => pieces,
        };
        let part_digests = Vec::from_iter(parts.iter().map(|part| Digest::of(part)));
        // A part has no parts of its own, so that no read must follow a chain.
        let cannot_be_a_part = |part: &Digest| part == digest || self.0.get(part).is_some_and(|blob| blob.has_parts);
        if part_digests.iter().any(cannot_be_a_part) {
            let text = value.unpack().ok_or_else(|| Error::Damaged(format!("value {digest} cannot be unpacked")))?;
            return self.add_deflated(table, digest, &text, USUAL_COMPRESSION);
        }

        let total_bytes: usize = parts.iter().map(|part| part.len()).sum();
        let level = if total_bytes > LARGEST_COMPRESSED_BYTES { Compression::none() } else { USUAL_COMPRESSION };
        // The parts are written in the order of their keys, as sled's cache holds few pages.
        for (part_digest, part) in BTreeMap::from_iter(part_digests.iter().zip(parts)) {
            self.add_deflated(table, part_digest, part, level)?;
        }
        if let PackedText::Difference { difference, .. } = value
            && let [base] = &part_digests[..]
        {
            table.put_difference(digest, base, difference)?;
        } else {
            table.put_pieces(digest, &part_digests)?;
        }
        self.note_parts(digest.clone(), &part_digests);
        Ok(())
    }

    fn add_deflated(
        &mut self,
        table: &mut Table,
        digest: &Digest,
        text: &str,
        level: Compression,
    ) -> Result<(), Error> {
        if let Entry::Vacant(place) = self.0.entry(digest.clone()) {
            table.put_deflated(digest, text, level)?;
            place.insert(Blob::default());
        }
        Ok(())
    }

    fn note_parts(&mut self, digest: Digest, parts: &[Digest]) {
        for part in parts {
            self.refer_to(part);
        }
        self.0.entry(digest).or_default().has_parts = !parts.is_empty();
    }

    /// Takes one reference from each of the blobs, and removes the blobs that nothing names any more.
    pub fn release(&mut self, table: &mut Table, mut digests: Vec<Digest>) -> Result<(), Error> {
        digests.sort();
        while let Some(digest) = digests.pop() {
            let Entry::Occupied(mut blob) = self.0.entry(digest.clone()) else { continue };
            blob.get_mut().count -= 1;
            if blob.get().count == 0 {
                if blob.remove().has_parts {
                    digests.extend(table.parts_of(&digest)?);
                }
                table.remove_blob(&digest)?;
            }
        }
        Ok(())
    }
}
