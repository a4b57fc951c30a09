//! Other media types in an `Accept` header, and repeats, change nothing.
#![no_main]

use mcs_config::negotiate;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let header = String::from_utf8_lossy(bytes);
    assert_eq!(negotiate(&format!("text/html;q=2, {header}, */*, {header}")), negotiate(&header));
});
