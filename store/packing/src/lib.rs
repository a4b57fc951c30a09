//! Keeps many similar texts in little space. The overlays of one template differ in a few words, and the renders of
//! one pool in a few files.
//!
//! A text is packed once. A server keeps that form in memory, and its store writes the same form to disk.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};

use fastcdc::v2020::FastCDC;
use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict, uncompressed_size};

/// LZ4 can refer back this far, so a longer text is cut into pieces instead.
const LONGEST_PIECE_BYTES: usize = 64 << 10;
const USUAL_PIECE_BYTES: usize = 16 << 10;
const SHORTEST_PIECE_BYTES: usize = 4 << 10;
/// The hosts of several pools may take turns, and each pool needs a base of its own.
const BASES_KEPT: usize = 8;

/// Clones share their contents.
#[derive(Clone, Debug)]
pub enum PackedText {
    Whole(Arc<str>),
    /// The text is compressed with LZ4, with a text that is nearly the same as the dictionary.
    Difference {
        base: Arc<str>,
        difference: Arc<[u8]>,
    },
    /// The text is cut where its contents decide, so that an edit changes only the pieces that it touches.
    Pieces(Arc<[Arc<str>]>),
}

/// Remembers the texts that it has packed, so that later ones can share with them. Clones share their pieces.
#[derive(Clone, Default)]
pub struct Packer {
    /// These are the last few short texts that were like no other, newest first.
    bases: VecDeque<Arc<str>>,
    pieces: Arc<Mutex<HashSet<Arc<str>>>>,
}

impl Packer {
    pub fn pack(&mut self, text: &str) -> PackedText {
        if text.len() > LONGEST_PIECE_BYTES {
            return PackedText::Pieces(cut_into_pieces(text).into_iter().map(|piece| self.share(piece)).collect());
        }
        let most_difference = text.len() / 4;
        for base in &self.bases {
            if base.len().abs_diff(text.len()) >= most_difference {
                continue;
            }
            let difference = compress_prepend_size_with_dict(text.as_bytes(), base.as_bytes());
            if difference.len() < most_difference {
                return PackedText::Difference { base: base.clone(), difference: difference.into() };
            }
        }
        let whole = Arc::<str>::from(text);
        self.bases.push_front(whole.clone());
        self.bases.truncate(BASES_KEPT);
        PackedText::Whole(whole)
    }

    fn share(&self, piece: &str) -> Arc<str> {
        let mut known = self.pieces.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(shared) = known.get(piece) {
            return shared.clone();
        }
        let shared = Arc::<str>::from(piece);
        known.insert(shared.clone());
        shared
    }
}

impl PackedText {
    /// Packs a text that shares no memory with others. A store still keeps each of its pieces only once.
    pub fn alone(text: &str) -> Self {
        if text.len() <= LONGEST_PIECE_BYTES {
            return Self::Whole(text.into());
        }
        Self::Pieces(cut_into_pieces(text).into_iter().map(Arc::from).collect())
    }

    /// Returns `None` only for a difference that no [`Packer`] made.
    pub fn unpack(&self) -> Option<String> {
        match self {
            Self::Whole(text) => Some(text.to_string()),
            Self::Difference { base, difference } => apply_difference(base, difference),
            Self::Pieces(pieces) => Some(pieces.concat()),
        }
    }
}

/// Returns the text that the difference was made from, or `None` if the difference is damaged.
pub fn apply_difference(base: &str, difference: &[u8]) -> Option<String> {
    let (length, _) = uncompressed_size(difference).ok()?;
    // No text is that much longer than its base, and a damaged length must not be allocated.
    if length > 2 * base.len() {
        return None;
    }
    let bytes = decompress_size_prepended_with_dict(difference, base.as_bytes()).ok()?;
    String::from_utf8(bytes).ok()
}

fn cut_into_pieces(text: &str) -> Vec<&str> {
    let cuts =
        FastCDC::new(text.as_bytes(), SHORTEST_PIECE_BYTES as _, USUAL_PIECE_BYTES as _, LONGEST_PIECE_BYTES as _);
    let mut pieces = Vec::new();
    let mut start = 0;
    for cut in cuts {
        let end = text.floor_char_boundary(cut.offset + cut.length);
        pieces.push(&text[start..end]);
        start = end;
    }
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_text(random: &mut fastrand::Rng, letters: usize) -> String {
        (0..letters).map(|_| random.choice(['a', 'b', 'c', 'é', '→', '🦀', '\n']).unwrap()).collect()
    }

    #[test]
    fn edited_texts_of_any_length_come_back_as_they_were_and_share_with_the_first() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut packer = Packer::default();
        for letters in [0, 1, 1_000, 20_000, 200_000] {
            let template = random_text(&mut random, letters);
            let first = packer.pack(&template);
            let mut edited = template.clone();
            edited.insert_str(template.floor_char_boundary(letters / 2), "node-17");
            let second = packer.pack(&edited);
            assert_eq!(first.unpack(), Some(template));
            assert_eq!(second.unpack().as_ref(), Some(&edited));
            assert_eq!(PackedText::alone(&edited).unpack(), Some(edited));
            match (&first, &second) {
                (PackedText::Whole(_), PackedText::Whole(_)) => assert!(letters <= 1),
                (PackedText::Whole(whole), PackedText::Difference { base, .. }) => assert!(Arc::ptr_eq(whole, base)),
                (PackedText::Pieces(first), PackedText::Pieces(second)) => {
                    let is_new = |piece: &&Arc<str>| first.iter().all(|old| !Arc::ptr_eq(old, piece));
                    assert!(second.len() > 10 && second.iter().filter(is_new).count() <= 2);
                }
                _ => panic!("texts of {letters} letters are packed in unlike ways"),
            }
        }
    }

    #[test]
    fn a_damaged_difference_is_refused() {
        let base = "config of a host ".repeat(20);
        let difference = compress_prepend_size_with_dict(base.as_bytes(), base.as_bytes());
        assert_eq!(apply_difference(&base, &difference).as_ref(), Some(&base));
        assert_eq!(apply_difference(&base, &difference[..3]), None);
        assert_eq!(apply_difference(&base, &[&[0xff; 4], &difference[4..]].concat()), None);
    }
}
