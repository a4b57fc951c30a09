//! From a socket to an answer: accept, shake hands, check the token, and write prepared bytes. Nothing here blocks.

mod access;
mod access_log;
pub mod auxiliary;
mod boot_port;
mod bounded_stream;
mod connection;
mod handshake;
mod limiter;
mod listener;
mod live;
mod networks;
mod proxy_protocol;
mod readiness;
mod reports;
mod request_body;
mod response;
mod router;

use std::time::Duration;

pub use access_log::AccessLog;
pub use connection::{ConfigServer, Ports};
pub use listener::{bind, raise_descriptor_limit};
pub use networks::Networks;
pub use readiness::Readiness;
pub use response::{Reply, probe_reply, reply, text_reply};
pub use router::Router;

/// The limit for the handshake, for a request's headers, and for silence between requests.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
