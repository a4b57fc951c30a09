//! Tracks which blobs are in use, and which others each is made from.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};

use crate::blob::{LARGEST_PIECE_BYTES, cut_into_pieces};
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

    /// Stores a value unless it is there already. No key names it yet. `base` is a text that it is nearly the same as.
    pub fn add(&mut self, table: &mut Table, digest: &Digest, value: &str, base: Option<&str>) -> Result<(), Error> {
        if self.has(digest) {
            return Ok(());
        }
        let parts = if value.len() > LARGEST_PIECE_BYTES {
            cut_into_pieces(value)
        } else if let Some(base) = base
            && value.len() <= 2 * base.len()
        {
            vec![base]
        } else {
            Vec::new()
        };
        let digests = Vec::from_iter(parts.iter().map(|part| Digest::of(part)));
        let cannot_be_a_part = |part: &Digest| part == digest || self.0.get(part).is_some_and(|blob| blob.has_parts);
        if parts.is_empty() || digests.iter().any(cannot_be_a_part) {
            return self.add_whole(table, digest, value, Table::put_blob);
        }
        let put = if value.len() > LARGEST_COMPRESSED_BYTES { Table::put_uncompressed } else { Table::put_blob };
        // The parts are written in the order of their keys, as sled's cache holds few pages.
        let in_order = BTreeMap::from_iter(digests.iter().zip(&parts));
        for (part_digest, part) in in_order {
            self.add_whole(table, part_digest, part, put)?;
        }
        match (&digests[..], &parts[..]) {
            ([base], [text]) => table.put_difference(digest, value, (base, text))?,
            _ => table.put_pieces(digest, &digests)?,
        }
        self.note_parts(digest.clone(), &digests);
        Ok(())
    }

    fn add_whole(
        &mut self,
        table: &mut Table,
        digest: &Digest,
        value: &str,
        put: fn(&mut Table, &Digest, &str) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if let Entry::Vacant(place) = self.0.entry(digest.clone()) {
            put(table, digest, value)?;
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
