//! Handles SIGTERM and SIGINT. The first signal stops the server in order, and a second ends it at once.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use crate::platform::tasks::Tasks;

pub fn stop_on_signal(tasks: &Tasks) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stop = tasks.stop.clone();
    tasks.spawn("signals", async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if stop.is_cancelled() {
                std::process::exit(1);
            }
            info!("shutting down after the open responses finish");
            stop.cancel();
        }
    });
    Ok(())
}
