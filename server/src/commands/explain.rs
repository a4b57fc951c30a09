//! `explain`: who set what.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::input::{InputFlags, parse_name};
use super::offline;
use super::output::{self, OutputFlag};
use super::served::Config;
use crate::source::directory::FilesDirFlag;

#[derive(clap::Args)]
pub struct Args {
    /// A pool, one of its renders, or a host, whose overlay is shown merged over its pool
    #[arg(value_parser = parse_name)]
    name: String,

    /// Show only this file, directory, link or unit
    #[arg(value_name = "PATH or UNIT")]
    entry: Option<String>,

    /// Show the entry's decoded contents, which may be secret
    #[arg(long, requires = "entry")]
    contents: bool,

    /// The pool of a host whose overlay names none
    #[arg(long, value_parser = parse_name)]
    pool: Option<String>,

    /// Render these manifests, and not what a server has stored
    #[arg(long, visible_alias = "server-basedir", value_name = "DIR", conflicts_with = "kubeconfig")]
    manifest_dir: Option<PathBuf>,

    #[command(flatten)]
    files: FilesDirFlag,

    #[command(flatten)]
    input: InputFlags,

    #[command(flatten)]
    output: OutputFlag,
}

pub async fn run(args: Args) -> Result<()> {
    let (name, pool) = (&args.name, args.pool.as_deref());
    let rendered = match &args.manifest_dir {
        Some(dir) => {
            let snapshot = offline::read_pools(dir, &args.files)?;
            let pools = || Vec::from_iter(snapshot.pools().map(|pool| pool.name.as_str())).join(", ");
            let config = Config::in_directory(&snapshot, name, pool)?;
            let config =
                config.with_context(|| format!("there is no pool or host {name}; the pools are {}", pools()))?;
            if let Some(host) = snapshot.host(name).filter(|_| config.target.pool().is_none()) {
                output::note(format!("{name} is declared at {}, in the pool {}", host.place(), host.spec.pool));
            }
            if let Some((pool, pin)) = config.pool.and_then(|pool| Some((pool.clone(), snapshot.pool(&pool)?.pin()?))) {
                output::note(format!("pool {pool} is pinned to {pin}, so a server gives its hosts that and not this"));
            }
            config.rendered
        }
        None => {
            let input = args.input.open().await?;
            let served = Config::in_service(&input, name, pool).await;
            match served.context("without --manifest-dir, `explain` asks a server's store")? {
                Some(config) => config.rendered,
                None => (input.render_named(name).await?).with_context(|| {
                    format!("no pool or host {name} is served; `status` lists the pools, and the errors that hold any")
                })?,
            }
        }
    };
    match &args.entry {
        None => args.output.show(&mcs_config::explain(&rendered), ToString::to_string),
        Some(entry) => {
            let view = mcs_config::explain_entry(&rendered, entry, args.contents);
            args.output.show(
                &view.with_context(|| {
                    format!("{} has no {entry}; `explain {name}` lists its entries", rendered.name())
                })?,
                ToString::to_string,
            )
        }
    }
}
