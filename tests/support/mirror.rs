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

impl Mirror {
    pub fn start(dir: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (requests, limit) = (Arc::default(), Arc::new(AtomicUsize::new(usize::MAX)));
        let mirror = Self { url, requests: Arc::clone(&requests), limit: limit.clone() };
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|stream| answer(stream, &dir, &requests, limit.load(Relaxed)))
        });
        mirror
    }
}

fn answer(mut stream: TcpStream, dir: &Path, requests: &Mutex<Vec<(String, usize)>>, limit: usize) {
    let head =
        Vec::from_iter(BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
    let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else { return };
    let range = head
        .iter()
        .find_map(|line| line.to_lowercase().strip_prefix("range: bytes=")?.trim_end_matches('-').parse().ok());
    let start = range.unwrap_or(0);
    requests.lock().unwrap().push((path.to_owned(), start));
    let (status, bytes) = match std::fs::read(dir.join(&path[1..])) {
        Ok(bytes) => (if range.is_some() { "206 Partial Content" } else { "200 OK" }, bytes),
        Err(_) => ("404 Not Found", Vec::new()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
        bytes.len().saturating_sub(start)
    );
    let _ = stream.write_all(&[head.as_bytes(), bytes.get(start..bytes.len().min(limit)).unwrap_or_default()].concat());
}
