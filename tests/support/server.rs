//! A running server.

use std::net::TcpStream;
use std::ops::{Deref, DerefMut};

use super::client::{Response, exchange};
use super::process::Process;
use super::wait_for;

pub struct Server {
    process: Process,
    pub port: u16,
    pub metrics_port: u16,
}

impl Server {
    #[track_caller]
    pub fn await_listening(mut process: Process) -> Self {
        let port = logged_port(&mut process, "listening");
        Self { metrics_port: logged_port(&mut process, "metrics"), port, process }
    }

    /// For one whose log does not tell its ports.
    pub fn at(process: Process, port: u16, metrics_port: u16) -> Self {
        Self { process, port, metrics_port }
    }

    pub fn admin(&self, path: &str) -> Response {
        let mut stream = TcpStream::connect(("127.0.0.1", self.metrics_port)).unwrap();
        exchange(&mut stream, &format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n")).unwrap()
    }

    /// The sum of the series that start so. There must be one.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        self.try_metric(series).unwrap_or_else(|| panic!("there is no series {series}"))
    }

    /// For a series that has yet to appear.
    pub fn try_metric(&self, series: &str) -> Option<f64> {
        let scrape = self.admin("/metrics").text();
        let lines = scrape.lines().filter(|line| line.starts_with(series));
        lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).reduce(|sum, value| sum + value)
    }

    #[track_caller]
    pub fn stop(mut self) -> String {
        self.terminate();
        self.finish().ok();
        self.log()
    }
}

/// The first number that ends a field after `word`, in a text or a JSON line.
#[track_caller]
fn logged_port(process: &mut Process, word: &str) -> u16 {
    wait_for("the server to listen", || {
        let (running, log) = (process.is_running(), process.log());
        let after = log
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .filter_map(|line| Some(line.split_once(word)?.1));
        let mut numbers = after
            .filter(|rest| !rest.starts_with(','))
            .flat_map(|rest| rest.split(|letter: char| !letter.is_ascii_digit()));
        let port = numbers.find_map(|digits| digits.parse().ok().filter(|port| *port > 1024));
        assert!(running || port.is_some(), "the server ended");
        port
    })
}

impl Deref for Server {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Server {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

/// A running `fleet ui`, and the address that it printed.
#[track_caller]
pub fn start_page(site: &super::site::Site, flags: &str) -> (Process, String) {
    let process = site.spawn(&mut site.command(&format!("fleet ui {flags}")));
    let url = wait_for("the address", || Some(process.stdout().strip_suffix('\n')?.to_owned()));
    (process, url)
}
