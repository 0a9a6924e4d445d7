//! The pod's status, and when it is worth a write.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use muster_model::pod::Health;
use muster_model::{Condition, Object, Text, Time, encoded, stable_hash};
use serde::Deserialize;

use super::container::{Container, State};
use super::run::Resize;
use super::turn::container_id;
use super::{Lifecycle, Stage};
use crate::protocol::{Context, Report};
use crate::spec::{self, Role};
use crate::status::{Address, ContainerState, ContainerStatus, MountStatus, Running, Status, Terminated, Waiting};

/// A change of readiness and the pod's end are written at once. Any other change waits this long for more to come.
pub(super) const GATHER: Duration = Duration::from_millis(200);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Mounts {
    init_containers: Vec<ContainerMounts>,
    containers: Vec<ContainerMounts>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerMounts {
    volume_mounts: Vec<MountStatus>,
}

/// Covers all of a stored pod that a report depends on, with `status` as its status.
pub(super) fn fingerprint(pod: &Object, status: &[u8]) -> u64 {
    let meta = &pod.meta;
    BuildHasherDefault::<DefaultHasher>::new().hash_one((meta.generation, meta.deletion, status))
}

impl Lifecycle {
    /// Call it when [`Self::advance`] has nothing more to do. If a write is refused, observe the stored pod again.
    pub fn report(&mut self, context: Context) -> Report {
        let Some(stale_since) = self.stale_since.filter(|_| !self.removed) else { return Report::default() };
        let stored = Health::of(&self.pod);
        let urgent = match self.stage {
            Stage::Released => true,
            Stage::Releasing => false,
            _ => self.is_ready() != stored.is_ready(),
        };
        if !urgent && context.now < stale_since + GATHER {
            return Report::default();
        }
        (self.stale_since, self.reported) = (None, None);
        let meta = &self.pod.meta;
        let delete = self.is_released() && meta.is_deleting() && meta.deletion_grace_period_seconds != Some(0);
        let before = self.pod.parse_status::<Status>();
        // The status of a pod that has ended is final, once it shows that nothing runs.
        let runs = before.container_statuses.iter().any(|status| status.state.running.is_some());
        if stored.has_ended() && !runs {
            return Report { status: None, delete };
        }
        let status = self.status(before.clone(), context);
        let status = (status != before).then(|| encoded(&status));
        // A deletion that is refused must be asked for again.
        let stored = status.as_ref().map_or(self.pod.status_json(), |status| status.get().as_bytes());
        self.reported = (!delete).then(|| fingerprint(&self.pod, stored));
        Report { status, delete }
    }

    pub(super) fn each(&self) -> impl Iterator<Item = (&Container, &spec::Container)> {
        self.containers.iter().zip(&self.spec.containers)
    }

    /// Changes whenever the status does.
    pub(super) fn outline(&self) -> u64 {
        let pod = (self.is_prepared(), self.is_released(), self.phase(), self.is_ready(), self.initialized);
        let resize = (self.sizing.refusal().map(|refusal| &refusal.message), self.is_resizing());
        self.containers.iter().fold(stable_hash((pod, resize, self.resize_error())), |hash, container| {
            let run = container.run().map(|run| (run.is_in_post_start(), run.is_started(), run.ready));
            let exited = matches!(container.state, State::Exited);
            stable_hash((hash, run, exited, container.attempts, &container.trouble, &container.resources.requests))
        })
    }

    pub(super) fn read_gates(&self) -> String {
        if self.spec.readiness_gates.is_empty() {
            return String::new();
        }
        let conditions = self.pod.parse_status::<Status>().conditions;
        let objection = |gate: &Text| match Condition::find(&conditions, gate) {
            None => Some(format!("corresponding condition of pod readiness gate {gate:?} does not exist.")),
            Some(condition) if condition.holds() => None,
            Some(other) => {
                Some(format!("the status of pod readiness gate {gate:?} is not \"True\", but {}", other.status))
            }
        };
        self.spec.readiness_gates.iter().filter_map(objection).collect::<Vec<_>>().join(", ")
    }

    fn unready(&self) -> impl Iterator<Item = &str> {
        let unready = self.each().filter(|(own, spec)| spec.is_lasting() && !own.run().is_some_and(|run| run.ready));
        unready.map(|(_, spec)| spec.name.as_str())
    }

    /// A pod that the node fails is not being deleted, so only this takes it out of its Services.
    fn is_ready(&self) -> bool {
        self.is_prepared()
            && self.verdict().is_none()
            && self.closed_gates.is_empty()
            && self.unready().next().is_none()
    }

    fn phase(&self) -> &'static str {
        let mut apps = self.each().filter(|(_, spec)| spec.role == Role::App).map(|(container, _)| container);
        if matches!(self.stage, Stage::Releasing | Stage::Released) {
            let succeeded = self.verdict().is_none() && apps.all(Container::has_succeeded);
            return if succeeded { "Succeeded" } else { "Failed" };
        }
        let has_run = |own: &Container| own.last.is_some() || own.run().is_some_and(|run| !run.is_in_post_start());
        if apps.all(has_run) { "Running" } else { "Pending" }
    }

    fn resize_error(&self) -> Option<&str> {
        self.containers.iter().find_map(|container| match &container.run()?.resize {
            Resize::Failed { message, .. } => Some(message.as_str()),
            _ => None,
        })
    }

    /// Keeps what others have written into `status`.
    fn status(&self, mut status: Status, context: Context) -> Status {
        status.observed_generation = Some(self.pod.meta.generation).filter(|generation| *generation > 0);
        status.start_time.get_or_insert(self.start_time.whole_seconds());
        if !Health::of(&self.pod).has_ended() {
            status.phase = self.phase().into();
            let verdict = self.verdict().filter(|_| status.phase == "Failed");
            (status.reason, status.message) =
                verdict.map(|own| (own.reason.into(), own.message.clone())).unwrap_or_default();
        }
        // A rejected pod has no containers.
        if self.containers.is_empty() {
            return status;
        }
        let addresses = |ip: &str| Vec::from_iter((!ip.is_empty()).then(|| Address { ip: ip.into() }));
        (status.host_ip, status.host_ips) = (context.host_ip.into(), addresses(context.host_ip));
        // A live pod without its network must not claim an address that may be another's by now.
        let ip = if self.is_prepared() || self.ending.is_some() { self.ip.as_str() } else { "" };
        (status.pod_ip, status.pod_ips) = (ip.into(), addresses(ip));
        self.set_conditions(&mut status, context.now);

        let Mounts { init_containers, containers } = self.pod.spec();
        let mut mounts = init_containers.iter().chain(containers).map(|own| own.volume_mounts.clone());
        let mut lists: [Vec<ContainerStatus>; 3] = Default::default();
        for (container, spec) in self.each() {
            let list = if spec.is_init() { 0 } else { 1 + usize::from(spec.role == Role::Ephemeral) };
            lists[list].push(self.container_status(container, spec, mounts.next().unwrap_or_default()));
        }
        // Kubernetes lists init containers in their order, and the others by name.
        lists[1..].iter_mut().for_each(|list| list.sort_by(|one, other| one.name.cmp(&other.name)));
        [status.init_container_statuses, status.container_statuses, status.ephemeral_container_statuses] = lists;
        status
    }

    fn set_conditions(&self, status: &mut Status, now: Time) {
        let pending_inits = self.spec.containers[self.initialized..].iter().take_while(|spec| spec.is_init());
        let pending_inits = pending_inits.map(|spec| spec.name.as_str()).collect::<Vec<_>>().join(" ");
        let initialized = match status.phase.as_str() {
            "Succeeded" => (true, "PodCompleted", String::new()),
            _ if pending_inits.is_empty() => (true, "", String::new()),
            _ => (false, "ContainersNotInitialized", format!("containers with incomplete status: [{pending_inits}]")),
        };
        let unready = self.unready().collect::<Vec<_>>().join(" ");
        let containers_ready = match status.phase.as_str() {
            "Succeeded" => (false, "PodCompleted", String::new()),
            phase if phase == "Failed" || self.verdict().is_some() => (false, "PodFailed", String::new()),
            _ if unready.is_empty() => (true, "", String::new()),
            _ => (false, "ContainersNotReady", format!("containers with unready status: [{unready}]")),
        };
        let ready = match containers_ready {
            (true, ..) if !self.closed_gates.is_empty() => (false, "ReadinessGatesNotReady", self.closed_gates.clone()),
            _ => containers_ready.clone(),
        };
        let pending = self
            .sizing
            .refusal()
            .map(|refusal| (true, if refusal.hopeless { "Infeasible" } else { "Deferred" }, refusal.message.clone()));
        let in_progress = self.is_resizing().then(|| match self.resize_error() {
            Some(error) => (true, "Error", error.to_owned()),
            None => (true, "", String::new()),
        });
        let evicted = self.verdict().filter(|_| self.is_evicted());
        let disrupted =
            evicted.map(|verdict| ("DisruptionTarget", Some((true, "TerminationByKubelet", verdict.message.clone()))));
        let own = [
            ("PodResizePending", pending),
            ("PodResizeInProgress", in_progress),
            ("PodReadyToStartContainers", Some((self.is_prepared(), "", String::new()))),
            ("Initialized", Some(initialized)),
            ("Ready", Some(ready)),
            ("ContainersReady", Some(containers_ready)),
            ("PodScheduled", Some((true, "", String::new()))),
        ];
        // As in Kubernetes, the node's own conditions come after any other, in this order.
        for (kind, content) in disrupted.into_iter().chain(own) {
            let position = status.conditions.iter().position(|condition| condition.kind == kind);
            let before = position.map(|position| status.conditions.remove(position));
            let Some((holds, reason, message)) = content else { continue };
            let mut condition = Condition::new(kind, holds, reason, message, now);
            condition.observed_generation = status.observed_generation;
            if let Some(before) = before.filter(|before| before.status == condition.status) {
                condition.last_transition_time = before.last_transition_time;
            }
            status.conditions.push(condition);
        }
    }

    fn container_status(
        &self,
        own: &Container,
        spec: &spec::Container,
        mut mounts: Vec<MountStatus>,
    ) -> ContainerStatus {
        let waiting = |waiting| ContainerState { waiting: Some(waiting), ..Default::default() };
        let run = own.run().filter(|run| !run.is_in_post_start());
        let (state, last_state) = match (&own.state, run, &own.trouble) {
            (_, Some(run), _) => {
                let running = Some(Running { started_at: Some(run.since.whole_seconds()) });
                (ContainerState { running, ..Default::default() }, ended(&own.last))
            }
            (State::Exited, ..) => (ended(&own.last), ended(&own.before_last)),
            (_, _, Some(trouble)) => (waiting(Waiting::clone(trouble)), ended(&own.last)),
            _ => {
                let reason = self.waiting_reason();
                (waiting(Waiting { reason: reason.into(), message: String::new() }), ended(&own.last))
            }
        };
        for mount in &mut mounts {
            let recursive = mount.recursive_read_only.as_ref().is_some_and(|mode| mode != "Disabled");
            mount.recursive_read_only = mount.read_only.then(|| if recursive { "Enabled" } else { "Disabled" }.into());
        }
        let latest = own.latest_run();
        ContainerStatus {
            name: spec.name.clone(),
            state,
            last_state,
            ready: if spec.role == Role::Init {
                own.has_succeeded()
            } else {
                spec.is_lasting() && run.is_some_and(|run| run.ready)
            },
            started: run.is_some_and(|run| run.is_started()),
            restart_count: latest.map_or(0, |run| run.attempt.into()),
            image: if latest.is_some() { &own.image } else { &spec.image }.clone(),
            image_id: latest.map(|_| own.image_id.clone()).unwrap_or_default(),
            container_id: latest.map(|run| container_id(&self.pod, run)).unwrap_or_default(),
            allocated_resources: latest.map(|_| own.resources.requests.clone()).unwrap_or_default(),
            resources: latest.map(|_| (**own.run().map_or(&own.resources, |run| &run.resources)).clone()),
            volume_mounts: mounts,
        }
    }
}

fn ended(run: &Option<Box<Terminated>>) -> ContainerState {
    let terminated = run.as_deref().map(|run| Terminated {
        started_at: run.started_at.map(Time::whole_seconds),
        finished_at: run.finished_at.map(Time::whole_seconds),
        ..run.clone()
    });
    ContainerState { terminated, ..Default::default() }
}
