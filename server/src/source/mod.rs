//! Directories as a source: reading them, waiting for them to settle, and saying what they propose.

mod directory;
mod follow;
mod reading;

pub use directory::{Directory, Layout, is_overlay, read_api_server};
pub use follow::{Follower, REMOVAL_WAIT, SETTLE};
pub use reading::{read_file, read_manifests, read_snapshot};
