//! Runs a server's background tasks. One that fails, panics or returns early stops the server, which then exits 1.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Clone, Default)]
pub struct Tasks {
    /// A signal cancels this, and so does a task that has died.
    pub stop: CancellationToken,
    failure: Arc<OnceLock<String>>,
    finishing: TaskTracker,
}

impl Tasks {
    /// Runs until the process exits.
    pub fn spawn(&self, name: &'static str, task: impl Future<Output = Result<()>> + Send + 'static) {
        tokio::spawn(self.clone().supervise(name, task));
    }

    /// Runs a task that returns once [`Self::stop`] is cancelled. [`Self::finish`] waits for it.
    pub fn spawn_graceful(&self, name: &'static str, task: impl Future<Output = Result<()>> + Send + 'static) {
        self.finishing.spawn(self.clone().supervise(name, task));
    }

    /// Runs on a thread of its own until the process exits.
    pub fn spawn_blocking(&self, name: &'static str, task: impl FnOnce() -> Result<()> + Send + 'static) {
        let tasks = self.clone();
        tokio::task::spawn_blocking(move || tasks.ended(name, catch_unwind(AssertUnwindSafe(task))));
    }

    /// Calls a function that blocks, again and again. Each has its own thread, so that a slow one delays no other.
    pub fn repeat(&self, name: &'static str, pause: Duration, mut job: impl FnMut() + Send + 'static) {
        self.spawn_blocking(name, move || {
            loop {
                job();
                std::thread::sleep(pause);
            }
        });
    }

    /// Why a task died, if one has.
    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    /// Waits for the stop, and for the graceful tasks.
    pub async fn finish(&self) -> Result<()> {
        self.stop.cancelled().await;
        self.finishing.close();
        self.finishing.wait().await;
        match self.failure() {
            Some(failure) => bail!("{failure}"),
            None => Ok(()),
        }
    }

    async fn supervise(self, name: &'static str, task: impl Future<Output = Result<()>>) {
        let result = AssertUnwindSafe(task).catch_unwind().await;
        self.ended(name, result);
    }

    fn ended(&self, name: &str, result: std::thread::Result<Result<()>>) {
        let failure = match result {
            Ok(Ok(())) if self.stop.is_cancelled() => return,
            Ok(Ok(())) => format!("the task {name:?} ended early"),
            Ok(Err(error)) => format!("{name}: {error:#}"),
            Err(_) => format!("the task {name:?} panicked"),
        };
        self.failure.get_or_init(|| failure);
        self.stop.cancel();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_that_dies_in_any_way_stops_the_server_and_is_named() {
        type Spawn = fn(&Tasks);
        let deaths: [(Spawn, &str); 4] = [
            (|tasks| tasks.spawn("a", async { panic!() }), "the task \"a\" panicked"),
            (|tasks| tasks.spawn("b", async { Ok(()) }), "the task \"b\" ended early"),
            (|tasks| tasks.spawn_graceful("c", async { bail!("its cause") }), "c: its cause"),
            (|tasks| tasks.repeat("d", Duration::ZERO, || panic!()), "the task \"d\" panicked"),
        ];
        for (spawn, failure) in deaths {
            let tasks = Tasks::default();
            spawn(&tasks);
            assert_eq!(tasks.finish().await.unwrap_err().to_string(), failure);
        }
    }

    #[tokio::test]
    async fn a_stop_waits_for_graceful_tasks_only() {
        let tasks = Tasks::default();
        let (finished, mut has_finished) = tokio::sync::oneshot::channel();
        let stop = tasks.stop.clone();
        tasks.spawn("endless", std::future::pending());
        tasks.spawn_graceful("graceful", async move {
            stop.cancelled().await;
            finished.send(()).map_err(|()| anyhow::anyhow!("nobody waits"))
        });
        tasks.stop.cancel();
        assert!(tasks.finish().await.is_ok() && has_finished.try_recv().is_ok());
    }
}
