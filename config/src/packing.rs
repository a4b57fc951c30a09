//! Keeps many texts in little memory. The overlays of one template differ in a few words.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use fastcdc::v2020::FastCDC;
use lz4_flex::block::{compress_with_dict, decompress_with_dict};

/// As far as LZ4 can refer back.
const LONGEST_BASE_BYTES: usize = 64 << 10;
/// The hosts of several pools may take turns.
const BASES_KEPT: usize = 8;

#[derive(Debug)]
pub(crate) enum PackedText {
    /// What it has beyond some other text. That is empty where it is the other.
    Difference { base: Arc<str>, difference: Box<[u8]>, length: usize },
    /// Cut where its contents decide, so that texts with a common part share the pieces of that.
    Pieces(Box<[Arc<[u8]>]>),
}

/// Its clones share the pieces of long texts.
#[derive(Clone, Default)]
pub struct Packer {
    /// The last few short texts that were like no other.
    bases: Vec<Arc<str>>,
    pieces: Arc<Mutex<HashSet<Arc<[u8]>>>>,
}

impl Packer {
    pub(crate) fn pack(&mut self, text: &str) -> PackedText {
        let length = text.len();
        if length > LONGEST_BASE_BYTES {
            let cuts = FastCDC::new(text.as_bytes(), 4 << 10, 16 << 10, 64 << 10);
            return PackedText::Pieces(
                cuts.map(|cut| self.shared(&text.as_bytes()[cut.offset..][..cut.length])).collect(),
            );
        }
        let alike = self.bases.iter().rev().filter(|base| base.len().abs_diff(length) < length / 4);
        let mut tries =
            alike.map(|base| (base.clone(), Box::from(&compress_with_dict(text.as_bytes(), base.as_bytes())[..])));
        let (base, difference) =
            tries.find(|(_, difference): &(_, Box<[u8]>)| difference.len() < length / 4).unwrap_or_else(|| {
                self.bases.drain(..self.bases.len().saturating_sub(BASES_KEPT - 1));
                (self.bases.push_mut(text.into()).clone(), Box::default())
            });
        PackedText::Difference { base, difference, length }
    }

    fn shared(&self, piece: &[u8]) -> Arc<[u8]> {
        let mut known = self.pieces.lock().unwrap_or_else(PoisonError::into_inner);
        known.get(piece).cloned().unwrap_or_else(|| {
            let piece = Arc::<[u8]>::from(piece);
            known.insert(piece.clone());
            piece
        })
    }
}

impl PackedText {
    pub fn len(&self) -> usize {
        match self {
            Self::Difference { length, .. } => *length,
            Self::Pieces(pieces) => pieces.iter().map(|piece| piece.len()).sum(),
        }
    }

    pub fn base(&self) -> Option<&str> {
        match self {
            Self::Difference { base, difference, .. } if !difference.is_empty() => Some(base),
            _ => None,
        }
    }

    /// It cannot fail on what `pack` made.
    pub fn unpack(&self) -> String {
        let bytes = match self {
            Self::Difference { base, difference, .. } if difference.is_empty() => return base.to_string(),
            Self::Difference { base, difference, length } => {
                match decompress_with_dict(difference, *length, base.as_bytes()) {
                    Ok(bytes) => bytes,
                    // Only `pack` makes a difference, from this very base, so this cannot happen.
                    Err(_) => return String::new(),
                }
            }
            Self::Pieces(pieces) => pieces.concat(),
        };
        // These are the bytes of the text that was packed, so nothing is ever replaced.
        match String::from_utf8(bytes) {
            Ok(text) => text,
            Err(error) => String::from_utf8_lossy(error.as_bytes()).into_owned(),
        }
    }
}
