//! `fleet arm` and `fleet disarm`: the only way to a disk being overwritten.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Result, ensure};
use mcs_config::listed;

use super::reader::Reader;
use crate::commands::input::{InputFlags, parse_name};
use crate::commands::offline::counted;
use crate::commands::output;
use crate::netboot::{Candidate, Selection};
use crate::platform::clock;

pub const USUAL_LIFE: Duration = Duration::from_hours(1);

#[derive(clap::Args)]
pub struct Hosts {
    /// Declared Hosts
    #[arg(value_name = "NAME")]
    names: Vec<String>,

    /// Every declared Host of this pool
    #[arg(long, value_parser = parse_name, conflicts_with = "names")]
    pool: Option<String>,

    #[command(flatten)]
    input: InputFlags,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    hosts: Hosts,

    /// How long they stay armed [default: 1h]
    #[arg(long = "for", value_name = "DURATION", value_parser = clock::parse_duration)]
    life: Option<Duration>,

    /// Until they are disarmed, for hosts that run from memory
    #[arg(long, conflicts_with = "life")]
    always: bool,

    /// Do not ask, even for a host that has been up
    #[arg(long, short)]
    yes: bool,
}

impl Hosts {
    async fn open(self) -> Result<(Reader, Selection)> {
        ensure!(
            self.pool.is_some() || !self.names.is_empty(),
            "name the hosts, or give --pool POOL; `fleet` lists them"
        );
        Ok((Reader::new(self.input.open().await?), Selection { names: self.names, pool: self.pool }))
    }
}

pub fn overwritten(candidate: &Candidate) -> String {
    if candidate.overwrites.is_empty() {
        "nothing; it runs from memory".to_owned()
    } else {
        candidate.overwrites.join(", ")
    }
}

pub async fn arm(args: Args) -> Result<()> {
    let ((reader, selection), life) =
        (args.hosts.open().await?, (!args.always).then(|| args.life.unwrap_or(USUAL_LIFE)));
    let candidates = reader.candidates(&selection).await?;
    candidates.iter().try_for_each(|candidate| candidate.arming(life).map(drop))?;
    let row = |it: &Candidate| [it.name.clone(), overwritten(it), if it.has_been_up { "yes" } else { "no" }.to_owned()];
    output::text(output::table(["HOST", "WILL OVERWRITE", "HAS BEEN UP"], candidates.iter().map(row)))?;
    let used = Vec::from_iter(candidates.iter().filter(|it| it.has_been_up).map(|it| it.name.as_str()));
    if !used.is_empty() && !args.yes {
        let (used, mut answer) = (listed(used.into_iter()), String::new());
        ensure!(
            io::stdin().is_terminal(),
            "nothing was armed, as {used} has been up and would lose what it holds; give --yes"
        );
        output::note(format!("{used} has been up, and will lose what it holds at its next boot. Type yes to go on:"));
        io::stdin().read_line(&mut answer)?;
        ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "nothing was armed");
    }
    reader.arm(&candidates, life).await?;
    if reader.input.state().is_some() && reader.input.status().await?.boot_port.is_none() {
        output::note("warning: the server has no --boot-port, so no machine can boot from it");
    }
    let limit = life.map_or("`fleet disarm`".to_owned(), |life| clock::show(clock::after(clock::now(), life)));
    output::text(format!(
        "armed {} until {limit}; boot from the network, and run `fleet wait`",
        counted(candidates.len(), "host")
    ))
}

pub async fn disarm(hosts: Hosts) -> Result<()> {
    let (mut reader, selection) = hosts.open().await?;
    let count = reader.disarm(&selection).await?;
    output::text(format!(
        "disarmed {}; an installer that has its config already is not stopped",
        counted(count, "host")
    ))
}
