//! Response bodies, built from parts that are kept and compressed once however many specs and pools share them.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;

use bytes::Bytes;
use flate2::write::GzEncoder;
use flate2::{Compress, Compression, Crc, FlushCompress};

const GZIP_HEADER: &[u8] = &[0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
const FINAL_EMPTY_BLOCK: [u8; 2] = [3, 0];
/// Resetting the compressor costs more than deflating a part this short could save.
const WORTH_DEFLATING_BYTES: u16 = 256;

#[derive(Clone)]
pub struct Payload {
    pub chunks: Arc<[Bytes]>,
    pub len: u64,
}

impl Payload {
    pub fn new(chunks: impl IntoIterator<Item = Bytes>) -> Self {
        let chunks: Arc<[Bytes]> = chunks.into_iter().filter(|chunk| !chunk.is_empty()).collect();
        Self { len: chunks.iter().map(|chunk| chunk.len() as u64).sum(), chunks }
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.chunks.concat()
    }
}

pub struct Body {
    pub plain: Payload,
    pub gzip: Payload,
}

/// For what is sent once. Setting up a compressor costs more than it could save of a single TLS record.
pub fn for_one_request(plain: Vec<u8>, gzip: bool) -> io::Result<Payload> {
    const ONE_RECORD_BYTES: u16 = 16_000;
    let bytes = match u16::try_from(plain.len()) {
        _ if !gzip => plain,
        Ok(len @ ..ONE_RECORD_BYTES) => {
            let mut crc = Crc::new();
            crc.update(&plain);
            [GZIP_HEADER, &stored_block(&plain, len), &gzip_end(&crc)].concat()
        }
        _ => {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&plain)?;
            encoder.finish()?
        }
    };
    Ok(Payload::new([bytes.into()]))
}

fn stored_block(bytes: &[u8], len: u16) -> Vec<u8> {
    [&[0][..], &len.to_le_bytes(), &(!len).to_le_bytes(), bytes].concat()
}

fn gzip_end(total: &Crc) -> Vec<u8> {
    [&FINAL_EMPTY_BLOCK[..], &total.sum().to_le_bytes(), &total.amount().to_le_bytes()].concat()
}

/// Remembers the parts of one publish.
pub struct BodyMaker {
    deflated: HashMap<Bytes, (Bytes, Crc)>,
    compressor: Compress,
}

impl BodyMaker {
    pub fn new() -> Self {
        Self { deflated: HashMap::new(), compressor: Compress::new(Compression::default(), false) }
    }

    /// Each part becomes deflate blocks that end on a byte and refer to nothing earlier, so together they are one gzip member.
    pub fn make(&mut self, parts: Vec<Vec<u8>>) -> io::Result<Body> {
        let (mut plain, mut gzip, mut total) = (Vec::new(), vec![Bytes::from_static(GZIP_HEADER)], Crc::new());
        for part in parts {
            if !self.deflated.contains_key(part.as_slice()) {
                let mut crc = Crc::new();
                crc.update(&part);
                let blocks = self.deflate(&part)?;
                self.deflated.insert(Bytes::copy_from_slice(&part), (Bytes::copy_from_slice(&blocks), crc));
            }
            if let Some((shared, (blocks, crc))) = self.deflated.get_key_value(part.as_slice()) {
                plain.push(shared.clone());
                gzip.push(blocks.clone());
                total.combine(crc);
            }
        }
        gzip.push(gzip_end(&total).into());
        Ok(Body { plain: Payload::new(plain), gzip: Payload::new(gzip) })
    }

    fn deflate(&mut self, part: &[u8]) -> io::Result<Vec<u8>> {
        if let Some(len) = u16::try_from(part.len()).ok().filter(|len| *len < WORTH_DEFLATING_BYTES) {
            return Ok(stored_block(part, len));
        }
        self.compressor.reset();
        let mut blocks = Vec::with_capacity(part.len() + part.len() / 8 + 64);
        self.compressor.compress_vec(part, &mut blocks, FlushCompress::Sync)?;
        let whole = self.compressor.total_in() == part.len() as u64 && blocks.len() < blocks.capacity();
        if whole { Ok(blocks) } else { Err(io::Error::other("deflate outgrew its bound")) }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn shared_parts_make_one_gzip_member_of_the_whole() {
        let mut random = fastrand::Rng::with_seed(1);
        let noise: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(200_000).collect();
        let text = b"a line that repeats\n".repeat(5_000);
        let mut maker = BodyMaker::new();
        let mut shared = Vec::new();
        for head in ["3.1.0", "3.2.0"] {
            let parts = vec![head.into(), text.clone(), Vec::new(), noise.clone(), text.clone(), b"}".to_vec()];
            let body = maker.make(parts.clone()).unwrap();
            let mut unzipped = Vec::new();
            flate2::read::GzDecoder::new(&body.gzip.to_vec()[..]).read_to_end(&mut unzipped).unwrap();
            assert!(unzipped == parts.concat() && body.plain.to_vec() == unzipped);
            assert!(body.gzip.len < 210_000);
            shared.push(body.plain.chunks[1].as_ptr());
        }
        assert_eq!(shared[0], shared[1]);
    }
}
