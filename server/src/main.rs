//! Gives booting machines their Ignition configs.
//!
//! A directory (`source`) or Kubernetes (`cluster`) yields a snapshot, `publish` renders and stores it, and `http` serves it.

mod assets;
mod clock;
mod cluster;
mod commands;
mod control;
mod disk;
mod fetch;
mod flags;
#[cfg(test)]
mod generated;
mod handoff;
mod http;
mod instance;
mod logging;
mod metrics;
mod names;
mod pki;
mod pointer;
mod publish;
mod recorder;
mod server;
mod source;
mod state;
mod storage;

fn main() -> std::process::ExitCode {
    commands::main()
}
