//! What a pod uses, and its limits on disk, which no cgroup enforces.

use std::time::Duration;

use muster_model::{Event, Object, Quantity, Text};
use muster_node::launch::Manifest;
use muster_placement::resources::PodResources;
use muster_placement::usage::Reading;

use super::Pod;
use crate::host::now;

pub(super) fn disk_limits(object: &Object, manifest: &Manifest) -> Vec<(Option<Text>, Quantity)> {
    let total = PodResources::of(object).limits().remove("ephemeral-storage").filter(|limit| !limit.is_zero());
    let by_volume =
        manifest.volumes.iter().filter_map(|volume| Some((Some(volume.name.clone()), volume.disk_limit()?)));
    by_volume.chain(total.map(|limit| (None, limit))).collect()
}

impl Pod {
    pub fn readings(&self) -> Vec<(Text, Reading)> {
        let running: Vec<_> = self.lifecycle.lock().running().collect();
        let spec = self.spec();
        let read = |run| {
            let usage = self.host.runtime.usage(&self.container_id(run)).ok()?;
            let started = self.notes.lock().launched.get(&run.container)?.started;
            let reading = Reading {
                started,
                cpu_time: Duration::from_nanos(usage.cpu_nanos),
                memory: usage.working_set_bytes,
                age: Duration::ZERO,
            };
            Some((spec.containers[run.container].name.clone(), reading))
        };
        running.into_iter().filter_map(read).collect()
    }

    pub async fn enforce_disk_limits(&self) {
        for (volume, limit) in &self.disk_limits {
            if !self.lifecycle.lock().is_prepared() {
                return;
            }
            let used = self.host.runtime.disk_usage(&self.uid, volume.as_deref()).await.unwrap_or(0);
            if used > limit.units().unsigned_abs() {
                let message = match volume {
                    Some(name) => format!("Usage of EmptyDir volume {name:?} exceeds the limit \"{limit}\"."),
                    None => format!("Pod ephemeral local storage usage exceeds the total limit of containers {limit}."),
                };
                return self.evict(message);
            }
        }
    }

    pub fn evict(&self, message: String) {
        self.host.control.record(Event::warning(&self.object(), "Evicted", message.clone()));
        self.tell(|lifecycle| lifecycle.evict(message, now()));
    }
}
