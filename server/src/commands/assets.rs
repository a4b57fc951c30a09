//! `assets` turns a folder of manifests into everything that an install needs.

use std::path::PathBuf;

use anyhow::Result;
use mcs_config::Purpose;
use serde::Serialize;

use super::offline;
use super::output::{self, OutputFlag};
use crate::assets::{self, ClusterInstall, InstallFlags};
use crate::source::directory::FilesDirFlag;

/// Each cloud's limit on user data, in bytes before any encoding.
const USER_DATA_LIMITS: [(&str, usize); 4] =
    [("AWS", 16_384), ("OpenStack", 65_535 / 4 * 3), ("Azure", 65_535), ("GCP", 256 * 1024)];

#[derive(clap::Args)]
pub struct Args {
    /// The manifests of the cluster
    #[arg(long, value_name = "DIR")]
    manifest_dir: PathBuf,

    #[command(flatten)]
    files: FilesDirFlag,

    /// Where the assets are written
    #[arg(long, value_name = "DIR")]
    dest_dir: PathBuf,

    #[command(flatten)]
    install: InstallFlags,

    #[command(flatten)]
    output: OutputFlag,
}

#[derive(Serialize)]
struct IgnitionSize {
    file: String,
    bytes: usize,
    too_large_for: Vec<&'static str>,
}

pub fn run(args: &Args) -> Result<()> {
    offline::ensure_apart(&args.manifest_dir, &args.dest_dir, &["manifests", "bootstrap"])?;
    let snapshot = offline::read_pools(&args.manifest_dir, &args.files)?;
    // The manifests are judged as the servers will judge them, on a host where nobody is watching.
    let renders = mcs_config::render(&snapshot, Purpose::Serve);
    offline::report(&renders.findings)?;
    let install = ClusterInstall::new(&args.install, &snapshot, &renders)?;
    let written = assets::write(&install, &args.dest_dir)?;
    for remark in &written.remarks {
        output::note(format!("warning: {remark}"));
    }
    let mut sizes = Vec::new();
    for (file, text) in written.ignition {
        let exceeded = USER_DATA_LIMITS.iter().filter(|(_, limit)| text.len() > *limit);
        sizes.push(IgnitionSize {
            file,
            bytes: text.len(),
            too_large_for: exceeded.map(|(cloud, _)| *cloud).collect(),
        });
    }
    args.output.show(sizes.as_slice(), |sizes| as_text(sizes, args))
}

fn as_text(sizes: &[IgnitionSize], args: &Args) -> String {
    let row = |size: &IgnitionSize| {
        let fit = if size.too_large_for.is_empty() {
            "fits all".to_owned()
        } else {
            format!("too large for {}", size.too_large_for.join(", "))
        };
        [size.file.clone(), size.bytes.to_string(), fit]
    };
    let limits = USER_DATA_LIMITS.map(|(cloud, limit)| format!("{cloud} {limit}")).join(", ");
    format!(
        "Wrote {}\n\n{}\nUser-data limits in bytes: {limits}. Put a larger file in private object storage.\n\
         bootstrap.ign and terraform.tfvars.json hold the CA's key, and so will Terraform's state. With --pki secret, \
         so does manifests/. All three hold the values from --secrets-dir.",
        args.dest_dir.display(),
        output::table(["FILE", "BYTES", "AS USER DATA"], sizes.iter().map(row))
    )
}
