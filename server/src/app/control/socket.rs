//! The Unix socket in the state directory: a JSON request in, a JSON answer out.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use mcs_store::{Error, Store};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;

use super::{Request, RunningServer, answer};
use crate::platform::health::Check;
use crate::platform::state_dir::StateDir;

const SOCKET: &str = "control.sock";
const MAX_REQUEST_BYTES: u64 = 64 << 20;
/// A server that is starting or stopping has the store's lock and no socket.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
const OTHER_VERSION: &str = "the running server is another version than this command";

/// A socket's path may have 107 bytes, and a state directory's any number. The file keeps the short path valid.
fn short_path(state: &StateDir) -> io::Result<(File, PathBuf)> {
    let dir = File::open(state.path())?;
    let path = format!("/proc/self/fd/{}/{SOCKET}", dir.as_raw_fd());
    Ok((dir, path.into()))
}

/// For a directory that takes no socket, as it is read-only or full. It has no mode, so each end checks the other's user.
fn abstract_address(state: &StateDir) -> io::Result<SocketAddr> {
    let dir = fs::metadata(state.path())?;
    SocketAddr::from_abstract_name(format!("machine-config-server/{}/{}", dir.dev(), dir.ino()))
}

/// The caller holds the store's lock, so a socket that is there is a dead server's.
fn listen(state: &StateDir) -> io::Result<tokio::net::UnixListener> {
    let (_dir, path) = short_path(state)?;
    let _ = fs::remove_file(&path);
    let listener = match UnixListener::bind(&path) {
        Ok(listener) => fs::set_permissions(&path, Permissions::from_mode(0o600)).map(|()| listener),
        Err(_) => UnixListener::bind_addr(&abstract_address(state)?),
    }?;
    listener.set_nonblocking(true)?;
    tokio::net::UnixListener::from_std(listener)
}

pub async fn serve(state: StateDir, store: Arc<Store>, server: RunningServer, check: Check) -> Result<()> {
    // Hosts are served in any case.
    let listener = loop {
        match check.report(listen(&state).with_context(|| format!("cannot listen on {SOCKET}"))) {
            Some(listener) => break listener,
            None => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    };
    let (shared, mut connections) = (Arc::new((state, store, server)), JoinSet::new());
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(connections.spawn(answer_one(stream, shared.clone()))),
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn answer_one(
    mut stream: tokio::net::UnixStream,
    shared: Arc<(StateDir, Arc<Store>, RunningServer)>,
) -> Result<()> {
    ensure!([0, rustix::process::geteuid().as_raw()].contains(&stream.peer_cred()?.uid()), "another user");
    let mut request = Vec::new();
    (&mut stream).take(MAX_REQUEST_BYTES).read_to_end(&mut request).await?;
    let reply = tokio::task::spawn_blocking(move || {
        let ((state, store, server), request) = (&*shared, serde_json::from_slice(&request).context(OTHER_VERSION));
        let reply = request.and_then(|request| answer(request, state, store, Some(server)));
        serde_json::to_vec(&reply.map_err(|error| format!("{error:#}")))
    });
    Ok(stream.write_all(&reply.await??).await?)
}

fn connect(state: &StateDir) -> io::Result<UnixStream> {
    let by_name = || {
        let stream = UnixStream::connect_addr(&abstract_address(state).ok()?).ok()?;
        let server = rustix::net::sockopt::socket_peercred(&stream).ok()?.uid.as_raw();
        [0, rustix::process::geteuid().as_raw(), fs::metadata(state.path()).ok()?.uid()]
            .contains(&server)
            .then_some(stream)
    };
    let (_dir, path) = short_path(state)?;
    UnixStream::connect(path).or_else(|error| by_name().ok_or(error))
}

pub fn is_running(state: &StateDir) -> bool {
    connect(state).is_ok()
}

/// Blocks.
pub fn ask<T: DeserializeOwned>(state: &StateDir, request: Request) -> Result<T> {
    let (deadline, place) = (Instant::now() + LOCK_TIMEOUT, state.path().display());
    let reply = loop {
        match connect(state) {
            Ok(stream) => {
                break ask_server(stream, &request)
                    .context("the server did not answer, so it is not known whether it acted")?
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
                let reply = answer(request, state, &Arc::new(store), None);
                state.leave_to_owner()?;
                break reply?;
            }
        }
    };
    serde_json::from_str(reply.get()).map_err(|_| anyhow!(OTHER_VERSION))
}

fn ask_server(mut stream: UnixStream, request: &Request) -> Result<Result<Box<RawValue>, String>> {
    stream.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    stream.write_all(&serde_json::to_vec(request)?)?;
    stream.shutdown(Shutdown::Write)?;
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer)?;
    serde_json::from_slice(&answer).ok().context("it closed the connection, as when it stops")
}
