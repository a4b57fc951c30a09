//! `handoff accept`, `handoff reset` and `handoff take` steer the hand-off to the cluster.

use std::path::PathBuf;

use anyhow::Result;

use super::output;
use crate::app::control::{Request, ask};
use crate::fleet::ClusterCustody;
use crate::handoff::HandoffProblem;
use crate::kubernetes::{Cluster, names};
use crate::platform::state_dir::StateFlag;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Go on despite the differences that `status` shows, and without another server at the advertised address
    Accept {
        /// Also go on without a working successor, as when the only one needs this very port
        #[arg(long)]
        force: bool,

        #[command(flatten)]
        state: StateFlag,
    },
    /// Forget the hand-off, and serve again
    Reset {
        #[command(flatten)]
        state: StateFlag,
    },
    /// Give the cluster the hosts' records, when the bootstrap server that has claimed them is gone for good
    Take {
        /// The cluster's kubeconfig
        #[arg(long, value_name = "FILE")]
        kubeconfig: PathBuf,

        /// The namespace of the cluster's servers
        #[arg(long, value_name = "NAME", default_value = names::NAMESPACE)]
        namespace: String,
    },
}

pub async fn run(command: &Command) -> Result<()> {
    match command {
        Command::Accept { force, state } => {
            let waived: Vec<HandoffProblem> = ask(&state.resolve()?, Request::AcceptHandoff { force: *force })?;
            for problem in &waived {
                output::text(format!("accepted: {}", problem.message))?;
            }
            output::text(if *force {
                "The server drains and closes its port, whatever the successors do."
            } else {
                "The server no longer waits at the advertised address. A new difference or a failing successor \
                 still blocks it."
            })
        }
        Command::Reset { state } => {
            ask::<()>(&state.resolve()?, Request::ResetHandoff)?;
            output::text(
                "The hand-off is forgotten. A server with --handoff-kubeconfig begins a new one. Without that, it shares \
                 nothing with a cluster that still runs, so arm hosts on only one of the two.",
            )
        }
        Command::Take { kubeconfig, namespace } => {
            let cluster = Cluster::connect(kubeconfig, namespace).await?;
            let was_claimed = ClusterCustody::take(&cluster).await?;
            output::text(if was_claimed {
                "The cluster has the hosts' records. No host is armed, and each counts as holding a system. The bootstrap \
                 server boots no machine if it returns."
            } else {
                "No bootstrap server has a claim, so the cluster has the hosts' records already."
            })
        }
    }
}
