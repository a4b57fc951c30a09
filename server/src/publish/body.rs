//! Compresses response bodies.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;

/// A host waits 10 s for its answer.
const LARGEST_WORTH_EFFORT_BYTES: usize = 8 << 20;

pub fn gzip(plain: &[u8], is_for_many: bool) -> io::Result<Vec<u8>> {
    // Level 1 makes base64 larger.
    let level = if is_for_many && plain.len() <= LARGEST_WORTH_EFFORT_BYTES { 6 } else { 2 };
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(level));
    encoder.write_all(plain)?;
    encoder.finish()
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn any_length_is_one_whole_gzip_member() {
        for length in [0, 1, 70_000] {
            let (plain, mut unzipped) = (vec![b'a'; length], Vec::new());
            flate2::read::GzDecoder::new(&gzip(&plain, true).unwrap()[..]).read_to_end(&mut unzipped).unwrap();
            assert!(unzipped == plain, "{length}");
        }
    }
}
