//! How many threads the proxy has, and where they run.
//!
//! No two share a core. If they did, one could keep itself busy for a whole time slice while every connection of the
//! other waited, and that wait would be the p99.

use rustix::thread::{CpuSet, sched_getaffinity};

const MOST_THREADS: usize = 16;

/// The cores of each thread. A set is empty if the process's own are unknown.
pub fn of_each_thread() -> Vec<CpuSet> {
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_THREADS));
    deal(&sched_getaffinity(None).unwrap_or_default(), threads)
}

fn deal(all: &CpuSet, threads: usize) -> Vec<CpuSet> {
    let mut hands = vec![CpuSet::new(); threads];
    for (turn, core) in (0..CpuSet::MAX_CPU).filter(|core| all.is_set(*core)).enumerate() {
        hands[turn % threads].set(core);
    }
    hands
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_allowed_core_goes_to_one_thread() {
        let set = |cores: &[usize]| {
            let mut set = CpuSet::new();
            cores.iter().for_each(|core| set.set(*core));
            set
        };
        assert_eq!(deal(&set(&[1, 4, 5, 8, 9]), 2), [set(&[1, 5, 9]), set(&[4, 8])]);
    }
}
