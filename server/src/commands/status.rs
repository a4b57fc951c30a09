//! `status`: how a server is doing, once or as a live view.

use std::time::Duration;

use anyhow::Result;
use mcs_config::listed;
use mcs_store::Record;

use super::hosts;
use super::input::{Input, InputFlags};
use super::output::{self, LiveView, OutputFlag};
use crate::app::control::{Request, ask};
use crate::app::status::Status;
use crate::netboot::ImageStatus;

const REFRESH: Duration = Duration::from_secs(1);
const RECENT_HOSTS: usize = 12;

#[derive(clap::Args)]
pub struct Args {
    /// Keep the view current, with the latest hosts, until interrupted
    #[arg(long, short)]
    watch: bool,

    #[command(flatten)]
    input: InputFlags,

    #[command(flatten)]
    output: OutputFlag,
}

pub async fn run(args: Args) -> Result<()> {
    let input = args.input.open().await?;
    let mut view = LiveView::new(&args.output);
    loop {
        let status = input.status().await;
        if !args.watch {
            return args.output.show(&status?, as_text);
        }
        view.show(status.and_then(|status| frame(&input, &status, &args.output)))?;
        tokio::time::sleep(REFRESH).await;
    }
}

fn frame(input: &Input, status: &Status, output: &OutputFlag) -> Result<String> {
    Ok(match input {
        _ if output.is_json() => serde_json::to_string(status)?,
        Input::Cluster(_) => as_text(status),
        Input::State(state) => {
            let records: Vec<Record> = ask(state, Request::Records)?;
            let latest = records.get(records.len().saturating_sub(RECENT_HOSTS)..).unwrap_or_default();
            format!("{}\n{}\n{}", as_text(status), hosts::tally(&records), hosts::table(latest))
        }
    })
}

fn as_text(status: &Status) -> String {
    let role = status.leader.map_or("", |leads| if leads { ", leader" } else { ", follower" });
    let stale = status.source_stale_seconds.map(|seconds| format!(" (unreadable for {seconds} s)")).unwrap_or_default();
    let old_keys = Some(status.old_token_keys_expire.join(", ")).filter(|times| !times.is_empty());
    let mut lines = vec![
        ("Mode", Some(format!("{}{role}", status.mode))),
        ("Not serving", status.unable_to_serve.clone()),
        ("Address", status.address.clone()),
        ("Source", Some(format!("{}{stale}", status.source))),
        (
            "Certificate",
            status
                .certificate_expires
                .as_ref()
                .map(|time| format!("expires {time}; for {}", status.certificate_names.join(", "))),
        ),
        ("CA", status.ca_expires.as_ref().map(|time| format!("expires {time}"))),
        (
            "Host files",
            status.host_files.then(|| "control-plane hosts receive the serving key and the token key".to_owned()),
        ),
        ("CA rotation", status.ca_rotation.clone()),
        ("Old keys", old_keys.map(|times| format!("tokens signed before a rotation work until {times}"))),
        ("Revoked", (status.revoked_tokens > 0).then(|| super::offline::counted(status.revoked_tokens, "token"))),
        ("Hosts", (status.hosts > 0).then(|| status.hosts.to_string())),
        ("Overlays", (status.overlays > 0 && status.overlays != status.hosts).then(|| status.overlays.to_string())),
        ("Held hosts", (!status.held_hosts.is_empty()).then(|| listed(status.held_hosts.iter().map(String::as_str)))),
    ];
    lines.push(("Boot port", status.boot_port.map(|port| port.to_string())));
    lines.push(("Records", status.records_elsewhere.clone()));
    let image = |it: &ImageStatus| {
        format!("{} {} for {}: {}", it.name, it.version, it.architecture, super::images::progress(it))
    };
    lines.extend(status.images.iter().map(|it| ("Image", Some(image(it)))));
    lines.extend(status.errors.iter().map(|error| ("Trouble", Some(error.clone()))));
    if let Some(report) = &status.handoff {
        let waived = if report.forced { " (forced)" } else { report.accepted.as_ref().map_or("", |_| " (accepted)") };
        lines.push(("Hand-off", Some(format!("{}{waived}", report.phase))));
        lines.extend(report.problems.iter().map(|problem| ("  blocked by", Some(problem.message.clone()))));
    }
    let head = output::labelled(lines);
    let rows = status
        .pools
        .iter()
        .map(|pool| [pool.name.clone(), pool.rendered.clone().unwrap_or_default(), status.state_of(pool)]);
    let findings: String = status.all_findings().iter().map(|finding| format!("\n{finding}")).collect();
    format!("{head}\n{}{findings}", output::table(["POOL", "RENDERED", "STATE"], rows))
}
