//! Decides what is served, stores it, and prepares its bytes.
//!
//! A source yields a [`SourceSnapshot`]. The [`policy`] turns that into a [`Plan`], and the [`Publisher`] turns a plan
//! into stored renders and a [`Catalog`], in that order.

mod announce;
mod body;
mod catalog;
mod choice;
mod entry;
mod filter;
pub mod host_files;
mod policy;
mod preparation;
mod publisher;
pub mod rollbacks;
mod secrets;
mod snapshot;
pub mod stored;

pub use body::gzip;
pub use catalog::{Catalog, Published};
pub use choice::{Candidate, Desired, Render, desired};
pub use entry::{CatalogEntry, Ready, Sent, body_for_one, overlay_body};
pub use filter::PoolFilter;
pub use policy::{REMOVAL_WAIT, SETTLE};
pub use publisher::Publisher;
pub use secrets::{SecretReads, SecretSource};
pub use snapshot::{Contents, SourceKind, SourceSnapshot};
