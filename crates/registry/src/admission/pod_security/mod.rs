//! Pod Security admission: a Namespace's labels choose the standard that its pods must meet.

mod controls;
mod policy;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::BTreeMap;

use muster_model::{ApiError, Labels, Ref, Resource};
use serde::Deserialize;
use serde_json::Value;

use self::policy::{Level, Policy, Standard, label_errors};
use self::verdict::{containers, objection, plural, violations};
use crate::transaction::Transaction;

/// Every other write waits while a namespace's existing pods are checked.
const MOST_PODS_CHECKED: usize = 3000;
const MOST_BYTES_CHECKED: usize = 16 << 20;

impl Transaction<'_> {
    pub(super) fn check_pod_security(&mut self, object: &Value, old: Option<&Value>) -> Result<(), ApiError> {
        let (pod, is_template) = match self.key.resource {
            Resource::Namespaces => return self.check_security_labels(object, old),
            Resource::Pods if old.is_none_or(|old| runs_something_new(object, old)) => (object, false),
            _ if self.is_own() || !self.subresource.is_empty() => return Ok(()),
            _ => match self.kind.pod_template(object) {
                Some(template) => (template, true),
                None => return Ok(()),
            },
        };
        let namespace = self.state().find(Resource::Namespaces, "", &self.key.namespace);
        let Some(policy) = namespace.and_then(|namespace| Policy::of(&namespace.meta.labels)) else { return Ok(()) };
        let enforced = (!is_template).then_some(policy.enforce);
        if let Some(objection) = enforced.and_then(|standard| objection(pod, standard)) {
            return Err(self.forbidden(format!("violates {objection}")));
        }
        if !self.is_own() {
            let mut advised = [policy.warn, policy.audit].into_iter().filter(|standard| Some(*standard) != enforced);
            let first = advised.find_map(|standard| objection(pod, standard));
            self.warnings.extend(first.map(|objection| format!("would violate {objection}")));
        }
        Ok(())
    }

    fn check_security_labels(&mut self, namespace: &Value, old: Option<&Value>) -> Result<(), ApiError> {
        let (labels, old_labels) = (&namespace["metadata"]["labels"], &old.unwrap_or_default()["metadata"]["labels"]);
        let errors = label_errors(labels, old_labels);
        if !errors.is_empty() {
            return Err(self.invalid(&errors));
        }
        let enforced = |labels| Some(Policy::of(&Labels::deserialize(labels).ok()?)?.enforce);
        let Some(new) = enforced(labels).filter(|new| new.level != Level::Privileged) else { return Ok(()) };
        if enforced(old_labels).is_none_or(|old| old.minor != new.minor || old.level < new.level) {
            let pods = self.state().in_namespace(Resource::Pods, &self.key.name);
            let warnings = existing_pod_warnings(&self.key.name, pods, new);
            self.warnings.extend(warnings);
        }
        Ok(())
    }
}

/// Nothing else that a control reads can change, so a pod from before the label can still be relabelled and released.
fn runs_something_new(pod: &Value, old: &Value) -> bool {
    let [images, before] = [pod, old].map(|pod| containers(&pod["spec"]).map(|container| &container["image"]));
    !images.eq(before)
}

/// One line for all the pods that break the same controls.
fn existing_pod_warnings<'a>(namespace: &str, pods: impl Iterator<Item = &'a Ref>, standard: Standard) -> Vec<String> {
    let (mut warnings, mut groups, mut bytes) = (Vec::new(), BTreeMap::<String, (&str, usize)>::new(), 0);
    for (checked, pod) in pods.enumerate() {
        bytes += pod.size();
        if checked == MOST_PODS_CHECKED || bytes > MOST_BYTES_CHECKED {
            warnings.push(format!("only the first {checked} pods were checked against the new PodSecurity level"));
            break;
        }
        let broken: Vec<_> = violations(&pod.to_value(), standard).iter().map(|violation| violation.control).collect();
        if !broken.is_empty() {
            groups.entry(broken.join(", ")).and_modify(|(_, others)| *others += 1).or_insert((pod.name(), 0));
        }
    }
    if !groups.is_empty() {
        warnings.push(format!(
            "existing pods in namespace {namespace:?} violate the new PodSecurity enforce level {standard}"
        ));
    }
    let line = |(broken, (first, others))| match others {
        0 => format!("{first}: {broken}"),
        _ => format!("{first} (and {others} other pod{}): {broken}", plural(others)),
    };
    let mut lines: Vec<_> = groups.into_iter().map(line).collect();
    lines.sort();
    [warnings, lines].concat()
}
