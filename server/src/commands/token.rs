//! `token list`, `token revoke` and `token rotate-key`.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mcs_config::Target;
use serde::Serialize;

use super::input::{Input, InputFlags, parse_name};
use super::output::{self, OutputFlag};
use crate::app::control::Presence;
use crate::fleet::TokenNote;
use crate::identity::{Claims, PointerFile, Reference, Token, has_valid_check_digits, is_token_id};
use crate::pki::{HostTokens, TokenKeys};
use crate::platform::{clock, files};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the tokens that were made or used here; the tokens themselves are never shown
    List {
        #[command(flatten)]
        input: InputFlags,

        #[command(flatten)]
        output: OutputFlag,
    },
    /// Refuse a token from now on
    Revoke {
        /// The id that `pointer` and `hosts` show, the token itself, or a pointer file
        #[arg(value_name = "ID", required_unless_present = "host")]
        token: Option<String>,
        /// Revoke every token that has been made for this host
        #[arg(long, value_name = "NAME", value_parser = parse_name, conflicts_with = "token")]
        host: Option<String>,
        /// Revoke it even if nothing shows that it is a token of this server
        #[arg(long)]
        force: bool,

        #[command(flatten)]
        input: InputFlags,
    },
    /// Sign with a new key, and end the tokens of the present one after an overlap
    RotateKey {
        /// How long the present key's tokens stay valid. After a leak give 0s, which ends every earlier key too
        #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = clock::parse_duration)]
        overlap: Duration,

        #[command(flatten)]
        input: InputFlags,
    },
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::List { input, output } => {
            let input = input.open().await?;
            let (revoked, keys) =
                (input.revoked().await?, input.keys(None).await.ok().flatten().and_then(|keys| keys.tokens));
            let mut rows = Vec::from_iter(
                input.tokens().await?.into_values().map(|note| Listed::of(note, &revoked, keys.as_ref())),
            );
            rows.sort_by(|a, b| (&a.host, &a.pool, &a.made).cmp(&(&b.host, &b.pool, &b.made)));
            output.show(rows.as_slice(), as_text)
        }
        Command::Revoke { host: Some(host), force, input, .. } => revoke_host(&host, force, &input.open().await?).await,
        Command::Revoke { token, force, input, .. } => {
            let token = token.unwrap_or_default();
            let (given, input, mut ids) = (tokens_in(token.trim())?, input.open().await?, BTreeSet::new());
            for text in &given {
                ids.insert(if force { id_of(text) } else { checked_id(text, &input).await? });
            }
            input.revoke(&ids).await?;
            ids.iter().try_for_each(|id| output::text(format!("revoked token {id}")))
        }
        Command::RotateKey { overlap, input } => {
            let rotated = input
                .open()
                .await?
                .rotate(|keys| {
                    let (keys, now) = (keys.tokens.as_mut().context("there is no token key")?, clock::now());
                    keys.rotate(overlap, now).map(|()| Vec::from_iter(keys.overlaps(now).map(clock::show)))
                })
                .await?;
            output::text(match rotated.split_last() {
                None => "New tokens use a new key. Every older token has stopped working: reissue their pointers."
                    .to_owned(),
                Some((last, [])) => {
                    format!("New tokens use a new key. Older ones work until {last}: reissue their pointers by then.")
                }
                Some((last, earlier)) => format!(
                    "New tokens use a new key. Those of the last key work until {last}: reissue their pointers by then.\n\
                     Those of earlier keys still work until {}; --overlap 0s ends them all.",
                    earlier.join(", ")
                ),
            })
        }
    }
}

#[derive(Serialize)]
struct Listed {
    id: String,
    /// None for a token that follows its Host.
    pool: Option<String>,
    host: Option<String>,
    made: Option<String>,
    expires: Option<String>,
    once: bool,
    last_used: Option<String>,
    /// Also by the end of its key.
    revoked: bool,
}

impl Listed {
    fn of(
        TokenNote { claims, made, last_used, signer }: TokenNote,
        revoked: &BTreeSet<String>,
        keys: Option<&TokenKeys>,
    ) -> Self {
        let key_life = keys.zip(signer).map_or(Some(None), |(keys, signer)| keys.life_of(&signer, clock::now()));
        let expires = claims.expires.into_iter().chain(key_life.flatten()).min();
        let [made, expires, last_used] = [made, expires, last_used].map(|time| time.map(clock::show));
        let revoked = claims.is_revoked(revoked) || key_life.is_none();
        Self {
            id: claims.id,
            pool: claims.pool,
            host: claims.host,
            made,
            expires,
            once: claims.once,
            last_used,
            revoked,
        }
    }
}

fn as_text(rows: &[Listed]) -> String {
    let cells = |row: &Listed| {
        let or = |text: &Option<String>, otherwise: &str| text.as_deref().unwrap_or(otherwise).to_owned();
        let (expires, revoked) =
            (or(&row.expires, if row.once { "at check-in" } else { "never" }), if row.revoked { "yes" } else { "no" });
        [
            row.id.clone(),
            or(&row.pool, "(its Host's)"),
            or(&row.host, ""),
            or(&row.made, ""),
            expires,
            or(&row.last_used, ""),
            revoked.to_owned(),
        ]
    };
    output::table(["ID", "POOL", "HOST", "MADE", "EXPIRES", "LAST USED", "REVOKED"], rows.iter().map(cells))
}

async fn revoke_host(name: &str, force: bool, input: &Input) -> Result<()> {
    let has_tokens = force || input.tokens().await?.values().any(|note| note.claims.host.as_deref() == Some(name));
    // A directory's server would first finish its publish, and its Hosts have no uid to learn.
    let presence = match input {
        Input::State(_) if has_tokens => Presence::Absent,
        _ => input.presence(&Target::Host(name.to_owned())).await?,
    };
    ensure!(
        has_tokens || matches!(presence, Presence::Declared(..) | Presence::Present(_)),
        "no host or token here has the name {name}; check it against `token list`, or give --force"
    );
    let (uid, revoked) = (
        if let Presence::Declared(_, declared) = &presence { declared.uid.as_deref() } else { None },
        input.revoked().await?,
    );
    input.revoke(&[None, uid].map(|uid| HostTokens { name, uid }.id_of_all(&revoked)).into()).await?;
    output::text(format!("revoked every token of {name}; `pointer --host {name}` makes a new one"))
}

/// Each is a token or an id.
fn tokens_in(given: &str) -> Result<Vec<String>> {
    let mut tokens = match Path::new(given) {
        path if path.extension().is_some_and(|ending| ending == "header") => {
            return tokens_in(String::from_utf8_lossy(&files::read(path)?).trim());
        }
        path if path.is_file() => PointerFile::read(path)?.references().iter().filter_map(Reference::token).collect(),
        _ => vec![given.trim_start_matches("Authorization: ").trim_start_matches("Bearer ").to_owned()],
    };
    tokens.retain(|token| is_token_id(&id_of(token)));
    // It is not repeated, as it may be most of a token.
    ensure!(
        !tokens.is_empty(),
        "that is not a token id of 16 hex digits, a token, or a pointer file with a token; for a host's, give --host NAME"
    );
    Ok(tokens)
}

fn id_of(token: &str) -> String {
    Claims::unverified(token).map_or_else(|| token.to_lowercase(), |claims| claims.id)
}

/// Revoking a mistyped id, or on the wrong server, would leave the real token working.
async fn checked_id(token: &str, input: &Input) -> Result<String> {
    let id = id_of(token);
    // A revocation must not depend on keys that load.
    let keys = input.keys(None).await.ok().flatten().and_then(|keys| keys.tokens);
    let is_ours = |keys| Token::verify(&keys, token, clock::now()).is_some();
    if Claims::unverified(token).is_some() {
        ensure!(
            keys.is_none_or(is_ours) || input.has_seen_token(&id)?,
            "the keys here did not sign the token {id}, so it is another server's or has stopped working; check \
             --state-dir or --kubeconfig, or give --force"
        );
    } else {
        ensure!(
            has_valid_check_digits(&id) || input.has_seen_token(&id)?,
            "no token has the id {id} here; check it against `hosts`, give the token or its pointer \
             file, or give --force"
        );
    }
    Ok(id)
}
