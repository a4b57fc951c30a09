//! Compresses response bodies.

use std::io::{self, Write};

use flate2::write::GzEncoder;
use flate2::{Compression, Crc};

const GZIP_HEADER: &[u8] = &[0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
/// Setting up a compressor costs more than it could save of a single TLS record.
const ONE_RECORD_BYTES: usize = 16_000;
/// A host waits 10 s for its answer.
const LARGEST_WORTH_EFFORT_BYTES: usize = 8 << 20;

pub fn gzip(plain: &[u8], is_for_many: bool) -> io::Result<Vec<u8>> {
    if plain.len() < ONE_RECORD_BYTES {
        let (mut crc, mut member) = (Crc::new(), GZIP_HEADER.to_vec());
        crc.update(plain);
        mcs_store::deflate_uncompressed(plain, &mut member);
        member.extend([crc.sum(), crc.amount()].map(u32::to_le_bytes).as_flattened());
        return Ok(member);
    }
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
        for length in [0, 1, 15_999, 16_000, 70_000] {
            let (plain, mut unzipped) = (vec![b'a'; length], Vec::new());
            flate2::read::GzDecoder::new(&gzip(&plain, true).unwrap()[..]).read_to_end(&mut unzipped).unwrap();
            assert!(unzipped == plain, "{length}");
        }
    }
}
