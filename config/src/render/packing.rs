//! Keeps the texts of many overlays in little memory. Those of one template differ in a few words.

use std::sync::Arc;

use lz4_flex::block::{compress_with_dict, decompress_with_dict};

/// As far as LZ4 can refer back.
const LONGEST_BASE_BYTES: usize = 64 << 10;
/// The hosts of several pools may take turns.
const BASES_KEPT: usize = 8;

/// A text, as what it has beyond some other.
pub(super) struct PackedText {
    base: Arc<str>,
    /// Empty where the base is the text itself.
    difference: Box<[u8]>,
    length: usize,
}

/// Remembers the last few texts that were like no other.
#[derive(Default)]
pub struct Packer(Vec<Arc<str>>);

impl Packer {
    pub(super) fn pack(&mut self, text: &str) -> PackedText {
        let (length, is_small) = (text.len(), text.len() <= LONGEST_BASE_BYTES);
        let mut tries =
            self.0.iter().rev().filter(|base| is_small && base.len().abs_diff(length) < length / 4).map(|base| {
                PackedText {
                    base: base.clone(),
                    difference: compress_with_dict(text.as_bytes(), base.as_bytes())[..].into(),
                    length,
                }
            });
        tries.find(|packed| packed.difference.len() < length / 4).unwrap_or_else(|| {
            let base = Arc::<str>::from(text);
            self.0.extend(is_small.then(|| base.clone()));
            self.0.drain(..self.0.len().saturating_sub(BASES_KEPT));
            PackedText { base, difference: Box::default(), length }
        })
    }
}

impl PackedText {
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn base(&self) -> Option<&str> {
        (!self.difference.is_empty()).then_some(&self.base)
    }

    /// It cannot fail on what `pack` made.
    pub fn unpack(&self) -> String {
        if self.difference.is_empty() {
            return self.base.to_string();
        }
        let bytes = decompress_with_dict(&self.difference, self.length, self.base.as_bytes()).unwrap_or_default();
        String::from_utf8(bytes).unwrap_or_default()
    }
}
