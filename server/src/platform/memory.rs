//! Gives freed memory back to the system sooner than the allocator would.

use std::cell::Cell;
use std::time::{Duration, Instant};

use mimalloc::sys::mi_option_purge_delay;

const RELEASE_EVERY: Duration = Duration::from_secs(1);

/// For a thread that is about to wait. What other threads have freed of its memory is otherwise kept for it alone.
pub fn release_if_due() {
    thread_local!(static RELEASED_AT: Cell<Instant> = Cell::new(Instant::now()));
    if RELEASED_AT.get().elapsed() >= RELEASE_EVERY {
        mimalloc::collect(true);
        RELEASED_AT.set(Instant::now());
    }
}

/// The allocator keeps what is freed for a second, so the peaks of reading, rendering and storing would add up.
pub fn with_memory_released(work: impl FnOnce()) {
    let delay = mimalloc::option_get(mi_option_purge_delay);
    mimalloc::collect(true);
    mimalloc::option_set(mi_option_purge_delay, 0);
    work();
    mimalloc::option_set(mi_option_purge_delay, delay);
    mimalloc::collect(true);
}
