//! `hosts` lists who fetched a config or was refused.

use anyhow::Result;
use mcs_config::Target;
use mcs_store::FetchRecord;
use serde_json::{Value, json};

use super::offline::counted;
use super::output::{self, OutputFlag};
use crate::app::control::{Request, ask};
use crate::platform::clock;
use crate::platform::state_dir::StateFlag;
use crate::protocol::Outcome;

#[derive(clap::Args)]
pub struct Args {
    /// Only refusals and failed handshakes
    #[arg(long)]
    refused: bool,

    #[command(flatten)]
    state: StateFlag,

    #[command(flatten)]
    output: OutputFlag,
}

pub fn run(args: &Args) -> Result<()> {
    let mut records: Vec<FetchRecord> = ask(&args.state.resolve()?, Request::Records)?;
    records.retain(|record| !args.refused || is_refusal(record));
    args.output.show(&Vec::from_iter(records.iter().map(as_json)), |_| table(&records))
}

fn is_refusal(record: &FetchRecord) -> bool {
    record.reason.is_some() && record.outcome != Outcome::Probe.name()
}

fn as_json(record: &FetchRecord) -> Value {
    json!({
        "first": clock::show(record.first),
        "last": clock::show(record.last),
        "count": record.count,
        "address": record.address,
        "host": record.host,
        "token_id": record.token_id,
        "path": record.path,
        "pool": record.path.as_deref().and_then(Target::from_path).as_ref().and_then(Target::pool),
        "rendered": record.rendered,
        "spec": record.spec,
        "client": record.client,
        "outcome": record.outcome,
        "reason": record.reason,
    })
}

pub fn table(records: &[FetchRecord]) -> String {
    let row = |record: &FetchRecord| {
        let text = |field: &Option<String>| field.clone().unwrap_or_default();
        [
            clock::show(record.last),
            record.count.to_string(),
            record.address.to_string(),
            text(&record.host),
            text(&record.token_id),
            text(&record.path),
            text(&record.spec),
            text(&record.client),
            record.outcome.clone(),
            text(&record.rendered.clone().or(record.reason.clone())),
        ]
    };
    output::table(
        ["LAST", "TIMES", "ADDRESS", "HOST", "TOKEN", "PATH", "SPEC", "CLIENT", "OUTCOME", "RENDERED OR REASON"],
        records.iter().map(row),
    )
}

pub fn tally(records: &[FetchRecord]) -> String {
    let mut served = 0;
    let mut refused = 0;
    for record in records {
        if record.outcome == Outcome::Served.name() {
            served += record.count as usize;
        }
        if is_refusal(record) {
            refused += record.count as usize;
        }
    }
    format!("{} served, {}", counted(served, "config"), counted(refused, "refusal"))
}
