//! Decoding never makes a URL longer, and undoes encoding.
#![no_main]

use mcs_config::{data_url, decode_data_url};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let url = String::from_utf8_lossy(bytes);
    if let Ok(decoded) = decode_data_url(&url) {
        assert!(url.is_ascii() && decoded.len() < url.len());
    }
    assert_eq!(decode_data_url(&data_url(bytes)).as_deref(), Ok(bytes));
});
