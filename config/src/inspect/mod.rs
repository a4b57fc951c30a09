//! Answers people's questions: what is wrong, who set what, and what differs.

mod check;
mod comparable;
mod diff;
mod explain;
mod fields;
mod repository;
mod unchanged;

pub use check::{FileCounts, PoolReport, Report, check, check_files, check_merge};
pub use comparable::Comparable;
pub use diff::{Change, Difference, FieldChange, diff, diff_hosts, diff_images};
pub use explain::{EntryOrigin, EntryView, Explanation, explain, explain_entry};
pub use unchanged::Unchanged;
