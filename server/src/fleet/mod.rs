//! What hosts did: a log of requests, and a timeline for each host from which its state follows.
//!
//! Timelines merge by taking every event of both. So replicas, a hand-off and a restart all agree without asking each other.

mod arming;
mod armings;
pub mod check_in;
mod cluster;
mod hardware;
mod live;
mod recorder;
mod rows;
mod state;
mod timeline;
mod today;
mod tokens;

pub use arming::{Arming, End, TICKET_LIFE, fingerprint};
pub use armings::{Armings, change_in_cluster};
pub use cluster::{ClusterFleet, note_token, read_cluster, share_with_replicas};
pub use live::{Fleet, Notes};
pub use recorder::Recorder;
pub use rows::{Detail, Row, detail, rows};
pub use state::State;
pub use timeline::{Event, Timeline, What};
pub use today::Today;
pub use tokens::TokenNote;
