//! `fleet arm` and `fleet disarm` give and take back the permission to boot, which is the only way to a disk being overwritten.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Result, ensure};
use mcs_config::listed;

use super::reader::FleetReader;
use crate::commands::input::{InputFlags, parse_name};
use crate::commands::offline::counted;
use crate::commands::output;
use crate::netboot::{ArmingCandidate, HostSelection};
use crate::platform::clock;
use crate::record::{Holds, Terms};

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
    async fn open(self) -> Result<(FleetReader, HostSelection)> {
        ensure!(
            self.pool.is_some() || !self.names.is_empty(),
            "name the hosts, or give --pool POOL; `fleet` lists them"
        );
        Ok((FleetReader::new(self.input.open().await?), HostSelection { names: self.names, pool: self.pool }))
    }
}

/// Lists what a boot of the host would overwrite.
pub fn overwritten(candidate: &ArmingCandidate) -> String {
    let Terms { disk, wipes, .. } = &candidate.terms;
    let other_devices = wipes.devices.iter().filter(|device| Some(*device) != disk.as_ref());
    let mut names = Vec::from_iter(disk.iter().chain(other_devices).map(String::as_str));
    if !wipes.remote_configs.is_empty() {
        names.push("whatever its remote config may wipe");
    }
    if names.is_empty() { "nothing; it runs from memory".to_owned() } else { names.join(", ") }
}

pub fn has_been_up(candidate: &ArmingCandidate) -> &'static str {
    if !candidate.needs_consent() {
        "no"
    } else if candidate.holds == Holds::Unknown {
        "unknown"
    } else {
        "yes"
    }
}

fn table(candidates: &[ArmingCandidate]) -> String {
    let row = |candidate: &ArmingCandidate| {
        [candidate.name.clone(), overwritten(candidate), has_been_up(candidate).to_owned()]
    };
    output::table(["HOST", "WILL OVERWRITE", "HAS BEEN UP"], candidates.iter().map(row))
}

/// Asks before hosts that have been up are armed, and fails unless the user agrees. Returns whether it had to ask.
fn ask_for_consent(candidates: &[ArmingCandidate]) -> Result<bool> {
    let used = Vec::from_iter(candidates.iter().filter(|candidate| candidate.needs_consent()));
    if used.is_empty() {
        return Ok(false);
    }
    let names = listed(used.iter().map(|candidate| candidate.name.as_str()));
    let has = if used.len() == 1 { "has" } else { "have" };
    let its_contents = if used.len() == 1 { "what it holds" } else { "what they hold" };
    let mut past = format!("{names} {has} been up");
    if used.iter().any(|candidate| candidate.holds == Holds::Unknown) {
        past += ", or may have been, as records were lost,";
    }
    ensure!(io::stdin().is_terminal(), "nothing was armed, as {past} and would lose {its_contents}; give --yes");
    output::note(format!("{past} and will lose {its_contents} at the next boot. Type yes to go on:"));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "nothing was armed");
    Ok(true)
}

pub async fn arm(args: Args) -> Result<()> {
    let (reader, selection) = args.hosts.open().await?;
    let life = if args.always { None } else { Some(args.life.unwrap_or(USUAL_LIFE)) };
    let candidates = reader.candidates(&selection).await?;
    // A host that cannot be armed fails the command before anything is shown or asked.
    for candidate in &candidates {
        candidate.arming(life)?;
    }
    output::text(table(&candidates))?;
    if !args.yes && ask_for_consent(&candidates)? {
        reader.ensure_unchanged(&selection, &candidates).await?;
    }
    reader.arm(&candidates, life).await?;
    // The hosts are armed, so nothing may fail the command from here on.
    if reader.input.state().is_some() && reader.input.status().await.is_ok_and(|status| status.boot_port.is_none()) {
        output::note("warning: the server has no --boot-port, so no machine can boot from it");
    }
    let limit = match life {
        Some(life) => clock::show(clock::after(clock::now(), life)),
        None => "`fleet disarm`".to_owned(),
    };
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
