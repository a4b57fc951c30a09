//! `history` lists a pool's stored renders, newest first.

use anyhow::Result;

use super::input::{InputFlags, parse_name};
use super::output::{self, OutputFlag};
use crate::app::status::HistoryEntry;

#[derive(clap::Args)]
pub struct Args {
    /// The pool, whose renders are listed newest first
    #[arg(value_parser = parse_name)]
    pool: String,

    #[command(flatten)]
    input: InputFlags,

    #[command(flatten)]
    output: OutputFlag,
}

pub async fn run(args: Args) -> Result<()> {
    let history = args.input.open().await?.history(&args.pool).await?;
    let row = |revision: &HistoryEntry| {
        let state = if revision.pinned {
            "served, pinned"
        } else if revision.served {
            "served"
        } else {
            ""
        };
        [
            revision.name.clone(),
            revision.published.clone(),
            revision.last_fetched.clone().unwrap_or_default(),
            state.to_owned(),
        ]
    };
    args.output.show(&history, |history| {
        output::table(["RENDERED", "PUBLISHED", "LAST FETCHED", "STATE"], history.iter().map(row))
    })
}
