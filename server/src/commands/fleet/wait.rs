//! `fleet wait` returns once hosts are up, so that a Terraform or Ansible run can wait on it.

use std::collections::HashSet;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use mcs_config::Target;

use super::reader::FleetReader;
use crate::commands::input::{InputFlags, parse_name};
use crate::commands::offline::counted;
use crate::commands::output;
use crate::fleet::Row;
use crate::netboot::HostSelection;
use crate::platform::clock;
use crate::record::State;
use crate::view::Presence;

#[derive(clap::Args)]
pub struct Args {
    /// The hosts to wait for [default: every declared Host, or those of --pool]
    #[arg(value_name = "NAME")]
    names: Vec<String>,

    /// Wait for the declared Hosts of this pool
    #[arg(long, value_parser = parse_name)]
    pool: Option<String>,

    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = clock::parse_duration)]
    timeout: Duration,

    /// Count only a boot that ended at most this long before the wait began, as when a machine is replaced
    #[arg(long, value_name = "DURATION", value_parser = clock::parse_duration)]
    since: Option<Duration>,

    #[command(flatten)]
    input: InputFlags,
}

pub async fn run(args: Args) -> Result<()> {
    let mut reader = FleetReader::new(args.input.open().await?);
    let deadline = Instant::now() + args.timeout;
    let selection = HostSelection { names: args.names.clone(), pool: args.pool.clone() };
    let earliest = args.since.map(|since| clock::show(clock::now().saturating_sub_unsigned(since.as_secs())));
    ensure_names_exist(&mut reader, &selection).await?;
    let mut rows = args.select(reader.latest_rows(&selection).await?);
    let mut shown = None;
    let mut seen_armed = HashSet::new();
    ensure!(!rows.is_empty(), "there is no declared Host to wait for; `fleet` lists the hosts and their pools");
    loop {
        // If a host is disarmed meanwhile, the boot before that is not the one that is waited for.
        seen_armed.extend(rows.iter().filter(|row| row.awaits_boot).map(|row| row.name.clone()));
        let awaited = rows.iter().filter_map(|row| unless_done(row, earliest.as_ref(), seen_armed.contains(&row.name)));
        let awaited = Vec::from_iter(awaited);
        let mut progress = super::tally(&rows);
        if awaited.is_empty() && !rows.is_empty() {
            return output::text(progress);
        }
        if !awaited.is_empty() && awaited.iter().all(|row| row.stuck) {
            output::text(super::table(&awaited))?;
            bail!("{} of {} cannot come up without help", awaited.len(), counted(rows.len(), "host"));
        }
        let Some(left) = deadline.checked_duration_since(Instant::now()) else {
            output::text(super::table(&awaited))?;
            bail!("{} of {} not up in time", awaited.len(), counted(rows.len(), "host"));
        };
        if let Some(first) = awaited.first()
            && let Some(reason) = &first.reason
        {
            progress += &format!("; {}: {}", first.name, mcs_config::printable(reason));
        }
        if shown.as_ref() != Some(&progress) {
            output::note(format!("waiting for {} of {progress}", awaited.len()));
            shown = Some(progress);
        }
        tokio::time::sleep(reader.pause().min(left)).await;
        // The wait outlasts a restart of the server.
        match reader.latest_rows(&selection).await {
            Ok(latest) => rows = args.select(latest),
            Err(error) => output::note(format!("warning: {error:#}")),
        }
    }
}

/// A host with no Host is not listed until it boots. It exists if it has an overlay or a token, or is named by an address.
async fn ensure_names_exist(reader: &mut FleetReader, selection: &HostSelection) -> Result<()> {
    if selection.names.is_empty() {
        return Ok(());
    }
    let rows = reader.latest_rows(selection).await?;
    let is_listed = |name: &&String| rows.iter().any(|row| row.name == **name) || name.parse::<IpAddr>().is_ok();
    for name in selection.names.iter().filter(|name| !is_listed(name)) {
        let is_absent = reader.input.presence(&Target::Host(name.clone())).await? == Presence::Absent;
        if !is_absent {
            continue;
        }
        let has_token = reader.input.tokens().await?.values().any(|note| note.claims.host.as_ref() == Some(name));
        ensure!(has_token, "there is no such host as {name}; check the name against `fleet`, or give --pool");
    }
    Ok(())
}

impl Args {
    /// Keeps the rows to wait for, and adds one for each name that no host has.
    fn select(&self, mut rows: Vec<Row>) -> Vec<Row> {
        let is_implied = |row: &Row| match self.pool {
            Some(_) => row.declared && row.pool == self.pool,
            None => row.declared && self.names.is_empty(),
        };
        rows.retain(|row| is_implied(row) || self.names.contains(&row.name));
        let unknown = self.names.iter().filter(|name| rows.iter().all(|row| row.name != **name));
        let reason = Some("it is not declared, and has not asked for its config".to_owned());
        let unknown =
            Vec::from_iter(unknown.map(|name| Row { name: name.clone(), reason: reason.clone(), ..Row::default() }));
        [rows, unknown].concat()
    }
}

/// Returns the row with the reason why it is still awaited, or `None` if the host is done.
///
/// A host that has no check-in is done once it has its config.
fn unless_done(row: &Row, earliest: Option<&String>, was_seen_armed: bool) -> Option<Row> {
    let reason = match row.state {
        State::Up | State::Fetched if row.awaits_boot || (was_seen_armed && row.disarmed) => {
            "that is from before it was armed"
        }
        State::Up | State::Fetched if row.since.as_ref() < earliest => "that is from before --since",
        State::Up => return None,
        State::Fetched if !row.checks_in => return None,
        State::Fetched => "it has its config, and has not checked in yet; look at its console",
        State::Armed => "it has not booted from the network; check that it is on, and its boot order",
        State::Installing => "its installer is running",
        State::Installed => "it is starting from its disk",
        _ => "it has not asked for its config; check that it is on, and has its pointer",
    };
    // A failure from before --since is that of the machine which is being replaced.
    let stuck = (row.stuck && row.since.as_ref() >= earliest)
        || (was_seen_armed && row.disarmed && row.state != State::Installing);
    Some(Row { reason: row.reason.clone().or_else(|| Some(reason.to_owned())), stuck, ..row.clone() })
}
