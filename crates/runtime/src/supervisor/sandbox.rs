//! A pod's namespaces, cgroup and folders.

use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use anyhow::Context;
use rustix::mount::MountFlags;
use rustix::thread::UnshareFlags;

use super::Node;
use super::state::{SANDBOX_FILE, Shared, save};
use crate::kernel::{Held, bring_loopback_up, on_own_thread, send_signal, unshare};
use crate::launch::{Descriptors, Job, PidNamespace, Task};
use crate::protocol::SandboxEntry;
use crate::{ContainerId, ErrorKind, Resources, Result, SandboxSpec, mounts};

pub const SHARED_MEMORY: &str = ".shm";
pub const HOSTNAME_FILE: &str = ".hostname";

/// Those that touch only the pod's own namespaces and cannot starve the node.
const SAFE_SYSCTLS: [&str; 12] = [
    "kernel/shm_rmid_forced",
    "net/ipv4/ip_local_port_range",
    "net/ipv4/ip_local_reserved_ports",
    "net/ipv4/ip_unprivileged_port_start",
    "net/ipv4/ping_group_range",
    "net/ipv4/tcp_fin_timeout",
    "net/ipv4/tcp_keepalive_intvl",
    "net/ipv4/tcp_keepalive_probes",
    "net/ipv4/tcp_keepalive_time",
    "net/ipv4/tcp_rmem",
    "net/ipv4/tcp_syncookies",
    "net/ipv4/tcp_wmem",
];

impl Node {
    pub(super) async fn create_sandbox(self: &Arc<Self>, spec: SandboxSpec) -> Result<SandboxEntry> {
        let id = spec.id.clone();
        let folder = self.layout.pod(&id)?;
        check_sysctls(&spec)?;
        if self.state.lock().shared(&id).is_err() {
            let node = self.clone();
            let (shared, record) = on_own_thread(move || Ok((node.build_sandbox(&spec)?, spec.record))).await?;
            save(&folder.join(SANDBOX_FILE), record.as_bytes());
            let mut state = self.state.lock();
            let sandbox = state.sandboxes.entry(id.clone()).or_default();
            (sandbox.record, sandbox.shared) = (record, Some(shared));
        }
        Ok(self.state.lock().entry(&id))
    }

    /// Leaves the thread in the new namespaces. What a failure leaves behind goes with `remove_sandbox`.
    fn build_sandbox(&self, spec: &SandboxSpec) -> anyhow::Result<Shared> {
        let (folder, memory) = (self.layout.pod(&spec.id)?, self.layout.pod_in_memory(&spec.id)?);
        fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let shared = make_namespaces(spec)?;
        fs::create_dir_all(&memory)?;
        fs::write(memory.join(HOSTNAME_FILE), format!("{}\n", shared.hostname))?;
        if !spec.host_ipc {
            let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
            mounts::ensure_tmpfs(&memory.join(SHARED_MEMORY), flags, "size=64m")?;
        }
        let group = self.cgroups.pod(&spec.id);
        group.create_parent()?;
        group.limit_new(&spec.resources)?;
        Ok(shared)
    }

    /// The pidfd of the process that keeps the pod's PID namespace, started if there is none. Blocks.
    pub(super) fn holder(self: &Arc<Self>, sandbox: &str) -> anyhow::Result<Held> {
        let shared = self.state.lock().shared(sandbox)?.clone();
        if let Some((_, holder)) = shared.holder.clone().filter(|(pid, _)| self.state.lock().strays.contains(pid)) {
            return Ok(holder);
        }
        let placement =
            self.cgroups.create_leaf(self.cgroups.pod(sandbox).child("pause"), &Resources::default(), false)?;
        let job = Job { placement, pid_namespace: PidNamespace::New, oom_score_adjust: -998, task: Task::Hold };
        let null = File::open("/dev/null")?;
        let descriptors = Descriptors { stdio: [null.as_fd(); 3], anchor: None, namespaces: shared.namespaces() };
        let pid = self.spawner.launch(&job, descriptors)?.pid;
        let holder = super::exec::open_process(pid);
        drop(self.reap(pid.as_raw_nonzero().get()));
        let holder = Held::from(holder?);
        self.state.lock().shared(sandbox)?.holder = Some((pid.as_raw_nonzero().get(), holder.clone()));
        Ok(holder)
    }

    pub(super) async fn stop_sandbox(self: &Arc<Self>, id: &str) -> Result<()> {
        let (folder, memory) = (self.layout.pod(id)?, self.layout.pod_in_memory(id)?);
        let containers: Vec<ContainerId> = self.state.lock().entry(id).containers.into_iter().map(|it| it.id).collect();
        futures_util::future::try_join_all(containers.iter().map(|container| self.kill(container))).await?;
        let id = id.to_owned();
        self.blocking(move |node| {
            let shared = node.state.lock().sandboxes.get_mut(&id).and_then(|sandbox| sandbox.shared.take());
            if let Some((_, holder)) = shared.and_then(|shared| shared.holder) {
                send_signal(&holder, libc::SIGKILL)?;
            }
            node.cgroups.pod(&id).remove()?;
            mounts::unmount_below(&[&folder, &memory])?;
            mounts::remove_tree(&memory)
        })
        .await
    }

    pub(super) async fn remove_sandbox(self: &Arc<Self>, id: &str) -> Result<()> {
        self.stop_sandbox(id).await?;
        let folder = self.layout.pod(id)?;
        self.blocking(move |_| mounts::remove_tree(&folder)).await?;
        self.state.lock().sandboxes.remove(id);
        Ok(())
    }
}

impl Shared {
    pub fn namespaces(&self) -> Vec<std::os::fd::BorrowedFd<'_>> {
        [&self.network, &self.host_name, &self.ipc].into_iter().flatten().map(AsFd::as_fd).collect()
    }
}

fn check_sysctls(spec: &SandboxSpec) -> Result<()> {
    for (name, _) in &spec.sysctls {
        let on_host = if name.starts_with("net") { spec.host_network } else { spec.host_ipc };
        let objection = match SAFE_SYSCTLS.contains(&&*name.replace('.', "/")) {
            false => "not allowlisted",
            true if on_host => "not allowed in the host's namespace",
            true => continue,
        };
        return Err(ErrorKind::Forbidden.because(format!("forbidden sysctl: {name:?} {objection}")));
    }
    Ok(())
}

fn make_namespaces(spec: &SandboxSpec) -> anyhow::Result<Shared> {
    let make = |wanted: bool, flag: UnshareFlags, kind: &str| {
        let make = || {
            unshare(flag)?;
            File::open(format!("/proc/thread-self/ns/{kind}")).map(|file| Held::from(OwnedFd::from(file)))
        };
        wanted.then(make).transpose().with_context(|| format!("cannot make a {kind} namespace"))
    };
    let set = |name: &str, value: &str| {
        let written = fs::write(format!("/proc/sys/{}", name.replace('.', "/")), value);
        written.with_context(|| format!("cannot set sysctl {name} to {value:?}"))
    };
    let network = make(!spec.host_network, UnshareFlags::NEWNET, "net")?;
    let host_name = make(!spec.host_network, UnshareFlags::NEWUTS, "uts")?;
    let ipc = make(!spec.host_ipc, UnshareFlags::NEWIPC, "ipc")?;
    if !spec.host_network {
        rustix::system::sethostname(spec.hostname.as_bytes())
            .with_context(|| format!("invalid host name {:?}", spec.hostname))?;
        bring_loopback_up().context("cannot bring the loopback up")?;
        // Within a pod's own network, any user may listen on a low port and send pings.
        set("net/ipv4/ip_unprivileged_port_start", "0")?;
        set(
            "net/ipv4/ping_group_range",
            &format!("0 {}", muster_rootless::ids::own().last_group().min(i32::MAX as u64)),
        )?;
    }
    spec.sysctls.iter().try_for_each(|(name, value)| set(name, value))?;
    let hostname = rustix::system::uname().nodename().to_string_lossy().into_owned();
    Ok(Shared { hostname, network, host_name, ipc, processes: spec.processes, holder: None })
}
