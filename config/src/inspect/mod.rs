//! Answers people's questions: what is wrong, and who set what.

mod check;
mod explain;
mod ignition_file;
mod repository;
mod unchanged;

pub use check::{FileCounts, PoolReport, Report, check, check_files, check_merge};
pub use explain::{EntryOrigin, EntryView, Explanation, explain, explain_entry};
pub use unchanged::Unchanged;
