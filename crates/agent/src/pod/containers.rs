//! A pod's containers in the runtime: their images, their start and their end.

use std::collections::BTreeMap;

use muster_model::{Event, Text, Time};
use muster_node::eviction::oom_score_adjustment;
use muster_node::launch::{self, Environment, Manifest};
use muster_node::spec::Spec;
use muster_node::{HeldRun, Outcome, Pulled, RunId, StartError, pod_label};
use muster_runtime::{
    Container, ContainerId, ContainerSpec, Credentials, ErrorKind, Exit, Image, LogOptions, Mount, Propagation,
    Security, repository_of, signal_number,
};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::AsyncReadExt;

use super::volumes::Mounted;
use super::{Pod, sandbox};
use crate::host::Host;

/// What `FallbackToLogsOnError` takes from the end of the log.
const MESSAGE_LINES: u64 = 80;
const MESSAGE_BYTES: usize = 2048;

/// Kept by the runtime beside each container, for whoever takes it over.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Record {
    image: Text,
    image_id: Text,
    stop_signal: Text,
    /// `muster down` has stopped it, so an exit code of 0 does not mean that its work is done.
    interrupted: bool,
}

pub(super) struct Launched {
    pub started: Time,
    stop_signal: Text,
}

fn record_of(container: &Container) -> Record {
    serde_json::from_str(&container.record).unwrap_or_default()
}

fn image_id(image: &Image) -> Text {
    if image.repo_digest.is_empty() { &image.id } else { &image.repo_digest }.into()
}

pub(super) fn run_of(spec: &Spec, id: &ContainerId) -> Option<RunId> {
    let (name, attempt) = id.name.rsplit_once('-')?;
    Some(RunId { container: spec.position(name)?, attempt: attempt.parse().ok()? })
}

pub(super) async fn take_over(
    host: &Host,
    spec: &Spec,
    mut containers: Vec<Container>,
    launched: &mut BTreeMap<usize, Launched>,
) -> Vec<HeldRun> {
    containers.sort_by_cached_key(|container| run_of(spec, &container.id));
    let mut runs = Vec::new();
    for container in containers {
        let Some(id) = run_of(spec, &container.id) else { continue };
        let Record { image, image_id, stop_signal, interrupted } = record_of(&container);
        let exit = match container.exit {
            Some(exit) => {
                Some(describe(host, spec, id, &container.id, Exit { lost: exit.lost || interrupted, ..exit }).await)
            }
            None => None,
        };
        let started = container.started_at.into();
        launched.insert(id.container, Launched { started, stop_signal });
        runs.push(HeldRun { id, image, image_id, started, exit });
    }
    runs
}

async fn describe(host: &Host, spec: &Spec, run: RunId, id: &ContainerId, exit: Exit) -> muster_node::Exit {
    let Exit { code, at, out_of_memory, lost, mut message } = exit;
    let from_log = spec.containers[run.container].termination_message_policy == "FallbackToLogsOnError";
    let options = LogOptions { tail_lines: Some(MESSAGE_LINES), ..LogOptions::default() };
    if from_log
        && code != 0
        && message.is_empty()
        && let Ok(mut log) = host.runtime.logs(id, options).await
    {
        let mut tail = Vec::new();
        while log.read_buf(&mut tail).await.is_ok_and(|count| count > 0) {
            tail.drain(..tail.len().saturating_sub(MESSAGE_BYTES));
            tail.reserve(MESSAGE_BYTES);
        }
        message = String::from_utf8_lossy(&tail).into();
    }
    muster_node::Exit { code, at: at.into(), out_of_memory, lost, message }
}

impl Host {
    /// Notes on each running container that the node is about to stop it. Returns the number of their pods.
    pub async fn mark_interrupted(&self) -> muster_runtime::Result<usize> {
        let mut pods = 0;
        for sandbox in self.runtime.list().await? {
            let running: Vec<_> = sandbox.containers.iter().filter(|container| container.exit.is_none()).collect();
            pods += usize::from(!running.is_empty());
            for container in running {
                let record = json!(Record { interrupted: true, ..record_of(container) });
                self.runtime.set_container_record(&container.id, record.to_string()).await?;
            }
        }
        Ok(pods)
    }
}

impl Pod {
    pub fn container_id(&self, run: RunId) -> ContainerId {
        let name = format!("{}-{}", self.spec().containers[run.container].name, run.attempt);
        ContainerId { sandbox: self.uid.to_string(), name }
    }

    pub(super) async fn describe_exit(&self, run: RunId, exit: Exit) -> Outcome {
        Outcome::Exited { run, exit: describe(&self.host, &self.spec(), run, &self.container_id(run), exit).await }
    }

    /// An image that was replaced in the spec meanwhile is of no use.
    fn keep_image(&self, container: usize, name: &str, image: Image) -> Text {
        let (id, wanted) = (image_id(&image), self.lifecycle.lock().image(container) == name);
        self.notes.lock().images.extend(wanted.then_some((container, image)));
        id
    }

    /// An image that cannot be read is as good as absent: the pull that follows mends it, or says what is wrong.
    pub(super) async fn find_image(&self, container: usize, name: &str) -> Result<Option<Text>, String> {
        repository_of(name).map_err(|error| error.to_string())?;
        let image = self.host.runtime.images().find(name).await.ok().flatten();
        Ok(image.map(|image| self.keep_image(container, name, image)))
    }

    pub(super) async fn pull_image(&self, container: usize, name: &str) -> Result<Pulled, String> {
        let (object, state) = (self.object(), self.host.control.state());
        let (manifest, repository) = (Manifest::of(&object), repository_of(name).map_err(|error| error.to_string())?);
        let (logins, unusable) = manifest.logins(&repository, self.site(&object, &state, ""));
        if !unusable.is_empty() {
            let message =
                format!("Unable to retrieve some image pull secrets ({}); the pull may fail", unusable.join(", "));
            self.host.control.record(Event::warning(&object, "FailedToRetrieveImagePullSecret", message));
        }
        drop(state);
        let credentials =
            logins.into_iter().map(|login| Credentials { username: login.username, password: login.password });
        let image =
            self.host.runtime.images().pull(name, credentials.collect()).await.map_err(|error| error.to_string())?;
        Ok(Pulled { bytes: image.size_bytes, id: self.keep_image(container, name, image) })
    }

    pub(super) async fn start(&self, run: RunId) -> Result<(), StartError> {
        let spec = self.container_spec(run).await?;
        let (id, stop_signal) = (spec.id.clone(), spec.image.config.stop_signal.as_str().into());
        if run.attempt > 0 {
            // A resize may have come while the container was down.
            self.resize().await.map_err(StartError::Create)?;
        }
        self.tell_of(run, muster_runtime::shortfalls(&spec, self.spec().host_network));
        let started = self.host.runtime.start_container(spec).await;
        // Only the latest two runs keep their logs. One that stays by mistake goes with the pod.
        if let Some(attempt) = run.attempt.checked_sub(2) {
            let _ = self.host.runtime.remove_container(&self.container_id(RunId { attempt, ..run })).await;
        }
        let container = started.map_err(|error| match error.kind {
            ErrorKind::Config | ErrorKind::Forbidden => {
                let name = &self.spec().containers[run.container].name;
                StartError::Config(format!("{error} (pod: {:?}, container: {name})", pod_label(&self.object())))
            }
            ErrorKind::Start => StartError::Command(error.message),
            ErrorKind::NotFound | ErrorKind::System => StartError::Create(error.message),
        })?;
        self.notes
            .lock()
            .launched
            .insert(run.container, Launched { started: container.started_at.into(), stop_signal });
        self.tell_of(run, muster_runtime::shortfall_of(&container.user));
        container.exit.into_iter().for_each(|exit| self.exited(&id, exit));
        Ok(())
    }

    fn tell_of(&self, run: RunId, shortfalls: impl IntoIterator<Item = String>) {
        for shortfall in shortfalls {
            let message =
                format!("Container {} runs without root, so {shortfall}", self.spec().containers[run.container].name);
            self.host.control.record(Event::warning(&self.object(), "Rootless", message));
        }
    }

    async fn container_spec(&self, run: RunId) -> Result<ContainerSpec, StartError> {
        let (object, state) = (self.object(), self.host.control.state());
        let manifest = Manifest::of(&object);
        let (ip, image_name, resources, target) = {
            let lifecycle = self.lifecycle.lock();
            let target = manifest
                .containers()
                .nth(run.container)
                .and_then(|own| lifecycle.spec().position(&own.target_container_name));
            let target = target.map(|index| lifecycle.running().find(|run| run.container == index));
            (
                lifecycle.ip().clone(),
                lifecycle.image(run.container).clone(),
                lifecycle.resources(run.container).clone(),
                target,
            )
        };
        let target = target
            .map(|run| run.ok_or_else(|| StartError::Create("the target container is not running".into())))
            .transpose()?;
        let image = self.notes.lock().images.remove(&run.container);
        let (Some(container), Some(image)) = (manifest.containers().nth(run.container), image) else {
            return Err(StartError::Create("the container's image was changed while it was being prepared".into()));
        };
        let site = self.site(&object, &state, &ip);
        let security = manifest.security_of(container).map_err(StartError::Config)?;
        let mut environment = Environment::of(&manifest, container, site).map_err(StartError::Config)?;

        let mut mounted = self.mount_volumes(&object, &manifest, false).await.map_err(StartError::Config)?;
        let own = container.volume_mounts.iter().map(|own| mount(own, &mounted, &mut environment));
        let mut mounts = own.collect::<Result<Vec<_>, _>>().map_err(StartError::Config)?;
        let name_files = self.name_files(&manifest, site, &mut mounted).await;
        for file in name_files.map_err(|error| StartError::Create(format!("{error:#}")))? {
            if mounts.iter().all(|mount| mount.target != file.target) {
                mounts.push(Mount { read_only: security.read_only_root_filesystem, ..file });
            }
        }
        let memory_request = resources.requests.get("memory").map_or(0, |amount| amount.units().unsigned_abs());
        let stop_signal = image.config.stop_signal.as_str().into();
        Ok(ContainerSpec {
            id: self.container_id(run),
            record: json!(Record { image: image_name, image_id: image_id(&image), stop_signal, interrupted: false })
                .to_string(),
            image,
            command: environment.expand_all(&container.command).map_err(StartError::Config)?,
            args: environment.expand_all(&container.args).map_err(StartError::Config)?,
            env: environment.into_pairs(),
            working_dir: container.working_dir.clone(),
            mounts,
            resources: sandbox::resources(&resources),
            oom_score_adjust: oom_score_adjustment(&object, memory_request, self.host.machine.memory),
            security: enforced(security, &manifest.security_context),
            stdin: container.stdin,
            stdin_once: container.stdin_once,
            tty: container.tty,
            termination_message_path: container.termination_message_path.clone(),
            target: target.map(|run| self.container_id(run).name),
        })
    }

    /// A signal that is lost is made up for by SIGKILL, which the lifecycle repeats.
    pub(super) async fn signal(&self, run: RunId, kill: bool) {
        let own = self.notes.lock().launched.get(&run.container).and_then(|own| signal_number(&own.stop_signal));
        let signal = if kill { Signal::KILL.as_raw() } else { own.unwrap_or(Signal::TERM.as_raw()) };
        if let Err(error) = self.host.runtime.signal(&self.container_id(run), signal).await {
            tracing::warn!("cannot signal a container of {}: {error}", self.object().key);
        }
    }
}

fn mount(own: &launch::VolumeMount, mounted: &Mounted, environment: &mut Environment) -> Result<Mount, String> {
    let volume = mounted.get(&own.name).ok_or_else(|| format!("cannot find volume {:?} to mount", own.name))?;
    Ok(Mount {
        source: volume.path.clone(),
        sub_path: if own.sub_path_expr.is_empty() {
            own.sub_path.clone()
        } else {
            environment.expand_path(&own.sub_path_expr)?
        },
        target: format!("/{}", own.mount_path.trim_start_matches('/')),
        read_only: own.read_only || volume.read_only,
        recursive_read_only: own.recursive_read_only.as_ref().is_some_and(|mode| mode != "Disabled"),
        propagation: match own.mount_propagation.as_str() {
            "HostToContainer" => Propagation::HostToContainer,
            "Bidirectional" => Propagation::Bidirectional,
            _ => Propagation::None,
        },
    })
}

fn enforced(own: launch::Security, pod: &launch::PodSecurity) -> Security {
    Security {
        user: own.run_as_user,
        group: own.run_as_group,
        extra_groups: pod.fs_group.iter().chain(&pod.supplemental_groups).copied().collect(),
        strict_groups: pod.supplemental_groups_policy == "Strict",
        non_root: own.run_as_non_root == Some(true),
        privileged: own.privileged,
        no_new_privileges: own.allow_privilege_escalation == Some(false),
        read_only_root: own.read_only_root_filesystem,
        seccomp: own.filters_system_calls(),
        unmasked_proc: own.proc_mount == "Unmasked",
        add_capabilities: own.capabilities.add,
        drop_capabilities: own.capabilities.drop,
    }
}
