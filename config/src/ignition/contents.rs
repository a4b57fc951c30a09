//! Decodes inline contents, and finds what Ignition's validator lets through but a host is sure to fail on.

use std::io::{self, Read, Write};

use flate2::bufread::MultiGzDecoder;
use serde_json::Value;
use sha2::{Digest, Sha256, Sha512};

use super::validate::resources;
use super::{PathTree, decode_data_url, nodes};
use crate::finding::shortened;
use crate::limits::{MAX_DECOMPRESSED_BYTES, MIB};
use crate::schema::{At, Problems, entry_id, text_of};

pub const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// The number of bytes that may still be decompressed for one config.
pub struct Budget(u64);

impl Default for Budget {
    fn default() -> Self {
        Self(MAX_DECOMPRESSED_BYTES)
    }
}

enum ExpandError {
    NotGzip,
    OverBudget,
}

/// Returns the bytes that a host would write, if the source is inline and sound.
pub fn decoded(resource: &Value, budget: &mut Budget) -> Option<Vec<u8>> {
    let data = match resource["source"].as_str()? {
        "" => return Some(Vec::new()),
        source => decode_data_url(source).ok()?,
    };
    let mut bytes = Vec::new();
    expand(resource, &data, budget, &mut bytes).ok()?;
    Some(bytes)
}

/// Returns the first `length` of the bytes that a host would write.
pub fn head(resource: &Value, length: usize) -> Option<Vec<u8>> {
    let source = resource["source"].as_str()?;
    if resource["compression"] != "gzip" {
        let mut data = super::data_url::decode_start(source, length).ok()?;
        data.truncate(length);
        return Some(data);
    }
    let data = decode_data_url(source).ok()?;
    let mut head = Vec::new();
    MultiGzDecoder::new(&*data).take(length as u64).read_to_end(&mut head).ok()?;
    Some(head)
}

/// Writes `data` to `out`, and decompresses it on the way if the resource says that it is gzip.
fn expand(resource: &Value, data: &[u8], budget: &mut Budget, out: &mut dyn Write) -> Result<(), ExpandError> {
    if resource["compression"] != "gzip" {
        return out.write_all(data).map_err(|_| ExpandError::OverBudget);
    }
    // The extra byte tells contents that pass the budget from contents that just fill it.
    let mut limited = MultiGzDecoder::new(data).take(budget.0 + 1);
    let copied = io::copy(&mut limited, out);
    budget.0 = limited.limit().saturating_sub(1);
    if limited.limit() == 0 {
        return Err(ExpandError::OverBudget);
    }
    if copied.is_err() || data.is_empty() {
        return Err(ExpandError::NotGzip);
    }
    Ok(())
}

pub fn check_on_host(config: &Value, problems: &mut Problems) {
    check_nothing_beneath_files(config, problems);
    let mut budget = Budget::default();
    for resource in resources(config) {
        match check_contents(resource, &mut budget, problems) {
            Ok(()) => {}
            Err(ExpandError::NotGzip) => {
                problems.error(resource.get("source"), "compression says gzip, but the data is not whole gzip");
            }
            Err(ExpandError::OverBudget) => {
                let limit = MAX_DECOMPRESSED_BYTES / MIB;
                problems.error(resource, format!("the config decompresses past the limit of {limit} MiB"));
                return;
            }
        }
    }
}

fn check_contents(resource: At, budget: &mut Budget, problems: &mut Problems) -> Result<(), ExpandError> {
    let hash = resource.get("verification").get("hash");
    if !hash.is_set() && resource.get("compression").text() != "gzip" {
        return Ok(());
    }
    let Ok(data) = decode_data_url(resource.get("source").text()) else { return Ok(()) };
    let (actual, stated) = match hash.text().split_once('-') {
        Some(("sha256", stated)) => (digest::<Sha256>(resource.value, &data, budget)?, stated),
        Some(("sha512", stated)) => (digest::<Sha512>(resource.value, &data, budget)?, stated),
        _ => return expand(resource.value, &data, budget, &mut io::sink()),
    };
    let cause = if data.starts_with(GZIP_MAGIC) && resource.get("compression").text() != "gzip" {
        "it is not the hash of the contents, which look like gzip; should compression say gzip?"
    } else {
        "it is not the hash of the contents, decoded and decompressed"
    };
    problems.error_if(!actual.eq_ignore_ascii_case(stated), hash, cause);
    Ok(())
}

fn digest<D: Digest + Write>(resource: &Value, data: &[u8], budget: &mut Budget) -> Result<String, ExpandError> {
    let mut hasher = D::new();
    expand(resource, data, budget, &mut hasher)?;
    Ok(hex::encode(hasher.finalize()))
}

pub fn check_nothing_beneath_files(config: &Value, problems: &mut Problems) {
    let paths = nodes(config).filter(|(list, _)| *list == "files").map(|(_, file)| text_of(&file.value["path"]));
    let files: PathTree<&str> = paths.filter(|path| !path.is_empty()).map(|path| (path, path)).collect();
    for (_, node) in nodes(config) {
        if let Some(file) = files.above(node.get("path").text()).next() {
            let cause = format!("it lies beneath the file {}", shortened(file));
            problems.error(node, cause).other = Some(entry_id("file", file));
        }
    }
}
