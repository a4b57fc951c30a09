//! A web server for a folder of release files, which can cut its answers short.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

pub struct Mirror {
    pub url: String,
    /// Each request's path and first byte.
    pub requests: Arc<Mutex<Vec<(String, usize)>>>,
    /// No file is sent past this offset.
    pub limit: Arc<AtomicUsize>,
}

/// How a mirror answers a request that has `Range`.
#[derive(Clone, Copy, Debug)]
pub enum Ranges {
    Honoured,
    Ignored,
    RefusedWith(u16),
    /// It closes the connection.
    Dropped,
    /// It answers 206 from this offset, and says so.
    SentFrom(usize),
    /// It answers 206 from the start of the file, and claims the offset that was asked for.
    Mislabelled,
}

impl Mirror {
    pub fn start(dir: PathBuf) -> Self {
        Self::with_ranges(dir, Ranges::Honoured)
    }

    pub fn with_ranges(dir: PathBuf, ranges: Ranges) -> Self {
        Self::listen("127.0.0.1", dir, ranges)
    }

    pub fn listen(address: &str, dir: PathBuf, ranges: Ranges) -> Self {
        let listener = TcpListener::bind((address, 0)).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::default();
        let limit = Arc::new(AtomicUsize::new(usize::MAX));
        let mirror = Self { url, requests: Arc::clone(&requests), limit: limit.clone() };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                answer(stream, &dir, &requests, limit.load(Relaxed), ranges);
            }
        });
        mirror
    }
}

fn answer(mut stream: TcpStream, dir: &Path, requests: &Mutex<Vec<(String, usize)>>, limit: usize, ranges: Ranges) {
    let head =
        Vec::from_iter(BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
    let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else { return };
    let asked: Option<usize> = head
        .iter()
        .find_map(|line| line.to_lowercase().strip_prefix("range: bytes=")?.trim_end_matches('-').parse().ok());
    requests.lock().unwrap().push((path.to_owned(), asked.unwrap_or(0)));
    let Ok(bytes) = std::fs::read(dir.join(&path[1..])) else { return refuse(stream, 404) };
    let partial = |first: usize| {
        format!("206 Partial Content\r\nContent-Range: bytes {first}-{}/{}", bytes.len() - 1, bytes.len())
    };
    let (status, start) = match (asked, ranges) {
        (None, _) | (_, Ranges::Ignored) => ("200 OK".to_owned(), 0),
        (_, Ranges::Dropped) => return,
        (_, Ranges::RefusedWith(status)) => return refuse(stream, status),
        (Some(asked), Ranges::Honoured) if asked >= bytes.len() => return refuse(stream, 416),
        (Some(asked), Ranges::Honoured) => (partial(asked), asked),
        (_, Ranges::SentFrom(start)) => (partial(start), start),
        (Some(asked), Ranges::Mislabelled) => (partial(asked), 0),
    };
    let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", bytes.len() - start);
    let _ = stream.write_all(&[head.as_bytes(), bytes.get(start..bytes.len().min(limit)).unwrap_or_default()].concat());
}

fn refuse(mut stream: TcpStream, status: u16) {
    let head = format!("HTTP/1.1 {status} Refused\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
    let _ = stream.write_all(head.as_bytes());
}
