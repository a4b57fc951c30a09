//! `history`: a pool's stored renders, newest first.

use anyhow::Result;
use mcs_store::Target;

use super::output::{self, OutputFlag};
use super::place::{Place, PlaceFlags, parse_name};
use crate::control::{Question, Revision, ask};

#[derive(clap::Args)]
pub struct Args {
    /// The pool, whose renders are listed newest first
    #[arg(value_parser = parse_name)]
    pool: String,

    #[command(flatten)]
    place: PlaceFlags,

    #[command(flatten)]
    output: OutputFlag,
}

pub async fn run(args: Args) -> Result<()> {
    let history: Vec<Revision> = match args.place.open().await? {
        Place::Local(state) => ask(&state, Question::History(Target::Pool(args.pool)))?,
        Place::Cluster(cluster) => cluster.history(&args.pool).await?,
    };
    let row = |revision: &Revision| {
        let state = if revision.pinned { "served, pinned" } else { if revision.served { "served" } else { "" } };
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
