//! From a socket to an answer: accept, shake hands, check access, and write prepared bytes.

mod access;
pub mod admin;
mod connection;
mod crowd;
mod guarded;
mod handshake;
mod journal;
mod listener;
mod profile;
mod refusal;
mod response;
mod router;
pub mod side;

pub use connection::Ports;
pub use journal::{Journal, SERVED};
pub use listener::{bind, raise_descriptor_limit};
pub use profile::TlsProfile;
pub use response::{INSTANCE_HEADER, REFUSAL_HEADER, RENDERED_HEADER, Reply, reply};
