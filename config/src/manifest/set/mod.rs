//! Objects that count only together, so that a cluster never serves half of what `translate` printed.
//!
//! An apply changes one object at a time, in any order. It may stop halfway, and may leave behind objects and fields
//! that were removed. So `marks` writes on each object what belongs with it, and `../census.rs` compares a snapshot with that.

mod marks;
mod outline;

pub(crate) use marks::Membership;
pub(super) use marks::size_of_set;
pub use marks::{is_set_name, mark_as_set, mark_for_pruning, remove_marks};
pub(super) use outline::extra_field;
