//! Warns of a render that a cluster could not store.

use std::cmp::Reverse;
use std::io;

use serde_json::Value;

use crate::finding::shortened;
use crate::limits::ETCD_OBJECT_BYTES;
use crate::manifest::Rendered;
use crate::schema::{items, text_of};

const FILES_NAMED: usize = 3;

/// Returns the warning's text, with the largest files, if the render is too large.
pub fn too_large_for_etcd(rendered: &Rendered) -> Option<String> {
    let total = json_bytes(rendered.object());
    if total <= ETCD_OBJECT_BYTES {
        return None;
    }
    let files = items(&rendered.config()["storage"]["files"]).iter();
    let mut sizes: Vec<_> = files.map(|file| (Reverse(json_bytes(file)), text_of(&file["path"]))).collect();
    sizes.sort_unstable();
    let described =
        sizes.iter().map(|(Reverse(bytes), path)| format!("{} ({} KiB)", shortened(path), bytes.div_ceil(1024)));
    Some(format!(
        "its render is {} KiB, too large for etcd's limit of {} KiB; its largest files are {}",
        total.div_ceil(1024),
        ETCD_OBJECT_BYTES / 1024,
        described.take(FILES_NAMED).collect::<Vec<_>>().join(", "),
    ))
}

fn json_bytes(value: &Value) -> u64 {
    let mut counter = ByteCounter(0);
    // A `Value` can always be written, and the counter takes every write.
    let _ = serde_json::to_writer(&mut counter, value);
    counter.0
}

struct ByteCounter(u64);

impl io::Write for ByteCounter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
