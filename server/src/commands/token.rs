//! `token revoke` and `token rotate-key`.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::output;
use super::place::{Place, PlaceFlags, change_local_keys};
use crate::clock;
use crate::pki::{Claims, is_token_id};
use crate::pointer::{Existing, Reference};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Refuse a token from now on
    Revoke {
        /// The id that `pointer` and `hosts` show, the token itself, or a pointer file
        #[arg(value_name = "ID")]
        token: String,

        #[command(flatten)]
        place: PlaceFlags,
    },
    /// Sign with a new key, and end the tokens of every older one after an overlap
    RotateKey {
        /// How long older tokens stay valid; 0s after a leak
        #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = clock::parse_duration)]
        overlap: Duration,

        #[command(flatten)]
        place: PlaceFlags,
    },
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Revoke { token, place } => {
            let ids = ids_in(token.trim())?;
            match place.open().await? {
                Place::Cluster(cluster) => cluster.revoke(&ids).await?,
                Place::Local(state) => change_local_keys(&state, |keyring| {
                    keyring.set_revoked(&(&keyring.revoked() | &ids));
                    Ok(())
                })?,
            }
            ids.iter().try_for_each(|id| output::text(format!("revoked token {id}")))
        }
        Command::RotateKey { overlap, place } => {
            let until = place.open().await?.rotate(|keyring| keyring.rotate_token_key(overlap, clock::now())).await?;
            output::text(format!(
                "New tokens use a new key. Older ones hold until {}: reissue their pointers by then.",
                clock::show(until)
            ))
        }
    }
}

fn ids_in(given: &str) -> Result<BTreeSet<String>> {
    let tokens = match Path::new(given) {
        path if path.extension().is_some_and(|ending| ending == "header") => {
            return ids_in(String::from_utf8_lossy(&crate::disk::read(path)?).trim());
        }
        path if path.is_file() => Existing::read(path)?.references().iter().filter_map(Reference::token).collect(),
        _ => vec![given.trim_start_matches("Authorization: ").trim_start_matches("Bearer ").to_owned()],
    };
    let id_of = |token: &String| Claims::unverified(token).map_or_else(|| token.to_lowercase(), |claims| claims.id);
    let ids: BTreeSet<_> = tokens.iter().map(id_of).filter(|id| is_token_id(id)).collect();
    // It is not repeated, as it may be most of a token.
    ensure!(!ids.is_empty(), "that is not a token id of 16 hex digits, a token, or a pointer file with a token");
    Ok(ids)
}
