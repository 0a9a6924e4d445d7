//! Names what goes wrong in a rehearsal, and what could. `docs/rehearsal.md` has a row for each code.

mod data;
mod placement;
mod pods;
mod rollout;
mod traffic;

use std::collections::BTreeSet;

use muster_model::pod::is_active;
use muster_model::{Key, Labels, Ref, Resource, State};
use muster_node::spec::{Container, Role, Spec};
use muster_placement::autoscaler;
use serde::Deserialize;
use serde_json::Value;

use crate::app::Timing;
use crate::apply::Applied;
use crate::json::text;
use crate::manifest::blamed_field;
use crate::options::{Options, Platform};
use crate::render::words::shortened;
use crate::report::{Finding, Recovery, Rollout, Severity, title};
use crate::stage::Stage;
use crate::workload::{self, Workload};

pub struct Evidence<'a> {
    pub platform: Platform,
    pub options: &'a Options,
    pub old: &'a Applied<'a>,
    pub new: &'a Applied<'a>,
    pub before: &'a State,
    /// When the rollout has ended, before any undo.
    pub after: &'a State,
    pub stage: &'a Stage,
    pub rollouts: &'a [(Key, Rollout)],
    pub recovery: Option<&'a Recovery>,
}

/// One workload under examination.
struct Subject<'a> {
    key: &'a Key,
    rollout: &'a Rollout,
    workload: Workload<'a>,
    template: Value,
    labels: Labels,
    pod: Spec,
    /// Its active pods when the rollout has ended.
    pods: Vec<&'a Ref>,
    timing: Timing,
    /// Its template is not what it was.
    is_revised: bool,
    /// The Services that send it traffic.
    services: Vec<&'a Ref>,
}

/// Collects the findings.
struct Examiner<'a> {
    evidence: &'a Evidence<'a>,
    findings: Vec<Finding>,
    /// Two workloads behind one Service find the same fault in it.
    told: BTreeSet<(Key, String, String)>,
}

pub fn all(evidence: &Evidence) -> Vec<Finding> {
    let mut examiner = Examiner { evidence, findings: Vec::new(), told: BTreeSet::new() };
    for (key, error) in &evidence.new.refused {
        let fix = match error.message.contains("immutable") || error.message.contains("Forbidden: updates") {
            true => "Keep the field as it is, or create the object under a new name and delete the old one.",
            false => "Change the manifest, or what in the cluster refuses it.",
        };
        examiner.error(
            "refused",
            (key, blamed_field(evidence.new.manifests[key].value(), error)),
            format!("The cluster refuses it: {}", shortened(&error.message)),
            fix,
        );
    }
    let subjects: Vec<_> = evidence
        .rollouts
        .iter()
        .filter(|(key, _)| !evidence.new.refused.contains_key(key))
        .filter_map(|(key, rollout)| Subject::new(key, rollout, evidence))
        .collect();
    for subject in &subjects {
        examiner.examine_rollout(subject);
        examiner.examine_load(subject);
        examiner.examine_config(subject);
        if evidence.new.manifests.contains_key(subject.key) {
            examiner.examine_settings(subject);
            examiner.examine_pods(subject);
            examiner.examine_placement(subject);
            examiner.examine_ports(subject);
            examiner.examine_volumes(subject);
        }
    }
    examiner.examine_budgets(&subjects);
    examiner.examine_services();
    examiner.findings.sort_by_key(|finding| finding.severity);
    examiner.findings
}

fn labels(map: &Value) -> Labels {
    Labels::deserialize(map).unwrap_or_default()
}

impl<'a> Subject<'a> {
    fn new(key: &'a Key, rollout: &'a Rollout, evidence: &Evidence<'a>) -> Option<Self> {
        let workload = Workload::of(evidence.after.get(key)?);
        let template = workload.template();
        let labels = labels(&template["metadata"]["labels"]);
        let services = evidence.after.in_namespace(Resource::Services, &key.namespace);
        Some(Self {
            key,
            rollout,
            workload,
            pod: workload.pod_spec(),
            pods: workload::pods(workload.object, evidence.after).filter(|pod| is_active(pod)).collect(),
            timing: evidence.stage.app.0.lock().timing(Some(key)),
            is_revised: evidence.before.get(key).is_some_and(|old| Workload::of(old).template() != template),
            services: services.filter(|service| traffic::Service::of(service).balances_over(&labels)).collect(),
            template,
            labels,
        })
    }

    fn at<'f>(&self, field: &'f str) -> (&'a Key, &'f str) {
        (self.key, field)
    }

    fn autoscaler(&self, state: &'a State) -> Option<&'a Ref> {
        let object = self.workload.object;
        autoscaler::scaling(self.key, &object.api_version, &object.kind, state).next()
    }

    /// The app's containers, each with its path in the manifest.
    fn containers(&self) -> impl Iterator<Item = (String, &Container)> {
        let apps = self.pod.containers.iter().filter(|container| container.role == Role::App);
        apps.enumerate().map(|(index, container)| (format!("spec.template.spec.containers[{index}]"), container))
    }
}

impl Examiner<'_> {
    fn error(&mut self, code: &'static str, at: (&Key, &str), cause: impl Into<String>, fix: impl Into<String>) {
        self.add(Severity::Error, code, at, cause.into(), fix.into());
    }

    fn warn(&mut self, code: &'static str, at: (&Key, &str), cause: impl Into<String>, fix: impl Into<String>) {
        self.add(Severity::Warning, code, at, cause.into(), fix.into());
    }

    fn add(&mut self, severity: Severity, code: &'static str, (key, field): (&Key, &str), cause: String, fix: String) {
        if !self.told.insert((key.clone(), field.into(), cause.clone())) {
            return;
        }
        let Evidence { new, old, after, .. } = self.evidence;
        let manifest = new.manifests.get(key).or(old.manifests.get(key));
        let kind = manifest.map(|own| text(&own.value()["kind"])).or(after.get(key).map(|own| own.kind.as_str()));
        self.findings.push(Finding {
            code,
            severity,
            object: title(kind.unwrap_or_default(), &key.name),
            namespace: key.namespace.clone(),
            file: manifest.map(|own| own.file().into()),
            line: manifest.map(|own| own.line(field)),
            cause,
            fix,
        });
    }
}
