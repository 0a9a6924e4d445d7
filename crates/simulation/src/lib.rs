//! The real registry, controllers and pod lifecycle on a virtual clock, with a seed choosing what goes wrong.
//!
//! A run has two phases. First users edit and things fail, and every write is checked against the invariants. Then the
//! faults stop and the obstacles go: everything must converge, and after that nothing more may be written.

mod actions;
mod conduct;
mod convergence;
mod delivery;
mod invariants;
mod scenario;
mod seen;
mod stage;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use self::scenario::Scenario;
use self::stage::Stage;

/// What was wrong, in words.
type Verdict = Result<(), String>;

pub struct Run {
    pub seed: u64,
    /// One line for each action and each write.
    pub trace: String,
    pub violation: Option<String>,
}

pub fn run(seed: u64) -> Run {
    let mut rng = fastrand::Rng::with_seed(seed);
    let scenario = Scenario::draw(&mut rng);
    let mut stage = Stage::new(&scenario, seed);
    let verdict = catch_unwind(AssertUnwindSafe(|| {
        actions::play(&scenario, &mut rng, &mut stage)?;
        convergence::require(&scenario, &mut stage)
    }));
    Run { seed, trace: stage.into_trace(), violation: verdict.unwrap_or_else(|_| Err("a panic".into())).err() }
}

/// Runs the seeds on all cores, and gives the first `most` that fail.
pub fn failures(seeds: Range<u64>, most: usize) -> Vec<Run> {
    let (next, failed) = (AtomicU64::new(seeds.start), parking_lot::Mutex::new(Vec::new()));
    let work = || {
        let mine = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in mine.take_while(|seed| seeds.contains(seed)) {
            let run = run(seed);
            let mut failed = failed.lock();
            failed.extend(run.violation.is_some().then_some(run));
            if failed.len() >= most {
                return;
            }
        }
    };
    thread::scope(|scope| {
        (0..thread::available_parallelism().map_or(1, usize::from)).for_each(|_| _ = scope.spawn(work))
    });
    let mut failed = failed.into_inner();
    failed.sort_by_key(|run| run.seed);
    failed.truncate(most);
    failed
}
