//! `fleet` shows which machines are up, which are not, and why.

mod arm;
mod changes;
pub(super) mod reader;
mod ui;
mod wait;

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::input::{InputFlags, parse_name};
use super::offline::counted;
use super::output::{self, LiveView, OutputFlag};
use crate::fleet::{Detail, MOST_STRANGERS, Row};
use crate::record::State;
use reader::FleetReader;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,

    /// Only the hosts of this pool
    #[arg(long, value_parser = parse_name)]
    pool: Option<String>,

    /// Only the hosts in these states
    #[arg(long, value_delimiter = ',')]
    state: Vec<State>,

    /// Keep the view current, until interrupted
    #[arg(long, short)]
    watch: bool,

    #[command(flatten)]
    input: InputFlags,

    #[command(flatten)]
    output: OutputFlag,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show one host's timeline
    Show {
        /// A host's name or, if it came with a pool's pointer, its address
        name: String,

        #[command(flatten)]
        input: InputFlags,

        #[command(flatten)]
        output: OutputFlag,
    },
    /// Allow hosts to boot from the network, which overwrites their disks
    Arm(arm::Args),
    /// Take that back
    Disarm(arm::Hosts),
    /// Wait until hosts are up, and exit 1 if they are not in time
    Wait(wait::Args),
    /// Show the fleet in a browser, on this machine only
    Ui(ui::Args),
}

pub async fn run(mut args: Args) -> Result<()> {
    match args.command.take() {
        None => list(&args).await,
        Some(Command::Show { name, input, output }) => {
            let detail = FleetReader::new(input.open().await?).detail(&name).await?;
            let detail = detail.with_context(|| format!("there is no host {name}; `fleet` lists them"))?;
            output.show(&detail, describe)
        }
        Some(Command::Arm(args)) => arm::arm(args).await,
        Some(Command::Disarm(hosts)) => arm::disarm(hosts).await,
        Some(Command::Wait(args)) => wait::run(args).await,
        Some(Command::Ui(args)) => ui::run(args).await,
    }
}

async fn list(args: &Args) -> Result<()> {
    let mut reader = FleetReader::new(args.input.open().await?);
    let mut view = LiveView::new(&args.output);
    if let Some(pool) = &args.pool {
        let pools = reader.input.status().await?.pools;
        if pools.iter().all(|known| known.name != *pool) {
            let names = mcs_config::listed(pools.iter().map(|known| &*known.name));
            output::note(format!("warning: there is no pool {pool}; the pools are {names}"));
        }
    }
    loop {
        let rows = reader.rows().await.map(|rows| args.select(rows));
        if !args.watch {
            return args.output.show(rows?.as_slice(), as_text);
        }
        view.show(rows.and_then(|rows| frame(&rows, &args.output)))?;
        tokio::time::sleep(reader.pause()).await;
    }
}

impl Args {
    fn select(&self, mut rows: Vec<Row>) -> Vec<Row> {
        rows.retain(|row| {
            let is_in_pool = self.pool.is_none() || row.pool == self.pool;
            let is_in_state = self.state.is_empty() || self.state.contains(&row.state);
            is_in_pool && is_in_state
        });
        rows
    }
}

fn frame(rows: &[Row], output: &OutputFlag) -> Result<String> {
    Ok(if output.is_json() { serde_json::to_string(rows)? } else { as_text(rows) })
}

fn as_text(rows: &[Row]) -> String {
    let older = rows.iter().filter(|row| row.outdated).count();
    let mut text = format!("{}\n{}", table(rows), tally(rows));
    if older > 0 {
        text += &format!("; {older} with an older render than today's (*)");
    }
    let is_stranger = |row: &&Row| !row.declared && matches!(row.state, State::Discovered | State::Refused);
    if rows.iter().filter(is_stranger).count() >= MOST_STRANGERS {
        text += &format!(
            "\nAt most {MOST_STRANGERS} unknown machines are listed. The address that has the most loses its oldest."
        );
    }
    text
}

fn table(rows: &[Row]) -> String {
    let cells = |row: &Row| {
        let mut rendered = row.rendered.clone().unwrap_or_default();
        if row.outdated {
            rendered.push('*');
        }
        [
            row.name.clone(),
            row.pool.clone().unwrap_or_default(),
            row.state.to_string(),
            row.since.clone().unwrap_or_default(),
            row.address.map(|address| address.to_string()).unwrap_or_default(),
            rendered,
            row.reason.clone().unwrap_or_default(),
        ]
    };
    output::table(["NAME", "POOL", "STATE", "SINCE", "ADDRESS", "RENDERED", "REASON"], rows.iter().map(cells))
}

fn tally(rows: &[Row]) -> String {
    let hosts = counted(rows.len(), "host");
    if rows.is_empty() {
        return hosts;
    }
    let mut counts = BTreeMap::<State, usize>::new();
    for row in rows {
        *counts.entry(row.state).or_default() += 1;
    }
    let counts = Vec::from_iter(counts.iter().map(|(state, count)| format!("{count} {state}")));
    format!("{hosts}: {}", counts.join(", "))
}

fn describe(Detail { row, failed_units, timeline, .. }: &Detail) -> String {
    let older = if row.outdated { ", and it would get another config today" } else { "" };
    let state = match &row.since {
        Some(since) => format!("{} since {since}", row.state),
        None => row.state.to_string(),
    };
    let failed_units = failed_units.join(" ");
    let head = output::labelled([
        ("Host", Some(row.name.clone())),
        ("Pool", row.pool.clone()),
        ("State", Some(state)),
        ("Reason", row.reason.clone()),
        ("Failed units", if failed_units.is_empty() { None } else { Some(failed_units) }),
        ("Address", row.address.map(|address| address.to_string())),
        ("MAC", row.mac.clone()),
        ("UUID", row.uuid.clone()),
        ("Serial", row.serial.clone()),
        ("System", row.os.clone()),
        ("Booted with", row.rendered.as_ref().map(|rendered| format!("{rendered}{older}"))),
    ]);
    if timeline.is_empty() {
        return format!(
            "{head}\nIt has not asked for its config. Boot it with `pointer --host {0}`, or `fleet arm {0}`.",
            row.name
        );
    }
    let steps = timeline.iter().map(|step| {
        let address = step.address.map(|address| address.to_string()).unwrap_or_default();
        [step.time.clone(), address, step.event.clone()]
    });
    format!("{head}\n{}", output::table(["TIME", "FROM", "EVENT"], steps))
}
