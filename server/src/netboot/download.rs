//! Brings one file of an image into the state directory, and checks its hash.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use aws_lc_rs::digest;
use hyper::StatusCode;
use hyper::header::RANGE;
use mcs_config::ImageFile;
use tokio::task::spawn_blocking;

use super::VerifiedFile;
use crate::source::directory::FilesDir;

const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const LARGEST_BYTES: u64 = 16 << 30;
/// The store shares the disk.
const LEFT_FREE_BYTES: u64 = 8 << 20;
pub const PARTIAL: &str = "part";

/// It obeys the proxy variables.
pub fn http_client() -> reqwest::ClientBuilder {
    let agent = concat!("machine-config-server/", env!("CARGO_PKG_VERSION"));
    reqwest::Client::builder().user_agent(agent).connect_timeout(STALL_TIMEOUT).read_timeout(STALL_TIMEOUT)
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
        let verified = async {
            brought?;
            self.verified(&partial).await
        }
        .await;
        match &verified {
            Ok(_) => fs::rename(&partial, &self.path)?,
            Err(failure) if failure.is_resumable => {}
            Err(_) => drop(fs::remove_file(&partial)),
        }
        verified
    }

    /// It is copied, so that it cannot change once it is verified.
    async fn copy(&self, to: &Path) -> Result<(), Failure> {
        let path = self.files_dir.as_deref().ok_or(Failure::unreachable("in a cluster, each source must be a URL"))?;
        let from =
            FilesDir { path, follows_top_link: true }.real_path(&self.file.source).map_err(Failure::unreachable)?;
        let metadata = Some(fs::metadata(&from)?)
            .filter(fs::Metadata::is_file)
            .ok_or(Failure::unreachable("it is not a regular file"))?;
        let mut to = File::create(to)?;
        self.expect(&to, 0, metadata.len())?;
        spawn_blocking(move || io::copy(&mut File::open(from)?, &mut to)).await.map_err(io::Error::other)??;
        Ok(())
    }

    async fn fetch(&self, to: &Path) -> Result<(), Failure> {
        let mut to = OpenOptions::new().append(true).create(true).open(to)?;
        let (mut has, mut request) = (to.metadata()?.len(), http_client().build()?.get(&self.file.source));
        if has > 0 {
            request = request.header(RANGE, format!("bytes={has}-"));
        }
        let mut response = request.send().await?;
        match response.status() {
            StatusCode::PARTIAL_CONTENT => {}
            StatusCode::RANGE_NOT_SATISFIABLE => return Ok(()),
            StatusCode::OK => (has, ()) = (0, to.set_len(0)?),
            status => return Err(Failure::unreachable(format!("its server answers {status}"))),
        }
        self.expect(&to, has, response.content_length().unwrap_or(0))?;
        while let Some(chunk) = response.chunk().await? {
            check_room(&to, has, chunk.len() as u64)?;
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
        let (mut file, wanted) = (File::open(path)?, self.file.hash.clone());
        let check = move || {
            let (name, function) =
                if wanted.starts_with("sha512") { ("sha512", &digest::SHA512) } else { ("sha256", &digest::SHA256) };
            let (mut hasher, mut buffer, mut len) = (digest::Context::new(function), vec![0; 256 << 10], 0);
            while let count @ 1.. = file.read(&mut buffer)? {
                hasher.update(&buffer[..count]);
                len += count as u64;
            }
            match format!("{name}-{}", hex::encode(hasher.finish())) {
                hash if hash == wanted => Ok(VerifiedFile { file, len }),
                hash => Err(Failure {
                    is_resumable: false,
                    summary: "a file has the wrong hash",
                    detail: format!("it has the wrong hash: {hash}"),
                }),
            }
        };
        spawn_blocking(check).await.map_err(io::Error::other)?
    }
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
