//! Keys: the CA, serving certificates, tokens, and the names that they are for.

mod address;
mod authority;
mod certificate;
mod credentials;
mod given;
mod home;
mod keeper;
pub mod keyring;
mod token;

pub use address::Address;
pub use authority::Rotation;
pub use certificate::{Facts, Pair, parse_certificates};
pub use credentials::{Credentials, Serving};
pub use given::GivenFiles;
pub use home::Home;
pub use keeper::{Keeper, KeySettings, KeySource};
pub use keyring::Keyring;
pub use token::{Claims, Fault, Verifier, is_token_id, random_id};

/// Where a cluster's servers get their keys.
#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// A Secret
    Secret,
    /// Files on control-plane hosts, which stay out of etcd
    HostFiles,
}
