//! The Unix socket in the state directory: a JSON question in, a JSON answer out.

use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use mcs_store::{Error, Store};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;

use super::{Question, answer};
use crate::instance::Instance;
use crate::state::StateDir;

const SOCKET: &str = "control.sock";
const MAX_QUESTION_BYTES: u64 = 64 * 1024;
/// A server that is starting or stopping has the store's lock and no socket.
const LOCK_PATIENCE: Duration = Duration::from_secs(10);
const ANSWER_PATIENCE: Duration = Duration::from_secs(120);

/// A socket's path may have 107 bytes, and a state directory's any number. The file keeps the short path valid.
fn short_path(state: &StateDir) -> io::Result<(File, PathBuf)> {
    let dir = File::open(state.path())?;
    let path = format!("/proc/self/fd/{}/{SOCKET}", dir.as_raw_fd());
    Ok((dir, path.into()))
}

/// The caller holds the store's lock, so a socket that is there is a dead server's.
fn listen(state: &StateDir) -> Result<UnixListener> {
    let bind = || -> io::Result<_> {
        let (_dir, path) = short_path(state)?;
        let _ = fs::remove_file(&path);
        let listener = UnixListener::bind(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        Ok(listener)
    };
    bind().with_context(|| format!("cannot listen on {}", state.path().join(SOCKET).display()))
}

pub async fn serve(instance: Arc<Instance>) {
    // A disk that takes no socket must not keep hosts from being served.
    let listener = loop {
        match instance.chores.report("commands", listen(&instance.state)) {
            Some(listener) => break listener,
            None => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    };
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(converse(stream, instance.clone()))),
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn converse(mut stream: tokio::net::UnixStream, instance: Arc<Instance>) -> Result<()> {
    // The socket's mode is set only after it exists.
    ensure!([0, rustix::process::geteuid().as_raw()].contains(&stream.peer_cred()?.uid()), "another user");
    let mut question = Vec::new();
    (&mut stream).take(MAX_QUESTION_BYTES).read_to_end(&mut question).await?;
    let reply = tokio::task::spawn_blocking(move || {
        let question =
            serde_json::from_slice(&question).context("the running server is another version than this command");
        let reply = question.and_then(|question| answer(question, &instance.state, &instance.store, Some(&instance)));
        serde_json::to_vec(&reply.map_err(|error| format!("{error:#}")))
    });
    Ok(stream.write_all(&reply.await??).await?)
}

fn connect(state: &StateDir) -> io::Result<UnixStream> {
    short_path(state).and_then(|(_dir, path)| UnixStream::connect(path))
}

pub fn is_running(state: &StateDir) -> bool {
    connect(state).is_ok()
}

/// Blocks.
pub fn ask<T: DeserializeOwned>(state: &StateDir, question: Question) -> Result<T> {
    let (deadline, place) = (Instant::now() + LOCK_PATIENCE, state.path().display());
    let reply = loop {
        match connect(state) {
            Ok(stream) => {
                break ask_server(stream, &question)
                    .context("the server did not answer")?
                    .map_err(|why| anyhow!(why))?;
            }
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                bail!("{place} is another user's: {error}")
            }
            Err(_) => ensure!(Store::exists(&state.store()), "no server has run with {place}; give its --state-dir"),
        }
        match Store::open(&state.store()) {
            Err(Error::InUse) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(20)),
            opened => {
                let store = opened.with_context(|| format!("cannot open the store in {place}"))?;
                let reply = answer(question, state, &Arc::new(store), None);
                state.leave_to_owner()?;
                break reply?;
            }
        }
    };
    serde_json::from_value(reply).map_err(|_| anyhow!("the running server is another version than this command"))
}

fn ask_server(mut stream: UnixStream, question: &Question) -> Result<Result<Value, String>> {
    stream.set_read_timeout(Some(ANSWER_PATIENCE))?;
    stream.write_all(&serde_json::to_vec(question)?)?;
    stream.shutdown(Shutdown::Write)?;
    Ok(serde_json::from_reader(BufReader::new(stream))?)
}
