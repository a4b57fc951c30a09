//! Lets one thread end another's wait for a descriptor.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

pub struct Wakeup(OwnedFd);

impl Wakeup {
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    /// Ends the present wait, or else the next.
    pub fn wake(&self) {
        let _ = rustix::io::write(&self.0, &1_u64.to_ne_bytes());
    }

    /// Waits for at most `time`. Returns whether `watched` can be read, which ends the wait too.
    pub fn wait(&self, watched: Option<&OwnedFd>, time: Duration) -> bool {
        let mut fds = [&self.0, watched.unwrap_or(&self.0)].map(|fd| PollFd::new(fd, PollFlags::IN));
        let _ = poll(&mut fds, Timespec::try_from(time).ok().as_ref());
        let [is_woken, is_readable] = fds.map(|fd| !fd.revents().is_empty());
        if is_woken {
            let _ = rustix::io::read(&self.0, &mut [0; 8]);
        }
        is_readable && watched.is_some()
    }
}
