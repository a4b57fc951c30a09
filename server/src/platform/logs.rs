//! Writes log lines to standard error, as text or JSON. A reader that stalls costs lines, and never blocks the server.

use std::io::{self, BufWriter, Stderr, Write};
use std::time::Duration;

use tracing::Level;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// Upstream's operator passes 0 to 2 by default, and 4 when asked to debug.
const DEBUG_VERBOSITY: u8 = 4;
const QUEUED_LINES: usize = 16_384;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// A pipe takes this much in one piece.
const BATCH_BYTES: usize = 4096;
const BETWEEN_BATCHES: Duration = Duration::from_millis(10);

/// Rests once the queue is empty, so that a host's line seldom has to wake its thread.
struct Batches(BufWriter<Stderr>);

impl Write for Batches {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()?;
        std::thread::sleep(BETWEEN_BATCHES);
        Ok(())
    }
}

pub struct Logs {
    pub dropped_lines: ErrorCounter,
    writer: WorkerGuard,
}

impl Logs {
    pub fn start(format: LogFormat, verbosity: u8) -> Self {
        let (queue, writer) = NonBlockingBuilder::default()
            .buffered_lines_limit(QUEUED_LINES)
            .finish(Batches(BufWriter::with_capacity(BATCH_BYTES, io::stderr())));
        let dropped_lines = queue.error_counter();
        let level = if verbosity >= DEBUG_VERBOSITY { Level::DEBUG } else { Level::INFO };
        // Only our own lines are kept: libraries log the bodies that they fail to parse, and those hold secrets.
        let registry = tracing_subscriber::registry().with(Targets::new().with_target(env!("CARGO_CRATE_NAME"), level));
        let lines = tracing_subscriber::fmt::layer().with_writer(queue).log_internal_errors(false).with_target(false);
        match format {
            LogFormat::Text => registry.with(lines).init(),
            LogFormat::Json => registry.with(lines.json().flatten_event(true)).init(),
        }
        // The default hook writes to standard error itself, and could block.
        std::panic::set_hook(Box::new(|panic| tracing::error!("{}", mcs_config::printable(&panic.to_string()))));
        Self { dropped_lines, writer }
    }

    /// Writes the queued lines, if standard error takes them.
    pub fn flush(self) {
        let (done, flushed) = std::sync::mpsc::channel::<()>();
        // When it gives up, the guard says so on standard output, which may be the same full pipe.
        std::thread::spawn(move || {
            drop(self.writer);
            drop(done);
        });
        let _ = flushed.recv_timeout(FLUSH_TIMEOUT);
    }
}
