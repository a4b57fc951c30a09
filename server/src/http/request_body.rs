//! Reads the body of a machine's report, within bounds on its size, its time and the memory of all such bodies.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::IDLE_TIMEOUT;
use crate::protocol::Refusal;

/// Any number of bodies of this size are read at once. It is enough for a machine with some twenty disks.
const SMALL_BODY_BYTES: usize = 32 << 10;
static LARGE_BODIES: Semaphore = Semaphore::const_new(32);

pub(super) struct RequestBody<'a> {
    pub incoming: Incoming,
    /// The connection stops reading when this count reaches the limit for a head, and a body is no head.
    pub head_bytes: &'a AtomicUsize,
}

impl RequestBody<'_> {
    /// Only the holder of a good token gets this far, so nobody else can take up memory.
    pub async fn read(mut self, most_bytes: usize) -> Result<Vec<u8>, Refusal> {
        if self.incoming.size_hint().lower() > most_bytes as u64 {
            return Err(Refusal::BadReport);
        }
        let reading = async {
            let mut bytes = Vec::new();
            let mut place = None;
            while let Some(frame) = self.incoming.frame().await {
                self.head_bytes.store(0, Relaxed);
                let Ok(Ok(data)) = frame.map(|frame| frame.into_data()) else { return Err(Refusal::BadReport) };
                bytes.extend_from_slice(&data);
                if bytes.len() > most_bytes {
                    return Err(Refusal::BadReport);
                }
                if bytes.len() > SMALL_BODY_BYTES && place.is_none() {
                    place = Some(LARGE_BODIES.acquire().await);
                }
            }
            Ok(bytes)
        };
        // A host gives up for good at a 4xx, and a slow network may mend.
        timeout(IDLE_TIMEOUT, reading).await.unwrap_or(Err(Refusal::Overload))
    }
}
