//! Brings one file of an image into the state directory, and checks its hash.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use hyper::StatusCode;
use hyper::header::{CONTENT_RANGE, RANGE};
use mcs_config::ImageFile;
use tokio::task::spawn_blocking;

use super::verified_file::{Verification, VerifiedFile};
use crate::source::directory::FilesDir;

const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const LARGEST_BYTES: u64 = 16 << 30;
/// A download leaves this much room, as the store shares the disk.
const LEFT_FREE_BYTES: u64 = 8 << 20;
pub const PARTIAL: &str = "part";

/// Begins a client that obeys the proxy variables, and trusts the system's CAs as they are now.
pub fn http_client() -> reqwest::ClientBuilder {
    // reqwest's own loader fails where there is no CA at all, even for a client that is to speak plain HTTP.
    let authorities = rustls_native_certs::load_native_certs().certs;
    let usable = authorities.iter().filter(|der| rustls::RootCertStore::empty().add((*der).clone()).is_ok());
    let trusted = usable.filter_map(|der| reqwest::Certificate::from_der(der).ok());
    let agent = concat!("machine-config-server/", env!("CARGO_PKG_VERSION"));
    reqwest::Client::builder()
        .tls_certs_only(trusted)
        .user_agent(agent)
        .connect_timeout(STALL_TIMEOUT)
        .read_timeout(STALL_TIMEOUT)
}

#[derive(Clone)]
pub struct DownloadError {
    /// The summary is for a machine's console, which anyone may see.
    pub summary: &'static str,
    pub detail: String,
    /// Only what the network has cut short is worth resuming.
    is_resumable: bool,
}

impl DownloadError {
    fn unreachable(detail: impl std::fmt::Display) -> Self {
        Self { summary: "a file cannot be fetched", detail: format!("{detail:#}"), is_resumable: true }
    }

    fn no_room(detail: impl std::fmt::Display) -> Self {
        Self {
            summary: "the disk of the server is full",
            detail: format!("the state directory's disk is full: {detail}"),
            is_resumable: false,
        }
    }
}

impl From<io::Error> for DownloadError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::no_room(error),
            _ => Self { summary: "a file cannot be read or stored", detail: error.to_string(), is_resumable: false },
        }
    }
}

impl From<reqwest::Error> for DownloadError {
    fn from(error: reqwest::Error) -> Self {
        Self::unreachable(anyhow::Error::from(error.without_url()))
    }
}

#[derive(Default)]
pub struct DownloadProgress {
    pub bytes: AtomicU64,
    /// The total is zero while it is not known.
    pub total: AtomicU64,
}

pub struct Download {
    pub file: ImageFile,
    /// The verified file ends up here.
    pub path: PathBuf,
    /// Local sources are looked for here. A cluster has no such directory.
    pub files_dir: Option<PathBuf>,
    pub progress: Arc<DownloadProgress>,
}

impl Download {
    pub async fn run(self) -> Result<VerifiedFile, DownloadError> {
        let partial = self.path.with_extension(PARTIAL);
        if self.path.exists() {
            match self.verified(&self.path).await {
                Ok(verified) => return Ok(verified),
                Err(_) => fs::remove_file(&self.path)?,
            }
        }
        let brought = if self.file.is_local() { self.copy(&partial).await } else { self.fetch(&partial).await };
        match brought {
            Ok(verified) => Ok(verified.rename(&self.path)?),
            Err(failure) => {
                if !failure.is_resumable {
                    // The failure says more than an error here would.
                    fs::remove_file(&partial).ok();
                }
                Err(failure)
            }
        }
    }

    /// A local file is copied, so that it cannot change once it is verified.
    async fn copy(&self, partial: &Path) -> Result<VerifiedFile, DownloadError> {
        let path =
            self.files_dir.as_deref().ok_or(DownloadError::unreachable("in a cluster, each source must be a URL"))?;
        let from = FilesDir { path, follows_top_link: true }
            .real_path(&self.file.source)
            .map_err(DownloadError::unreachable)?;
        let metadata = fs::metadata(&from)?;
        if !metadata.is_file() {
            return Err(DownloadError::unreachable("it is not a regular file"));
        }
        let mut to = File::create(partial)?;
        self.begin_writing(&to, 0, metadata.len())?;
        spawn_blocking(move || io::copy(&mut File::open(from)?, &mut to)).await.map_err(io::Error::other)??;
        self.verified(partial).await
    }

    async fn fetch(&self, partial: &Path) -> Result<VerifiedFile, DownloadError> {
        let client = http_client().build()?;
        let mut to = OpenOptions::new().append(true).create(true).open(partial)?;
        let kept = to.metadata()?.len();
        if kept > 0 {
            match client.get(&self.file.source).header(RANGE, format!("bytes={kept}-")).send().await {
                Ok(response) if response.status() == StatusCode::OK => {
                    self.receive(response, &mut to, 0).await?;
                    return self.verified(partial).await;
                }
                Ok(response) if first_byte(&response) == Some(kept) => {
                    self.receive(response, &mut to, kept).await?;
                    // If the hash is wrong, the fault may lie with the part that was kept.
                    if let Ok(verified) = self.verified(partial).await {
                        return Ok(verified);
                    }
                    to.set_len(0)?;
                }
                // A mirror says this too when nothing is left to send.
                Ok(response) if response.status() == StatusCode::RANGE_NOT_SATISFIABLE => {
                    if let Ok(verified) = self.verified(partial).await {
                        return Ok(verified);
                    }
                }
                Err(error) if error.is_connect() => return Err(error.into()),
                // Mirrors refuse a range with any status, with another range, or by closing the connection.
                _ => {}
            }
        }
        // What was kept is dropped only once the whole is on its way, as the mirror may merely be down.
        let response = client.get(&self.file.source).send().await?;
        if !matches!(response.status(), StatusCode::OK | StatusCode::PARTIAL_CONTENT) {
            return Err(DownloadError::unreachable(format!("its server answers {}", response.status())));
        }
        self.receive(response, &mut to, 0).await?;
        self.verified(partial).await
    }

    /// Writes the body after the first `written` bytes of the file.
    async fn receive(
        &self,
        mut response: reqwest::Response,
        to: &mut File,
        mut written: u64,
    ) -> Result<(), DownloadError> {
        to.set_len(written)?;
        self.begin_writing(to, written, response.content_length().unwrap_or(0))?;
        while let Some(chunk) = response.chunk().await? {
            check_room(to, written, chunk.len() as u64)?;
            to.write_all(&chunk)?;
            written += chunk.len() as u64;
            self.progress.bytes.store(written, Relaxed);
        }
        Ok(())
    }

    /// Resets the progress, and checks that the disk has room for the bytes to come.
    fn begin_writing(&self, to: &File, written: u64, more: u64) -> Result<(), DownloadError> {
        self.progress.bytes.store(written, Relaxed);
        self.progress.total.store(written.saturating_add(more), Relaxed);
        check_room(to, written, more)
    }

    async fn verified(&self, path: &Path) -> Result<VerifiedFile, DownloadError> {
        let path = path.to_owned();
        let wanted = self.file.hash.clone();
        let verification =
            spawn_blocking(move || VerifiedFile::verify(&path, &wanted)).await.map_err(io::Error::other)??;
        match verification {
            Verification::Good(verified) => Ok(verified),
            Verification::WrongHash(hash) => Err(DownloadError {
                is_resumable: false,
                summary: "a file has the wrong hash",
                detail: format!("it has the wrong hash: {hash}"),
            }),
        }
    }
}

/// Returns where in the file a partial answer starts, if it says so.
fn first_byte(response: &reqwest::Response) -> Option<u64> {
    if response.status() != StatusCode::PARTIAL_CONTENT {
        return None;
    }
    let range = response.headers().get(CONTENT_RANGE)?.to_str().ok()?;
    let (first, _) = range.strip_prefix("bytes ")?.split_once('-')?;
    first.trim().parse().ok()
}

fn check_room(file: &File, written: u64, more: u64) -> Result<(), DownloadError> {
    let disk = rustix::fs::fstatvfs(file).map_err(io::Error::from)?;
    if written.saturating_add(more) > LARGEST_BYTES {
        return Err(io::Error::other(format!("it is larger than the limit of {} GiB", LARGEST_BYTES >> 30)).into());
    }
    let free_bytes = disk.f_bavail.saturating_mul(disk.f_frsize);
    let needed_bytes = more + LEFT_FREE_BYTES;
    if free_bytes < needed_bytes {
        return Err(DownloadError::no_room(format!("it needs {} MiB more", needed_bytes >> 20)));
    }
    Ok(())
}
