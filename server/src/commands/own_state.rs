//! `own-state` runs in a pod's init container, and gives the host directory to the server's user, as the kubelet does not.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::publish::host_files::POD_USER;

#[derive(clap::Args)]
pub struct Args {
    dir: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    let owned = std::os::unix::fs::lchown(&args.dir, Some(POD_USER), Some(POD_USER));
    owned.with_context(|| format!("cannot give {} to user {POD_USER}", args.dir.display()))
}
