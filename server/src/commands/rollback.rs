//! `rollback`: serves a pool an earlier render, without a change to its files.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::input::{Input, InputFlags, parse_name};
use super::output;
use crate::app::status::HistoryEntry;

/// A cluster's leader may first have to be elected.
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// The pool, whose new hosts then get the earlier render
    #[arg(value_parser = parse_name)]
    pool: String,

    /// A name that `history` lists [default: the one before that which is served]
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    to: Option<String>,

    /// Follow the pool's files again
    #[arg(long, conflicts_with = "to")]
    undo: bool,

    #[command(flatten)]
    input: InputFlags,
}

pub async fn run(Args { pool, to, undo, input }: Args) -> Result<()> {
    let input = input.open().await?;
    let wanted = if undo { None } else { Some(choose(&pool, to, &input.history(&pool).await?)?) };
    let replaced = input.set_rollback(&pool, wanted.as_deref()).await?;
    if undo && replaced.is_none() {
        return output::text(format!("pool {pool} is not rolled back"));
    }
    output::text(outcome(&input, &pool, wanted.as_ref()).await?)
}

fn choose(pool: &str, named: Option<String>, history: &[HistoryEntry]) -> Result<String> {
    let Some(name) = named else {
        let before = history.iter().skip_while(|entry| !entry.served).nth(1);
        return Ok(before
            .with_context(|| format!("pool {pool} has no render before the one that it serves"))?
            .name
            .clone());
    };
    ensure!(
        history.iter().any(|entry| entry.name == name),
        "{name} is not a render of pool {pool}; `history {pool}` lists them"
    );
    Ok(name)
}

/// Waits until it is served.
async fn outcome(input: &Input, pool: &str, wanted: Option<&String>) -> Result<String> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        let status = input.status().await?;
        let own =
            status.pools.iter().find(|own| own.name == pool).with_context(|| format!("there is no pool {pool}"))?;
        let served = own.rendered.as_deref().unwrap_or("nothing");
        match wanted {
            _ if status.mode == "stopped" => {
                return Ok(format!(
                    "no server is running; once it starts, pool {pool} serves {}",
                    wanted.map_or("its files", |it| it)
                ));
            }
            Some(name) if own.rolled_back && served == name => {
                return Ok(format!(
                    "pool {pool} serves {name} until `rollback {pool} --undo`; hosts that have booted, and what templates give, are unchanged"
                ));
            }
            None if !own.rolled_back && own.errors.is_empty() => {
                return Ok(format!("pool {pool} follows its files again"));
            }
            None if !own.rolled_back => {
                return Ok(format!("pool {pool} keeps {served} until the errors that `status` shows are fixed"));
            }
            _ if Instant::now() > deadline => {
                bail!("it is noted, but pool {pool} still serves {served}; `status` says why")
            }
            _ => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}
