//! Spec 2, which exists here only as a translation into the one model and out of it.

mod lower;
mod model;
mod raise;
mod repeats;

pub use lower::{Mounts, lower};
pub use raise::raise;

const NODE_LISTS: [&str; 3] = ["files", "directories", "links"];
const ROOT_FILESYSTEM: &str = "root";
