//! Watches memory and disk, and evicts pods when one runs short.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::time::Duration;

use muster_node::eviction::{Scarce, Supply};
use muster_node::heartbeat::{PERIOD, Pressure};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::{Instant, timeout};

use crate::host::Host;
use crate::machine;

/// Between evictions, so that each has shown its effect before the next.
const WHILE_SHORT: Duration = Duration::from_secs(3);
/// A condition outlasts its cause by this much, or the evicted pods would come straight back.
const CONDITION_LINGERS: Duration = Duration::from_secs(60);
const COLLECT_IMAGES_EVERY: Duration = Duration::from_secs(300);

/// The kernel signals stalls on memory. It has no such signal for a disk, which is measured with each heartbeat.
pub async fn watch(host: &Host, report: impl Fn(Pressure)) {
    let stalls = memory_stalls().ok();
    let (mut memory_short_at, mut disk_short_at) = (None::<Instant>, None::<Instant>);
    let mut collected_at = Instant::now();
    loop {
        let memory = machine::memory().filter(|supply| Scarce::Memory.is_short(*supply));
        let short_disk = || machine::disk(&host.data_dir).ok().filter(|supply| Scarce::Disk.is_short(*supply));
        if short_disk().is_some() || collected_at.elapsed() > COLLECT_IMAGES_EVERY {
            collected_at = Instant::now();
            if let Err(error) = host.runtime.collect_images().await {
                tracing::warn!("{error}");
            }
        }
        let disk = short_disk();
        memory_short_at = memory.map(|_| Instant::now()).or(memory_short_at);
        disk_short_at = disk.map(|_| Instant::now()).or(disk_short_at);
        let lingers = |at: Option<Instant>| at.is_some_and(|at| at.elapsed() < CONDITION_LINGERS);
        report(Pressure { memory: lingers(memory_short_at), disk: lingers(disk_short_at) });

        let short = memory.map(|supply| (Scarce::Memory, supply)).or(disk.map(|supply| (Scarce::Disk, supply)));
        if let Some((scarce, supply)) = short
            && evict_one(host, scarce, supply).await
        {
            tokio::time::sleep(WHILE_SHORT).await;
            continue;
        }
        for pod in host.all_pods() {
            pod.enforce_disk_limits().await;
        }
        let _ = timeout(PERIOD, stalled(stalls.as_ref())).await;
    }
}

/// Asks to be told when processes wait 100 ms for memory within 2 s.
#[allow(unsafe_code)]
fn memory_stalls() -> std::io::Result<AsyncFd<File>> {
    let mut file = OpenOptions::new().read(true).write(true).open("/proc/pressure/memory")?;
    file.write_all(b"some 100000 2000000\0")?;
    // SAFETY: the `AsyncFd` owns the file, whose descriptor therefore stays open and the same.
    Ok(unsafe { AsyncFd::register_with_interest(file, Interest::PRIORITY) }?)
}

async fn stalled(stalls: Option<&AsyncFd<File>>) {
    if let Some(stalls) = stalls
        && let Ok(mut signal) = stalls.ready(Interest::PRIORITY).await
        && signal.ready().is_priority()
    {
        return signal.clear_ready();
    }
    std::future::pending().await
}

async fn evict_one(host: &Host, scarce: Scarce, supply: Supply) -> bool {
    let mut uses = Vec::new();
    for pod in host.all_pods() {
        if pod.lifecycle.lock().running().next().is_some() {
            let used = match scarce {
                Scarce::Memory => pod.readings().iter().map(|(_, reading)| reading.memory).sum(),
                Scarce::Disk => host.runtime.disk_usage(&pod.uid, None).await.unwrap_or(0),
            };
            uses.push((pod.object(), used));
        }
    }
    let Some((victim, message)) = scarce.victim(supply, &uses) else { return false };
    host.pod(&victim.meta.uid).map(|pod| pod.evict(message)).is_some()
}
