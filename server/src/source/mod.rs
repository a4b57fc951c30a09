//! Reads a directory or a cluster. Each source only yields snapshots; `publish` decides what becomes of them.

pub mod cluster;
pub mod directory;
pub mod secrets_dir;
mod stamp;
