//! Translates spec 2 into the one model and out of it. No other module works with spec 2.

mod lower;
mod model;
mod raise;
mod repeats;

pub use lower::{Mounts, lower};
pub use raise::raise;

const NODE_LISTS: [&str; 3] = ["files", "directories", "links"];
const ROOT_FILESYSTEM: &str = "root";
