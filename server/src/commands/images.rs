//! `images` lists the files that machines boot from, and `images add` writes a BootImage.

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use mcs_config::{ARCHITECTURES, Snapshot, to_yaml};

use super::input::parse_name;
use super::offline;
use super::output::{self, OutputFlag};
use crate::app::control::{Request, ask};
use crate::app::status::Status;
use crate::netboot::{ImageStatus, releases};
use crate::platform::state_dir::StateFlag;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    state: StateFlag,

    #[command(flatten)]
    output: OutputFlag,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a BootImage, to save among the manifests
    Add(AddArgs),
}

#[derive(clap::Args)]
struct AddArgs {
    /// What Hosts and pools call it
    #[arg(value_parser = parse_name)]
    name: String,

    /// CoreOS stream metadata, - for standard input, or Fedora CoreOS's stable, testing or next
    #[arg(long, value_name = "URL or FILE", required_unless_present = "flatcar")]
    stream: Option<String>,

    /// Flatcar's stable, lts, beta or alpha, or the URL of a mirror
    #[arg(long, value_name = "CHANNEL", conflicts_with = "stream")]
    flatcar: Option<String>,

    /// That version of Flatcar [default: the channel's newest]
    #[arg(long, value_name = "VERSION", conflicts_with = "stream")]
    release: Option<String>,

    /// Only this one, which halves the download [default: both]
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(ARCHITECTURES))]
    arch: Option<String>,
}

pub async fn run(args: Args) -> Result<()> {
    if let Some(Command::Add(args)) = args.command {
        return add(args).await;
    }
    let status: Status = ask(&args.state.resolve()?, Request::Status)?;
    ensure!(status.boot_port.is_some(), "no server with --boot-port is running, and only such a one fetches images");
    if status.images.is_empty() {
        output::note("there is no good BootImage; `images add` writes one, and `status` shows errors");
    }
    let row = |image: &ImageStatus| {
        [
            image.name.clone(),
            image.architecture.clone(),
            image.version.clone(),
            image.in_service.clone().unwrap_or_default(),
            progress(image),
            image.error.clone().unwrap_or_default(),
        ]
    };
    let header = ["NAME", "ARCH", "VERSION", "IN SERVICE", "STATE", "ERROR"];
    args.output.show(&status.images, |images| output::table(header, images.iter().map(row)))
}

pub fn progress(image: &ImageStatus) -> String {
    match &*image.state {
        "fetching" => format!("fetching, {} of {} MiB", image.bytes >> 20, image.total_bytes >> 20),
        state => state.to_owned(),
    }
}

async fn add(args: AddArgs) -> Result<()> {
    let mut spec = match &args.flatcar {
        Some(channel) => releases::of_flatcar(channel, args.release.as_deref()).await?,
        None => releases::of_stream(&args.stream.unwrap_or_default()).await?,
    };
    spec.architectures.retain(|name, _| args.arch.as_ref().is_none_or(|wanted| wanted == name));
    ensure!(!spec.architectures.is_empty(), "that release has no files for {}", args.arch.unwrap_or_default());
    let manifest = spec.to_manifest(&args.name);
    let mut snapshot = Snapshot::default();
    snapshot.add_object("the release's metadata", manifest.clone());
    offline::report(&snapshot.findings())?;
    output::raw(to_yaml(&manifest).as_bytes())
}
