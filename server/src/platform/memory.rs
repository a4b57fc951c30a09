//! Gives freed memory back to the system sooner than the allocator would.

use mimalloc::sys::mi_option_purge_delay;

/// The allocator keeps what is freed for a second, so the peaks of reading, rendering and storing would add up.
pub fn with_memory_released(work: impl FnOnce()) {
    let release = || {
        // Each thread has a heap of its own, and those that render are asleep.
        rayon::broadcast(|_| mimalloc::collect(true));
        mimalloc::collect(true);
    };
    let delay = mimalloc::option_get(mi_option_purge_delay);
    release();
    mimalloc::option_set(mi_option_purge_delay, 0);
    work();
    mimalloc::option_set(mi_option_purge_delay, delay);
    release();
}
