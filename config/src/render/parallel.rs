//! Spreads the renders of many pools or hosts over every core.

use rayon::prelude::*;

/// The most jobs that one thread takes together. Longer runs would leave the other cores idle at the end.
const LONGEST_RUN: usize = 256;

/// Runs the jobs, on every core if there are more than `few`. Each run of jobs works with its own clone of `scratch`.
pub fn run_all<Job: Send, Scratch: Clone + Send, Outcome: Send>(
    jobs: Vec<Job>,
    few: usize,
    mut scratch: Scratch,
    run: impl Fn(&mut Scratch, Job) -> Outcome + Send + Sync,
) -> Vec<Outcome> {
    // The threads end with the work, and so give their memory back. If they cannot be started, this thread does it all.
    if jobs.len() > few
        && let Ok(threads) = rayon::ThreadPoolBuilder::new().build()
    {
        let runs = jobs.into_par_iter().with_min_len(few / 2).with_max_len(LONGEST_RUN);
        return threads.install(|| runs.map_with(scratch, run).collect());
    }
    jobs.into_iter().map(|job| run(&mut scratch, job)).collect()
}
