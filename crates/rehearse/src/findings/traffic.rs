//! Whether requests find a pod, and enough of them.

use muster_model::{IntOrString, Labels, Object, Resource, Selector, Text};
use serde::Deserialize;

use super::{Evidence, Examiner, Subject, labels};
use crate::json::pod_of;
use crate::options::{Fault, Platform};
use crate::render::words::{counted, number, outage};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Service {
    selector: Labels,
    #[serde(rename = "clusterIP")]
    cluster_ip: Text,
    r#type: Text,
    ports: Vec<Port>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    name: Text,
    port: i64,
    protocol: Text,
    target_port: IntOrString,
    app_protocol: Option<Text>,
}

impl Service {
    pub fn of(service: &Object) -> &Self {
        service.spec()
    }

    fn selects(&self) -> bool {
        !self.selector.is_empty() && self.r#type != "ExternalName"
    }

    /// A headless Service only names pods.
    pub fn balances_over(&self, pod: &Labels) -> bool {
        self.selects() && self.cluster_ip != "None" && pod.contains_all(&self.selector)
    }
}

impl Subject<'_> {
    fn speaks_http(&self, port: &Port) -> bool {
        let is_probed = self.containers().any(|(_, container)| {
            let probes = [&container.readiness_probe, &container.liveness_probe].into_iter().flatten();
            let mut requests =
                probes.filter_map(|probe| probe.handler.http_get.as_ref()).filter(|get| get.scheme != "HTTPS");
            requests.any(|get| {
                container
                    .port_number(&get.port)
                    .is_some_and(|own| Some(own) == container.port_number(&port.target_port))
            })
        });
        let is_named = port.name == "http" || port.name.starts_with("http-");
        let is_named_otherwise = ["grpc", "https", "tls", "tcp"].iter().any(|protocol| port.name.contains(protocol));
        port.protocol == "TCP" && !is_named_otherwise && (is_probed || is_named || matches!(port.port, 80 | 8080))
    }

    /// What to change so that `needed` pods keep serving.
    fn way_to_keep(&self, needed: i64, evidence: &Evidence) -> String {
        let (workload, replicas, fault) = (self.workload, self.rollout.replicas, evidence.options.fault);
        let is_daemon = workload.is(Resource::DaemonSets);
        let run_at_least = |count: i64| match self.autoscaler(evidence.after) {
            Some(autoscaler) => format!("Have autoscaler {} keep at least {count} replicas", autoscaler.name()),
            None if is_daemon => format!("Run it on at least {count} nodes"),
            None => format!("Run at least {count} replicas"),
        };
        match fault {
            _ if needed > replicas => {
                format!("{}; `muster size` works out a count with room to spare.", run_at_least(needed))
            }
            _ if self.serves_late(fault) => {
                "Add a readinessProbe, so that an old pod stops only once a new one answers.".into()
            }
            Some(Fault::Drain) if replicas > needed && !is_daemon => {
                format!("Add a PodDisruptionBudget with minAvailable: {needed}.")
            }
            Some(fault) if fault.kills_nodes() && is_daemon => "Run it on more nodes, in more zones.".into(),
            Some(fault) if !fault.breaks_the_app() && !is_daemon => {
                "Run more replicas, and spread them over nodes and zones with topologySpreadConstraints.".into()
            }
            _ if workload.spec.strategy.recreates() => {
                "Use the RollingUpdate strategy, unless two versions must never run together.".into()
            }
            _ if workload.is(Resource::StatefulSets) => {
                format!("{}: a StatefulSet stops a pod before it starts the next.", run_at_least(needed + 1))
            }
            // A DaemonSet may not have both.
            _ if replicas == needed || is_daemon => "Set maxUnavailable: 0, with a maxSurge of 1 or more.".into(),
            _ => format!("Set maxUnavailable to {} or less, with a maxSurge of 1 or more.", replicas - needed),
        }
    }

    fn serves_late(&self, fault: Option<Fault>) -> bool {
        self.lacks_readiness_probe()
            && (!self.timing.startup.is_zero() || fault == Some(Fault::NeverReady))
            && self.rollout.min_serving < self.rollout.min_available
    }
}

impl Examiner<'_> {
    pub(super) fn examine_load(&mut self, subject: &Subject) {
        let (rollout, options) = (subject.rollout, self.evidence.options);
        if rollout.replicas == 0 {
            return;
        }
        let field = match options.fault {
            _ if subject.serves_late(options.fault) => "spec.template.spec.containers[0]",
            Some(fault) if !fault.breaks_the_app() => "spec.replicas",
            _ if subject.workload.is(Resource::StatefulSets) => "spec.replicas",
            _ => subject.workload.strategy_field(),
        };
        let dip = self.evidence.stage.watch.workloads[subject.key].tally.lowest_dip;
        if dip == Some(0) {
            let cause = format!("No pod serves {}.", outage(rollout.outage().unwrap_or(rollout.outage_seconds)));
            self.error("outage", subject.at(field), cause, subject.way_to_keep(1, self.evidence));
        }
        let Some((qps, pod_qps)) = options.qps.zip(options.pod_qps) else { return };
        let last = rollout.timeline.last().map_or(0, |sample| sample.pods.serving());
        let (fewest, needed) = (dip.unwrap_or(last).min(last), crate::size::at_least(qps / pod_qps));
        if fewest < needed {
            let cause = format!(
                "At its lowest it has {} serving, for {} of the {} requests a second; the load needs {needed}.",
                counted(fewest, "pod"),
                number(fewest as f64 * pod_qps),
                number(qps),
            );
            let field = if needed > rollout.replicas { "spec.replicas" } else { field };
            let fix = match dip {
                None if needed <= rollout.replicas => "Mend what keeps its pods from serving.".into(),
                _ => subject.way_to_keep(needed, self.evidence),
            };
            self.error("overload", subject.at(field), cause, fix);
        }
    }

    pub(super) fn examine_ports(&mut self, subject: &Subject) {
        let services = subject.services.iter().filter(|_| self.evidence.platform == Platform::Muster);
        for service in services.filter(|service| service.meta.annotations.get("muster.dev/proxy") != Some("off")) {
            let mut ports = Service::of(service).ports.iter().enumerate();
            let Some((index, port)) = ports.find(|(_, port)| port.app_protocol.is_none() && subject.speaks_http(port))
            else {
                continue;
            };
            let cause = format!(
                "Port {} looks like HTTP, but does not say so. Busy keep-alive clients stay on a pod until it stops.",
                port.port
            );
            let fix = "Add appProtocol: http to the port, and muster moves them between requests.";
            self.warn("no-app-protocol", (&service.key, &format!("spec.ports[{index}]")), cause, fix);
        }
    }

    pub(super) fn examine_services(&mut self) {
        let (new, state) = (self.evidence.new, self.evidence.after);
        // An operator may label its pods in any way.
        if new.unknown.iter().chain(&self.evidence.old.unknown).any(|own| pod_of(own.value()).is_some()) {
            return;
        }
        for service in state.all(Resource::Services).filter(|service| Service::of(service).selects()) {
            let (selector, namespace) = (Selector::from(&Service::of(service).selector), service.namespace());
            let has_pods = |state: &muster_model::State| !state.select(Resource::Pods, namespace, &selector).is_empty();
            let is_concerned = new.manifests.contains_key(&service.key) || has_pods(self.evidence.before);
            if !is_concerned || has_pods(state) {
                continue;
            }
            // Pods may also come from a workload at no replicas, or from a Job.
            let stored = crate::workload::all(state).filter(|own| own.namespace() == namespace);
            let mut templates: Vec<Labels> =
                stored.map(|own| labels(&own.to_value()["spec"]["template"]["metadata"]["labels"])).collect();
            let written = new
                .manifests
                .iter()
                .chain(self.evidence.old.manifests.iter().filter(|(key, _)| !new.manifests.contains_key(key)));
            let pods = written.filter(|(key, _)| key.namespace == namespace).filter_map(|(_, own)| pod_of(own.value()));
            templates.extend(pods.map(|pod| labels(&pod["metadata"]["labels"])));
            if templates.is_empty() || templates.iter().any(|own| selector.matches(own)) {
                continue;
            }
            let shared = |own: &&Labels| {
                Service::of(service).selector.iter().filter(|(key, value)| own.get(key) == Some(value)).count()
            };
            let nearest = templates.iter().rev().max_by_key(shared).map(Selector::from).unwrap_or_default();
            let cause = format!("Its selector {selector} matches no pod, so it has nowhere to send requests.");
            let fix =
                format!("Make it match the pods' labels, such as {nearest}; or include the manifests of its pods.");
            self.warn("service-matches-nothing", (&service.key, "spec.selector"), cause, fix);
        }
    }
}
