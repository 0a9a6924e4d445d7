//! What a pod's containers share: its room on the node, its namespaces and its cgroup.

use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;

use muster_model::{Object, Quantity, Ref, Text};
use muster_node::launch::Manifest;
use muster_node::{Outcome, Refusal};
use muster_placement::resources::{PodResources, Requirements};
use muster_runtime::{ErrorKind, Processes, Resources, SandboxSpec};

use super::{Pod, RETRY};
use crate::host::Host;
use crate::registration;

fn no_sandbox(cause: impl std::fmt::Display) -> Refusal {
    Refusal {
        reason: "FailedCreatePodSandBox",
        message: format!("Failed to create pod sandbox: {cause}"),
        hopeless: false,
    }
}

impl Pod {
    pub(super) fn reserve(&self) -> Result<(), Refusal> {
        let object = self.object();
        if !self.host.room.lock().holds(&object) {
            Manifest::of(&object).check_support(&self.host.control.state())?;
        }
        // A Node that was deleted a moment ago is about to be registered again.
        let Some(node) = registration::stored(&self.host) else {
            self.host.room.lock().keep(&object);
            return Ok(());
        };
        self.host.room.lock().reserve(&object, &node)
    }

    pub(super) async fn prepare(&self) -> Result<Text, Refusal> {
        let object = self.object();
        let manifest = Manifest::of(&object);
        let mounted = self.mount_volumes(&object, &manifest, false).await.map(drop);
        mounted.map_err(|message| Refusal { reason: "FailedMount", message, hopeless: false })?;
        let processes = match (manifest.host_pid, manifest.share_process_namespace) {
            (true, _) => Processes::Host,
            (_, true) => Processes::Pod,
            _ => Processes::Container,
        };
        let spec = SandboxSpec {
            id: self.uid.to_string(),
            hostname: manifest.host_name(&object).map_err(no_sandbox)?,
            host_network: manifest.host_network,
            host_ipc: manifest.host_ipc,
            processes,
            sysctls: manifest.security_context.sysctls.into_iter().map(|sysctl| (sysctl.name, sysctl.value)).collect(),
            resources: self.total_resources(&object),
            record: object.key.to_string(),
        };
        let sandbox = self.host.runtime.create_sandbox(spec).await.map_err(|error| match error.kind {
            ErrorKind::Forbidden => Refusal { reason: "SysctlForbidden", message: error.message, hopeless: true },
            _ => no_sandbox(error),
        })?;
        let Some(namespace) = sandbox.network else { return Ok(self.host.ip.clone()) };
        Ok(attach(&self.host, &object, &namespace).await.map_err(no_sandbox)?.to_string().into())
    }

    /// The pod's cgroup has a limit only if the pod sets one, or each of its containers does.
    pub(super) fn total_resources(&self, object: &Object) -> Resources {
        let mut pod = PodResources::of(object);
        {
            let lifecycle = self.lifecycle.lock();
            for (index, container) in pod.init_containers.iter_mut().chain(&mut pod.containers).enumerate() {
                container.resources = Requirements::clone(lifecycle.resources(index));
            }
        }
        let mut limits = pod.limits();
        let sets = |own: &Requirements, name: &Text| own.limits.get(name).is_some_and(|limit| !limit.is_zero());
        let containers = || pod.init_containers.iter().chain(&pod.containers);
        limits.retain(|name, _| sets(&pod.resources, name) || containers().all(|own| sets(&own.resources, name)));
        resources(&Requirements { requests: pod.requests(), limits })
    }

    /// Sets the pod and all its running containers to what is set aside for them.
    pub(super) async fn resize(&self) -> Result<(), String> {
        let _one_at_a_time = self.mounted.lock().await;
        let total = self.total_resources(&self.object());
        let wanted: Vec<_> = {
            let lifecycle = self.lifecycle.lock();
            lifecycle.staying().map(|run| (run, resources(lifecycle.resources(run.container)))).collect()
        };
        let containers = wanted.into_iter().map(|(run, resources)| (self.container_id(run).name, resources)).collect();
        self.host.runtime.resize(&self.uid, total, containers).await.map_err(|error| error.message)
    }

    pub(super) async fn release(&self) -> Outcome {
        let mut mounted = self.mounted.lock().await;
        *mounted = Default::default();
        self.host.network.detach(&self.uid);
        // An evicted pod's files must free the disk now. Any other pod keeps its logs until it is deleted.
        let (runtime, evicted) = (&self.host.runtime, self.lifecycle.lock().is_evicted());
        let stopped =
            if evicted { runtime.remove_sandbox(&self.uid).await } else { runtime.stop_sandbox(&self.uid).await };
        if let Err(error) = stopped
            && error.kind != ErrorKind::NotFound
        {
            tracing::warn!(
                "cannot stop the sandbox of {}, which is tried again at its removal: {error}",
                self.object().key
            );
        }
        Outcome::Released
    }
}

pub(super) fn resources(own: &Requirements) -> Resources {
    let positive = |number: i64| u64::try_from(number).ok().filter(|number| *number > 0);
    let millis = |amount: Option<&Quantity>| positive(amount?.millis());
    Resources {
        cpu_request_millis: millis(own.requests.get("cpu")).unwrap_or(0),
        cpu_limit_millis: millis(own.limits.get("cpu")),
        memory_limit_bytes: own.limits.get("memory").and_then(|amount| positive(amount.units())),
    }
}

async fn attach(host: &Host, object: &Ref, namespace: &OwnedFd) -> anyhow::Result<Ipv4Addr> {
    Ok(host.network.attach(object, namespace.try_clone()?).await?)
}

/// Hands a running pod's namespace back to the network.
pub(super) async fn reattach(host: &Host, object: &Ref, namespace: &OwnedFd) -> Option<Ipv4Addr> {
    let attached = attach(host, object, namespace).await;
    attached.inspect_err(|error| tracing::warn!("cannot take over the network of {}: {error:#}", object.key)).ok()
}

/// Keeps trying, since nothing may be left behind. Gives the uid back.
pub async fn remove_sandbox(host: &Host, uid: Text) -> Text {
    let mut pause = RETRY;
    while let Err(error) = host.runtime.remove_sandbox(&uid).await {
        tracing::warn!("cannot remove the files of pod {uid}: {error}");
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(RETRY * 300);
    }
    uid
}
