//! How containers behave: by their image, and by chance while the faults last.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use muster_model::{Quantity, stable_hash};
use muster_node::simulated::{Conduct, Fleet, Launch};

/// Images whose pods are never ready.
pub const BAD_IMAGES: [&str; 3] = ["app:unready", "app:missing", "app:crash"];

/// A container that dies or hangs does so within this time of its start.
pub const LATEST_FAULT_SECONDS: u64 = 40;

/// Each container draws from a stream of its own, so that one more draw here moves nothing else.
pub fn fleet(seed: u64, flakiness: u64, calm: Arc<AtomicBool>) -> Fleet {
    Fleet::scripted(move |launch: &Launch| {
        let mut rng = fastrand::Rng::with_seed(stable_hash((seed, &launch.pod.meta.uid, launch.attempt)));
        let mut up_to = |seconds: u64| Duration::from_millis(rng.u64(..seconds * 1000));
        let (start_time, stop_time, run_time, fault_time) =
            (up_to(4), up_to(6), up_to(15), up_to(LATEST_FAULT_SECONDS));
        let is_flaky = !calm.load(Ordering::Relaxed) && rng.u64(..100) < flakiness;
        let usual =
            Conduct { start_time, stop_time, cpu: Quantity::from_millis(rng.i64(0..300)), ..Conduct::default() };
        match launch.container.image.as_str() {
            "app:unready" => Conduct { never_ready: true, ..usual },
            "app:missing" => Conduct { bad_image: true, ..usual },
            "app:crash" => Conduct { never_ready: true, exit: Some((Duration::from_millis(300), 1)), ..usual },
            "task:0" => Conduct { exit: Some((run_time, i32::from(is_flaky))), ..usual },
            _ if is_flaky && rng.bool() => Conduct { hangs_after: Some(fault_time), ..usual },
            _ if is_flaky => Conduct { exit: Some((fault_time, 1)), ..usual },
            _ => usual,
        }
    })
}
