//! `rollback` serves a pool an earlier render, without a change to its files.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::input::{Input, InputFlags, parse_name};
use super::output;
use crate::app::status::HistoryEntry;

/// How long to wait for the change to be served. A cluster's leader may first have to be elected.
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
    let wanted = if undo { None } else { Some(choose_render(&pool, to, &input.history(&pool).await?)?) };
    let replaced = input.set_rollback(&pool, wanted.as_deref()).await?;
    if undo && replaced.is_none() {
        return output::text(format!("pool {pool} is not rolled back"));
    }
    output::text(wait_for_outcome(&input, &pool, wanted.as_deref()).await?)
}

fn choose_render(pool: &str, named: Option<String>, history: &[HistoryEntry]) -> Result<String> {
    let Some(name) = named else {
        let before = history.iter().skip_while(|entry| !entry.served).nth(1);
        let before = before.with_context(|| format!("pool {pool} has no render before the one that it serves"))?;
        return Ok(before.name.clone());
    };
    ensure!(
        history.iter().any(|entry| entry.name == name),
        "{name} is not a render of pool {pool}; `history {pool}` lists them"
    );
    Ok(name)
}

/// Waits until the pool serves the wanted render, or its files if none is wanted, and says what hosts now get.
async fn wait_for_outcome(input: &Input, pool: &str, wanted: Option<&str>) -> Result<String> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        let status = input.status().await?;
        let summary = status.pools.iter().find(|summary| summary.name == pool);
        let summary = summary.with_context(|| format!("there is no pool {pool}"))?;
        if status.mode == "stopped" {
            let wanted = wanted.unwrap_or("its files");
            return Ok(format!("no server is running; once it starts, pool {pool} serves {wanted}"));
        }
        let served = summary.rendered.as_deref().unwrap_or("nothing");
        match wanted {
            Some(name) if summary.rolled_back && served == name => {
                return Ok(format!(
                    "pool {pool} serves {name} until `rollback {pool} --undo`; hosts that have booted, and what templates give, are unchanged"
                ));
            }
            None if !summary.rolled_back && summary.errors.is_empty() => {
                return Ok(format!("pool {pool} follows its files again"));
            }
            None if !summary.rolled_back => {
                return Ok(format!("pool {pool} keeps {served} until the errors that `status` shows are fixed"));
            }
            _ if Instant::now() > deadline => {
                bail!("it is noted, but pool {pool} still serves {served}; `status` says why")
            }
            _ => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}
