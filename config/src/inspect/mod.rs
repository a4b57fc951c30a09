//! Answers people's questions: what is wrong, and who set what.

mod check;
mod explain;
mod ignition_file;
mod repository;

pub use check::{CheckReport, FileCounts, PoolReport, check, check_files, check_merge};
pub use explain::{EntryOrigin, EntryView, Explanation, explain, explain_entry};
