//! Keeps a value of the fleet's in a ConfigMap: as JSON that people can read, or compressed once that does not fit.

use std::io::Write;

use anyhow::Result;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::kubernetes::names::FLEET_LABEL;
use crate::kubernetes::{Cluster, named};

const TEXT_KEY: &str = "notes.json";
const COMPRESSED_KEY: &str = "notes.json.gz";
/// Kubernetes takes 1 MiB. The rest is room for a token that a command adds.
const MOST_BYTES: usize = 1000 << 10;

pub(super) fn contents_of<T: DeserializeOwned + Default>(map: &ConfigMap) -> T {
    let text = map.data.as_ref().and_then(|data| data.get(TEXT_KEY));
    let compressed = map.binary_data.as_ref().and_then(|data| data.get(COMPRESSED_KEY));
    let contents = match (text, compressed) {
        (Some(text), _) => serde_json::from_str(text).ok(),
        (None, Some(ByteString(bytes))) => {
            let text = std::io::read_to_string(GzDecoder::new(bytes.as_slice()));
            text.ok().and_then(|text| serde_json::from_str(&text).ok())
        }
        (None, None) => None,
    };
    // What someone has damaged is written again from what the replicas know.
    contents.unwrap_or_default()
}

pub(super) fn is_too_large(contents: &impl Serialize) -> Result<bool> {
    let compressed = encode(contents)?.binary_data.unwrap_or_default();
    Ok(compressed.values().any(|ByteString(bytes)| bytes.len() > MOST_BYTES))
}

fn encode(contents: &impl Serialize) -> Result<ConfigMap> {
    let text = serde_json::to_string(contents)?;
    if text.len() <= MOST_BYTES {
        return Ok(ConfigMap { data: Some([(TEXT_KEY.to_owned(), text)].into()), ..ConfigMap::default() });
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(3));
    encoder.write_all(text.as_bytes())?;
    let binary_data = Some([(COMPRESSED_KEY.to_owned(), ByteString(encoder.finish()?))].into());
    Ok(ConfigMap { binary_data, ..ConfigMap::default() })
}

/// Returns false if another writer was quicker.
pub(super) async fn write_map(
    cluster: &Cluster,
    name: &str,
    contents: &impl Serialize,
    version: Option<String>,
) -> Result<bool> {
    let is_new = version.is_none();
    let mut map = ConfigMap { metadata: named(name), ..encode(contents)? };
    map.metadata.labels = Some([(FLEET_LABEL.to_owned(), "true".to_owned())].into());
    map.metadata.resource_version = version;
    if is_new { cluster.own().create(&map).await } else { cluster.own().replace(&map).await }
}
