//! `explain`: who set what.

use std::path::PathBuf;

use anyhow::{Context, Result};
use mcs_store::Target;

use super::offline;
use super::output::OutputFlag;
use super::place::{PlaceFlags, parse_name};

#[derive(clap::Args)]
pub struct Args {
    /// A pool, one of its renders, or a host with an overlay
    #[arg(value_parser = parse_name)]
    pool: String,

    /// Show only this file, directory, link or unit
    #[arg(value_name = "PATH or UNIT")]
    entry: Option<String>,

    /// Show the entry's decoded contents, which may be secret
    #[arg(long, requires = "entry")]
    contents: bool,

    /// Render these manifests, and not what a server has stored
    #[arg(long, visible_alias = "server-basedir", value_name = "DIR", conflicts_with = "kubeconfig")]
    manifest_dir: Option<PathBuf>,

    #[command(flatten)]
    place: PlaceFlags,

    #[command(flatten)]
    output: OutputFlag,
}

pub async fn run(args: Args) -> Result<()> {
    let pool = &args.pool;
    let rendered = match &args.manifest_dir {
        Some(dir) => {
            let mut targets = offline::targets(&offline::read_pools(dir)?);
            let render = targets
                .remove(&Target::Pool(pool.clone()))
                .or_else(|| targets.remove(&Target::Host(pool.clone())))
                .with_context(|| {
                    format!(
                        "there is no pool {pool}; the pools are {}",
                        Vec::from_iter(targets.keys().filter_map(Target::pool)).join(", ")
                    )
                })?;
            offline::or_report(render)?
        }
        None => {
            let place = args.place.open().await?;
            let found =
                match place.served(pool).await.context("without --manifest-dir, `explain` asks a server's store")? {
                    None => place.render_named(pool).await?,
                    served => served,
                };
            found.with_context(|| format!("no pool {pool} is served; `status` lists the pools"))?
        }
    };
    match &args.entry {
        None => args.output.show(&mcs_config::explain(&rendered), ToString::to_string),
        Some(entry) => {
            let view = mcs_config::explain_entry(&rendered, entry, args.contents);
            args.output.show(
                &view.with_context(|| {
                    format!("{} has no {entry}; `explain {pool}` lists its entries", rendered.name())
                })?,
                ToString::to_string,
            )
        }
    }
}
