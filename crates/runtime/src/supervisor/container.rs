//! Starts and removes containers.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;

use super::Node;
use super::exec::{Pipes, open_process};
use super::sandbox::{HOSTNAME_FILE, SHARED_MEMORY};
use super::state::{ContainerState, Run, Shared, save_status};
use crate::kernel::{Held, send_signal};
use crate::launch::{Descriptors, Job, PidNamespace, Program, Root, Task, WantedUser, capability_set, discard};
use crate::{Container, ContainerId, ContainerSpec, ErrorKind, Mount, Processes, Result, Stdio, mounts};

pub const MESSAGE_FILE: &str = "termination-log";
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// A process that waits for a dead disk or file server outlasts SIGKILL.
const KILL_TIMEOUT: Duration = Duration::from_secs(30);

impl Node {
    pub(super) async fn start_container(self: &Arc<Self>, spec: ContainerSpec) -> Result<Container> {
        if let Ok(existing) = self.state.lock().container(&spec.id) {
            return Ok(existing.status.clone());
        }
        let folder = self.layout.container(&spec.id)?;
        self.blocking(move |node| {
            let (status, run, input) = node.launch_container(&spec, &folder).inspect_err(|_| {
                // What stays is removed with the sandbox.
                let _ = node.cgroups.container(&spec.id).remove().and(mounts::remove_tree(&folder));
            })?;
            save_status(&node.layout, &status);
            let container = ContainerState { status: status.clone(), run: Some(run.clone()), input };
            node.state
                .lock()
                .sandboxes
                .entry(spec.id.sandbox.clone())
                .or_default()
                .containers
                .insert(spec.id.name.clone(), container);
            node.watch(spec.id, run);
            Ok(status)
        })
        .await
    }

    fn launch_container(
        self: &Arc<Self>,
        spec: &ContainerSpec,
        folder: &Path,
    ) -> anyhow::Result<(Container, Arc<Run>, Option<Held>)> {
        let ContainerSpec { id, security, oom_score_adjust, .. } = spec;
        let shared = self.state.lock().shared(&id.sandbox)?.clone();
        let mut program = program(spec, &shared.hostname)?;
        let (pid_namespace, anchor) = match (&spec.target, shared.processes) {
            (_, Processes::Host) => (PidNamespace::Host, None),
            (_, Processes::Pod) => (PidNamespace::Anchor, Some(self.holder(&id.sandbox)?)),
            (Some(name), _) => {
                let target = self.state.lock().run(&ContainerId { name: name.clone(), ..id.clone() })?;
                (PidNamespace::Anchor, Some(target.process.clone()))
            }
            (None, _) => (PidNamespace::New, None),
        };
        mounts::remove_tree(folder)?;
        fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let placement = self.cgroups.create_leaf(self.cgroups.container(id), &spec.resources, security.privileged)?;
        let root = Root {
            folder: folder.into(),
            layers: muster_images::layer_folders(self.layout.data_dir(), &spec.image)?,
            mounts: self.mounts(spec, &shared, folder)?,
            image_volumes: spec.image.config.volumes.clone(),
            cgroup: placement.group.clone(),
            read_only: security.read_only_root,
            privileged: security.privileged,
            masked: !security.privileged && !security.unmasked_proc,
        };
        let task = Task::Container(Box::new(root), program.clone());
        let job = Job { placement, pid_namespace, oom_score_adjust: *oom_score_adjust, task };
        let pipes = Pipes::new(Stdio { stdin: spec.stdin, stdout: true, stderr: true, tty: spec.tty })?;
        let anchor = anchor.as_ref().map(AsFd::as_fd);
        let started_at = SystemTime::now();
        let launched = self
            .spawner
            .launch(&job, Descriptors { stdio: pipes.theirs(), anchor, namespaces: shared.namespaces() })?;

        let keep = || {
            let mut outputs = pipes.ours;
            let input = match &launched.terminal {
                Some(terminal) => {
                    outputs.push(terminal.try_clone()?.into());
                    spec.stdin.then(|| terminal.try_clone()).transpose()?.map(Held::from)
                }
                None => spec.stdin.then(|| outputs.remove(0)),
            };
            anyhow::Ok((open_process(launched.pid)?.into(), outputs, input))
        };
        let (process, outputs, input) = keep().inspect_err(|_| discard(launched.pid))?;
        program.user = WantedUser::exactly(&launched.user);
        let run = Run {
            process,
            program,
            placement: job.placement,
            oom_score_adjust: *oom_score_adjust,
            layers: spec.image.layers.clone(),
            outputs,
            stdin_once: spec.stdin_once,
            progress: Default::default(),
        };
        let (pid, user) = (launched.pid.as_raw_nonzero().get(), launched.user);
        Ok((
            Container { id: id.clone(), record: spec.record.clone(), pid, user, started_at, exit: None },
            Arc::new(run),
            input,
        ))
    }

    /// The caller's mounts, and those that every container has unless the caller's replace them.
    fn mounts(&self, spec: &ContainerSpec, shared: &Shared, folder: &Path) -> anyhow::Result<Vec<Mount>> {
        let memory = self.layout.pod_in_memory(&spec.id.sandbox)?;
        let mount = |source: PathBuf, target: &str, read_only| Mount {
            source,
            target: target.into(),
            read_only,
            ..Mount::default()
        };
        let shared_memory = if shared.ipc.is_some() { memory.join(SHARED_MEMORY) } else { "/dev/shm".into() };
        let mut mounts =
            vec![mount(shared_memory, "/dev/shm", false), mount(memory.join(HOSTNAME_FILE), "/etc/hostname", true)];
        if let Some(target) = spec.termination_message_path.as_deref().filter(|target| !target.is_empty()) {
            let file =
                fs::File::create(folder.join(MESSAGE_FILE)).context("cannot create the termination message file")?;
            file.set_permissions(Permissions::from_mode(0o666))?;
            mounts.push(mount(folder.join(MESSAGE_FILE), target, false));
        }
        // With the host's `/dev` mounted, a mount point below it would be made on the host.
        let replaces = |given: &Mount, own: &Mount| {
            let (given, own) = (Path::new(&given.target), Path::new(&own.target));
            given == own || given == Path::new("/dev") && own.starts_with(given)
        };
        mounts.retain(|own| !spec.mounts.iter().any(|given| replaces(given, own)));
        mounts.extend_from_slice(&spec.mounts);
        Ok(mounts)
    }

    pub(super) fn set_container_record(&self, id: &ContainerId, record: String) -> Result<()> {
        let mut state = self.state.lock();
        let status = &mut state.container(id)?.status;
        status.record = record;
        save_status(&self.layout, status);
        Ok(())
    }

    /// Returns once its exit is on record.
    pub(super) async fn kill(&self, id: &ContainerId) -> Result<()> {
        let Ok(run) = self.state.lock().run(id) else { return Ok(()) };
        send_signal(&run.process, libc::SIGKILL).context("cannot kill the container")?;
        let ended = tokio::time::timeout(KILL_TIMEOUT, run.exit_code()).await;
        ended
            .map(drop)
            .map_err(|_| ErrorKind::System.because(format!("container {} has not ended on SIGKILL", id.name)))
    }

    pub(super) async fn remove_container(self: &Arc<Self>, id: &ContainerId) -> Result<()> {
        let (folder, group) = (self.layout.container(id)?, self.cgroups.container(id));
        self.kill(id).await?;
        self.blocking(move |_| group.remove().and_then(|()| mounts::remove_tree(&folder))).await?;
        self.state.lock().sandboxes.get_mut(&id.sandbox).and_then(|sandbox| sandbox.containers.remove(&id.name));
        Ok(())
    }
}

fn program(spec: &ContainerSpec, hostname: &str) -> Result<Program> {
    let (image, security) = (&spec.image.config, &spec.security);
    let arguments = match (spec.command.is_empty(), spec.args.is_empty()) {
        (false, _) => [&spec.command[..], &spec.args].concat(),
        (true, false) => [&image.entrypoint[..], &spec.args].concat(),
        (true, true) => [&image.entrypoint[..], &image.cmd].concat(),
    };
    if arguments.is_empty() {
        return Err(ErrorKind::Config.because("no command specified, by the container or by its image"));
    }
    let variables =
        [("PATH", DEFAULT_PATH)].into_iter().chain(image.env.iter().filter_map(|entry| entry.split_once('=')));
    let variables =
        variables.chain([("HOSTNAME", hostname)]).chain(spec.env.iter().map(|(name, value)| (&**name, &**value)));
    let mut environment = BTreeMap::new();
    environment.extend(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let working_dir = spec.working_dir.as_deref().filter(|folder| !folder.is_empty()).unwrap_or(&image.working_dir);
    Ok(Program {
        arguments,
        environment,
        working_dir: Path::new("/").join(working_dir).to_string_lossy().into_owned(),
        user: WantedUser::new(security, &image.user),
        capabilities: capability_set(security)?,
        no_new_privileges: security.no_new_privileges,
        seccomp: security.seccomp && !security.privileged,
        tty: spec.tty,
    })
}
