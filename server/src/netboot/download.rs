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

use super::VerifiedFile;
use super::images::Verdict;
use crate::source::directory::FilesDir;

const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const LARGEST_BYTES: u64 = 16 << 30;
/// The store shares the disk.
const LEFT_FREE_BYTES: u64 = 8 << 20;
pub const PARTIAL: &str = "part";

/// It obeys the proxy variables, and trusts the system's CAs as they are now.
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
pub struct Failure {
    /// For a machine's console, which anyone may see.
    pub summary: &'static str,
    pub detail: String,
    /// Only what the network has cut short is worth resuming.
    is_resumable: bool,
}

impl Failure {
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

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::no_room(error),
            _ => Self { summary: "a file cannot be read or stored", detail: error.to_string(), is_resumable: false },
        }
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        Self::unreachable(anyhow::Error::from(error.without_url()))
    }
}

#[derive(Default)]
pub struct Progress {
    pub bytes: AtomicU64,
    /// Zero while it is not known.
    pub total: AtomicU64,
}

pub struct Download {
    pub file: ImageFile,
    /// Where it ends up.
    pub path: PathBuf,
    /// None in a cluster.
    pub files_dir: Option<PathBuf>,
    pub progress: Arc<Progress>,
}

impl Download {
    pub async fn run(self) -> Result<VerifiedFile, Failure> {
        let partial = self.path.with_extension(PARTIAL);
        if self.path.exists() {
            match self.verified(&self.path).await {
                Err(_) => fs::remove_file(&self.path)?,
                good => return good,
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

    /// It is copied, so that it cannot change once it is verified.
    async fn copy(&self, partial: &Path) -> Result<VerifiedFile, Failure> {
        let path = self.files_dir.as_deref().ok_or(Failure::unreachable("in a cluster, each source must be a URL"))?;
        let from =
            FilesDir { path, follows_top_link: true }.real_path(&self.file.source).map_err(Failure::unreachable)?;
        let metadata = Some(fs::metadata(&from)?)
            .filter(fs::Metadata::is_file)
            .ok_or(Failure::unreachable("it is not a regular file"))?;
        let mut to = File::create(partial)?;
        self.expect(&to, 0, metadata.len())?;
        spawn_blocking(move || io::copy(&mut File::open(from)?, &mut to)).await.map_err(io::Error::other)??;
        self.verified(partial).await
    }

    async fn fetch(&self, partial: &Path) -> Result<VerifiedFile, Failure> {
        let client = http_client().build()?;
        let mut to = OpenOptions::new().append(true).create(true).open(partial)?;
        let has = to.metadata()?.len();
        if has > 0 {
            match client.get(&self.file.source).header(RANGE, format!("bytes={has}-")).send().await {
                Ok(response) if response.status() == StatusCode::OK => {
                    self.receive(response, &mut to, 0).await?;
                    return self.verified(partial).await;
                }
                Ok(response) if first_byte(&response) == Some(has) => {
                    self.receive(response, &mut to, has).await?;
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
            return Err(Failure::unreachable(format!("its server answers {}", response.status())));
        }
        self.receive(response, &mut to, 0).await?;
        self.verified(partial).await
    }

    /// Writes the body after the first `has` bytes of the file.
    async fn receive(&self, mut response: reqwest::Response, to: &mut File, mut has: u64) -> Result<(), Failure> {
        to.set_len(has)?;
        self.expect(to, has, response.content_length().unwrap_or(0))?;
        while let Some(chunk) = response.chunk().await? {
            check_room(to, has, chunk.len() as u64)?;
            to.write_all(&chunk)?;
            has += chunk.len() as u64;
            self.progress.bytes.store(has, Relaxed);
        }
        Ok(())
    }

    fn expect(&self, to: &File, has: u64, more: u64) -> Result<(), Failure> {
        self.progress.bytes.store(has, Relaxed);
        self.progress.total.store(has.saturating_add(more), Relaxed);
        check_room(to, has, more)
    }

    async fn verified(&self, path: &Path) -> Result<VerifiedFile, Failure> {
        let path = path.to_owned();
        let wanted = self.file.hash.clone();
        let verdict =
            spawn_blocking(move || VerifiedFile::verify(&path, &wanted)).await.map_err(io::Error::other)??;
        match verdict {
            Verdict::Good(verified) => Ok(verified),
            Verdict::WrongHash(hash) => Err(Failure {
                is_resumable: false,
                summary: "a file has the wrong hash",
                detail: format!("it has the wrong hash: {hash}"),
            }),
        }
    }
}

/// Where in the file a partial answer starts, if it says so.
fn first_byte(response: &reqwest::Response) -> Option<u64> {
    if response.status() != StatusCode::PARTIAL_CONTENT {
        return None;
    }
    let range = response.headers().get(CONTENT_RANGE)?.to_str().ok()?;
    let (first, _) = range.strip_prefix("bytes ")?.split_once('-')?;
    first.trim().parse().ok()
}

fn check_room(file: &File, has: u64, more: u64) -> Result<(), Failure> {
    let disk = rustix::fs::fstatvfs(file).map_err(io::Error::from)?;
    if has.saturating_add(more) > LARGEST_BYTES {
        Err(io::Error::other(format!("it is larger than the limit of {} GiB", LARGEST_BYTES >> 30)).into())
    } else if disk.f_bavail.saturating_mul(disk.f_frsize) < more + LEFT_FREE_BYTES {
        Err(Failure::no_room(format!("it needs {} MiB more", (more + LEFT_FREE_BYTES) >> 20)))
    } else {
        Ok(())
    }
}
