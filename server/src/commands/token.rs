//! `token list`, `token revoke` and `token rotate-key` show and end the tokens that hosts fetch with.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mcs_config::Target;
use serde::Serialize;

use super::input::{Input, InputFlags, parse_name};
use super::output::{self, OutputFlag};
use crate::fleet::TokenNote;
use crate::identity::{Claims, PointerFile, Reference, Token, has_valid_check_digits, is_token_id};
use crate::netboot::token_in_live_config;
use crate::pki::{HostTokens, Keys, TokenKeys};
use crate::platform::{clock, files};
use crate::view::Presence;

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
        Command::List { input, output } => list(&input.open().await?, &output).await,
        Command::Revoke { host: Some(host), force, input, .. } => revoke_host(&host, force, &input.open().await?).await,
        Command::Revoke { token, force, input, .. } => {
            let given = tokens_in(token.unwrap_or_default().trim())?;
            revoke_tokens(&given, force, &input.open().await?).await
        }
        Command::RotateKey { overlap, input } => rotate_key(overlap, &input.open().await?).await,
    }
}

async fn list(input: &Input, output: &OutputFlag) -> Result<()> {
    let revoked = input.revoked().await?;
    let keys = readable_token_keys(input).await;
    let notes = input.tokens().await?;
    let mut rows = Vec::from_iter(notes.into_values().map(|note| TokenRow::new(note, &revoked, keys.as_ref())));
    rows.sort_by(|a, b| (&a.host, &a.pool, &a.made).cmp(&(&b.host, &b.pool, &b.made)));
    output.show(rows.as_slice(), as_text)
}

/// Returns the token keys if they can be read. Neither the list nor a revocation may depend on keys that load.
async fn readable_token_keys(input: &Input) -> Option<TokenKeys> {
    match input.keys(None).await {
        Ok(Some(keys)) => keys.tokens,
        Ok(None) | Err(_) => None,
    }
}

async fn revoke_tokens(given: &[String], force: bool, input: &Input) -> Result<()> {
    let mut ids = BTreeSet::new();
    for token in given {
        ids.insert(if force { id_of(token) } else { checked_id(token, input).await? });
    }
    input.revoke(&ids).await?;
    for id in &ids {
        output::text(format!("revoked token {id}"))?;
    }
    Ok(())
}

async fn rotate_key(overlap: Duration, input: &Input) -> Result<()> {
    let rotate = |keys: &mut Keys| {
        let token_keys = keys.tokens.as_mut().context("there is no token key")?;
        let now = clock::now();
        token_keys.rotate(overlap, now)?;
        Ok(Vec::from_iter(token_keys.overlaps(now).map(clock::show)))
    };
    let ends_of_old_keys = input.rotate(rotate).await?;
    output::text(match ends_of_old_keys.split_last() {
        None => "New tokens use a new key. Every older token has stopped working: reissue their pointers.".to_owned(),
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

#[derive(Serialize)]
struct TokenRow {
    id: String,
    /// A token that follows its Host has no pool.
    pool: Option<String>,
    host: Option<String>,
    made: Option<String>,
    expires: Option<String>,
    once: bool,
    /// Whether it is from `pointer --installer`.
    installer: bool,
    last_used: Option<String>,
    /// A token whose key has ended counts as revoked too.
    revoked: bool,
}

impl TokenRow {
    fn new(note: TokenNote, revoked: &BTreeSet<String>, keys: Option<&TokenKeys>) -> Self {
        let TokenNote { claims, made, last_used, signer } = note;
        let mut key_expires = None;
        let mut has_key_ended = false;
        if let Some(keys) = keys
            && let Some(signer) = signer
        {
            match keys.life_of(&signer, clock::now()) {
                Some(until) => key_expires = until,
                None => has_key_ended = true,
            }
        }
        let expires = [claims.expires, key_expires].into_iter().flatten().min();
        Self {
            revoked: claims.is_revoked(revoked) || has_key_ended,
            id: claims.id,
            pool: claims.pool,
            host: claims.host,
            made: made.map(clock::show),
            expires: expires.map(clock::show),
            once: claims.once,
            installer: claims.live.is_some(),
            last_used: last_used.map(clock::show),
        }
    }
}

fn as_text(rows: &[TokenRow]) -> String {
    let cells = |row: &TokenRow| {
        let or = |text: &Option<String>, otherwise: &str| text.as_deref().unwrap_or(otherwise).to_owned();
        let expires = or(&row.expires, if row.once { "at check-in" } else { "never" });
        let revoked = if row.revoked { "yes" } else { "no" };
        [
            row.id.clone(),
            or(&row.pool, if row.installer { "(an installer)" } else { "(its Host's)" }),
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
    // A revocation must not wait for a publish. Only a cluster's Hosts have a uid, so a directory is asked about the host
    // only if nothing else shows that the name is right.
    let presence = match input {
        Input::State(_) if has_tokens => Presence::Absent,
        _ => input.presence(&Target::Host(name.to_owned())).await?,
    };
    ensure!(
        has_tokens || matches!(presence, Presence::Declared(..) | Presence::Present(_)),
        "no host or token here has the name {name}; check it against `token list`, or give --force"
    );
    let uid = match &presence {
        Presence::Declared(_, declared) => declared.uid.as_deref(),
        _ => None,
    };
    let revoked = input.revoked().await?;
    // Each id ends the present generation of the host's tokens: one for those made with its uid, and one for the others.
    let ids = [None, uid].map(|uid| HostTokens { name, uid }.id_of_all(&revoked));
    input.revoke(&ids.into()).await?;
    output::text(format!("revoked every token of {name}; `pointer --host {name}` makes a new one"))
}

/// Returns the tokens or ids in an argument, which may name a file that holds them.
fn tokens_in(given: &str) -> Result<Vec<String>> {
    let path = Path::new(given);
    if path.extension().is_some_and(|ending| ending == "header") {
        return tokens_in(String::from_utf8_lossy(&files::read(path)?).trim());
    }
    let mut tokens = if path.is_file() {
        let file = PointerFile::read(path)?;
        let of_live_system = serde_json::from_slice(file.text()).ok().and_then(|config| token_in_live_config(&config));
        file.references().iter().filter_map(Reference::token).chain(of_live_system).collect()
    } else {
        vec![given.trim_start_matches("Authorization: ").trim_start_matches("Bearer ").to_owned()]
    };
    tokens.retain(|token| is_token_id(&id_of(token)));
    // The message does not repeat the argument, as it may be most of a token.
    ensure!(
        !tokens.is_empty(),
        "that is not a token id of 16 hex digits, a token, or a pointer file with a token; for a host's, give --host NAME"
    );
    Ok(tokens)
}

fn id_of(token: &str) -> String {
    match Claims::unverified(token) {
        Some(claims) => claims.id,
        None => token.to_lowercase(),
    }
}

/// Revoking a mistyped id, or on the wrong server, would leave the real token working.
async fn checked_id(token: &str, input: &Input) -> Result<String> {
    let id = id_of(token);
    let keys = readable_token_keys(input).await;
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
