//! What the kernel says of a process, and verdicts on figures.

use std::fs;

/// Of the process and its children, user and system, threads that have ended too.
pub fn cpu_seconds(process: u32) -> f64 {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let ticks: f64 = stat
        .rsplit_once(')')
        .unwrap()
        .1
        .split_whitespace()
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap())
        .sum();
    let children = fs::read_to_string(format!("/proc/{process}/task/{process}/children")).unwrap();
    ticks / TICKS_PER_SECOND + children.split_whitespace().map(|child| cpu_seconds(child.parse().unwrap())).sum::<f64>()
}

/// `VmRSS` for now, `VmHWM` for the peak.
pub fn megabytes(process: u32, field: &str) -> f64 {
    try_megabytes(process, field).unwrap()
}

/// `None` once it has ended.
pub fn try_megabytes(process: u32, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status.lines().find(|line| line.starts_with(field))?;
    Some(line.split_whitespace().nth(1)?.parse::<f64>().ok()? * 1024.0 / 1e6)
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples = Vec::from_iter(samples);
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

pub fn against(figure: f64, target: f64) -> String {
    format!("{figure:.2} (target {target:.2}: {})", if figure <= target { "met" } else { "MISSED" })
}

pub fn seconds_of(work: impl FnOnce()) -> f64 {
    let started = std::time::Instant::now();
    work();
    started.elapsed().as_secs_f64()
}
