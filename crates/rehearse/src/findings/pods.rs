//! Probes, hooks and the grace period.

use muster_model::Resource;
use muster_node::spec::Container;

use super::{Examiner, Subject};
use crate::app::pre_stop_time;
use crate::options::Platform;
use crate::render::words::time;

/// Time for every node's proxy to hear that an endpoint is gone.
const ADVISED_SLEEP_SECONDS: u64 = 5;

impl Subject<'_> {
    pub(super) fn lacks_readiness_probe(&self) -> bool {
        self.pod
            .containers
            .iter()
            .all(|container| container.readiness_probe.is_none() && container.startup_probe.is_none())
    }
}

impl Examiner<'_> {
    pub(super) fn examine_pods(&mut self, subject: &Subject) {
        let first = subject.at("spec.template.spec.containers[0]");
        let (platform, service) = (self.evidence.platform, subject.services.first());
        let is_quiet_agent = subject.workload.is(Resource::DaemonSets) && service.is_none();
        if subject.lacks_readiness_probe() && !is_quiet_agent {
            let cause = match (platform, service) {
                (Platform::Muster, Some(_)) => {
                    "Without a readiness probe, a pod is ready once it listens, so a version that answers with errors replaces every good pod."
                }
                (_, Some(_)) => {
                    "Without a readiness probe, a pod gets requests as soon as it starts, and a broken version replaces every good pod."
                }
                (_, None) => {
                    "Without a readiness probe, a pod counts as ready as soon as it starts, so a broken version replaces every good pod."
                }
            };
            self.warn(
                "no-readiness-probe",
                first,
                cause,
                "Add a readinessProbe that passes once the app can do its work.",
            );
        }
        let has_pre_stop = subject.pod.containers.iter().any(|container| container.hooks.pre_stop.is_some());
        if service.is_some() && platform == Platform::Kubernetes && !has_pre_stop {
            let cause =
                "A pod gets its stop signal while nodes still send it requests for its Service, and those can fail.";
            let fix = format!(
                "Add lifecycle: {{preStop: {{sleep: {{seconds: {ADVISED_SLEEP_SECONDS}}}}}}} to the container."
            );
            self.warn("no-prestop", first, cause, fix);
        }
        for (path, container) in subject.containers() {
            self.examine_liveness(subject, &path, container);
        }
        let hooks = subject.containers().map(|(_, container)| pre_stop_time(container));
        let (hook, shutdown, grace) = (hooks.max().unwrap_or_default(), subject.timing.shutdown, subject.pod.grace);
        if hook + shutdown > grace || (!hook.is_zero() && hook >= grace) {
            let advised = (hook + shutdown).as_secs() + ADVISED_SLEEP_SECONDS;
            let [hook, shutdown, grace] = [hook, shutdown, grace].map(|own| time(own.as_secs_f64()));
            let cause = format!("preStop takes {hook} and the shutdown {shutdown}, but a pod is killed after {grace}.");
            let fix = format!("Set terminationGracePeriodSeconds: {advised}, or stop sooner.");
            self.warn("grace-too-short", subject.at("spec.template.spec.terminationGracePeriodSeconds"), cause, fix);
        }
    }

    /// With a delay of 5 s, a period of 10 s and a threshold of 3, the third failure can come at 5 + 2 × 10 = 25 s.
    fn examine_liveness(&mut self, subject: &Subject, path: &str, container: &Container) {
        let (field, probe) = match (&container.startup_probe, &container.liveness_probe) {
            (Some(probe), _) => ("startupProbe", probe),
            (None, Some(probe)) => ("livenessProbe", probe),
            (None, None) => return,
        };
        let kills_at = (probe.initial_delay_seconds + (probe.failure_threshold - 1) * probe.period_seconds) as f64;
        let startup = subject.timing.startup.as_secs_f64();
        if kills_at < startup {
            let cause = format!(
                "The {field} of container {} can kill it after {}, and it needs {} to start.",
                container.name,
                time(kills_at),
                time(startup)
            );
            let fix = format!(
                "Give it a startupProbe with periodSeconds: 5 and failureThreshold: {}, for twice that time.",
                (startup * 2.0 / 5.0).ceil() + 1.0
            );
            self.warn("liveness-before-startup", subject.at(&format!("{path}.{field}")), cause, fix);
        }
    }
}
