//! Child processes that end with their test, and show their output if it fails.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{assert_has, wait_for};

pub const BINARY: &str = env!("CARGO_BIN_EXE_machine-config-server");

pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(command: &mut Command) -> Outcome {
    let output = command.stdin(Stdio::null()).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Outcome { code: output.status.code(), stdout, stderr }
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Returns all that it printed.
    #[track_caller]
    pub fn fails(self, code: i32, saying: &[&str]) -> String {
        let printed = self.stdout + &self.stderr;
        assert_eq!(self.code, Some(code), "{printed}");
        assert_has(&printed, saying);
        printed
    }
}

pub struct Process {
    child: Child,
    output: [PathBuf; 2],
}

impl Process {
    pub fn start(command: &mut Command, dir: &Path) -> Self {
        let output = [(); 2].map(|()| tempfile::NamedTempFile::new_in(dir).unwrap().keep().unwrap().1);
        let [stdout, stderr] = output.each_ref().map(|path| File::create(path).unwrap());
        Self { child: command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn().unwrap(), output }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.output[0]).unwrap_or_default()).into_owned()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.output[1]).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        super::wait_until(&format!("{text:?} in the log"), || self.log().contains(text));
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn terminate(&self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
    }

    /// Returns once every thread has stopped.
    pub fn pause(&self) {
        kill_process(Pid::from_child(&self.child), Signal::STOP).unwrap();
        super::wait_until("the process to stop", || {
            let threads = fs::read_dir(format!("/proc/{}/task", self.id())).unwrap().flatten();
            let mut states = threads.filter_map(|thread| fs::read_to_string(thread.path().join("status")).ok());
            states.all(|status| status.contains("State:\tT"))
        });
    }

    pub fn resume(&self) {
        kill_process(Pid::from_child(&self.child), Signal::CONT).unwrap();
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        self.child.wait().unwrap();
    }

    #[track_caller]
    pub fn finish(&mut self) -> Outcome {
        let status = wait_for("the process to end", || self.child.try_wait().unwrap());
        Outcome { code: status.code(), stdout: self.stdout(), stderr: self.log() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let printed = self.stdout() + &self.log();
            let lines: Vec<_> = printed.lines().map(|line| line.chars().take(400).collect::<String>()).collect();
            eprintln!("--- process {}\n{}", self.id(), lines[lines.len().saturating_sub(25)..].join("\n"));
        }
    }
}
