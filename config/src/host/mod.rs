//! Makes what a host is sent: a render with the server's additions, in the spec that the host asks for.

mod additions;
mod body;
mod compose;
mod daemon;

pub use additions::{AddedFile, AddedUnit, Additions};
pub use body::{HostConfig, Inexpressible};
pub use compose::{compose, compose_overlay};
