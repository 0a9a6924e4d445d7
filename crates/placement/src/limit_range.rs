//! LimitRanges: the default resources of a namespace's containers, and the bounds on them.

use muster_model::{Key, Quantity, Resource, State, Text};
use serde::Deserialize;
use serde_json::Value;

use crate::resources::{Amounts, PodResources, Requirements};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Range {
    limits: Vec<Bounds>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Bounds {
    #[serde(rename = "type")]
    kind: Text,
    min: Amounts,
    max: Amounts,
    default: Amounts,
    default_request: Amounts,
    max_limit_request_ratio: Amounts,
}

fn bounds_in<'a>(namespace: &str, state: &'a State) -> impl Iterator<Item = &'a Bounds> + use<'a> {
    state.in_namespace(Resource::LimitRanges, namespace).flat_map(|range| &range.spec::<Range>().limits)
}

/// `pod` must have passed its schema.
pub fn fill_in(pod: &mut Value, namespace: &str, state: &State) {
    let all_bounds: Vec<_> = bounds_in(namespace, state).filter(|bounds| bounds.kind == "Container").collect();
    let mut notes = Vec::new();
    for (list, what) in [("containers", "container"), ("initContainers", "init container")] {
        let containers = pod.get_mut("spec").and_then(|spec| spec.get_mut(list)?.as_array_mut());
        for container in containers.into_iter().flatten() {
            for (side, noun) in [("requests", "request"), ("limits", "limit")] {
                let mut filled = Vec::new();
                for bounds in &all_bounds {
                    for (name, amount) in if side == "limits" { &bounds.default } else { &bounds.default_request } {
                        if container["resources"][side].get(name.as_str()).is_none() {
                            container["resources"][side][name.as_str()] = amount.to_string().into();
                            filled.push(name.as_str());
                        }
                    }
                }
                if !filled.is_empty() {
                    let name = container["name"].as_str().unwrap_or_default();
                    notes.push(format!("{} {noun} for {what} {name}", filled.join(", ")));
                }
            }
        }
    }
    if !notes.is_empty() {
        let note = format!("LimitRanger plugin set: {}", notes.join("; "));
        pod["metadata"]["annotations"]["kubernetes.io/limit-ranger"] = note.into();
    }
}

/// Checks a pod or a claim. A change that leaves the resources alone passes, whatever the bounds have become.
pub fn check(key: &Key, new: &Value, old: Option<&Value>, state: &State) -> Result<(), String> {
    let mut all_bounds = bounds_in(&key.namespace, state).peekable();
    if all_bounds.peek().is_none() {
        return Ok(());
    }
    let asked = subjects(&key.resource, new);
    if old.is_some_and(|old| subjects(&key.resource, old) == asked) {
        return Ok(());
    }
    let mut faults = Vec::new();
    for bounds in all_bounds {
        for (_, resources) in asked.iter().filter(|(kind, _)| bounds.kind == *kind) {
            for fault in bounds.faults(resources) {
                if !faults.contains(&fault) {
                    faults.push(fault);
                }
            }
        }
    }
    match &faults[..] {
        [] => Ok(()),
        [only] => Err(only.clone()),
        several => Err(format!("[{}]", several.join(", "))),
    }
}

/// What the object asks for, by the type of bounds that applies.
fn subjects(resource: &Resource, object: &Value) -> Vec<(&'static str, Requirements)> {
    match resource {
        Resource::Pods => {
            let pod = PodResources::deserialize(&object["spec"]).unwrap_or_default();
            let whole = Requirements { requests: pod.peak(|own| &own.requests), limits: pod.peak(|own| &own.limits) };
            let containers = pod.containers.into_iter().chain(pod.init_containers);
            containers.map(|container| ("Container", container.resources)).chain([("Pod", whole)]).collect()
        }
        Resource::PersistentVolumeClaims => {
            let requests = Amounts::deserialize(&object["spec"]["resources"]["requests"]).unwrap_or_default();
            vec![("PersistentVolumeClaim", Requirements { requests, limits: Amounts::new() })]
        }
        _ => Vec::new(),
    }
}

impl Bounds {
    fn faults(&self, asked: &Requirements) -> Vec<String> {
        let (kind, mut faults) = (&self.kind, Vec::new());
        let sides = |name| (asked.requests.get(name), asked.limits.get(name));
        for (name, min) in &self.min {
            let rule = format!("minimum {name} usage per {kind} is {min}");
            faults.extend(match sides(name) {
                (None, _) => Some(format!("{rule}.  No request is specified")),
                (Some(request), _) if request < min => Some(format!("{rule}, but request is {request}")),
                (_, Some(limit)) if limit < min => Some(format!("{rule}, but limit is {limit}")),
                _ => None,
            });
        }
        for (name, max) in &self.max {
            let rule = format!("maximum {name} usage per {kind} is {max}");
            faults.extend(match sides(name) {
                (_, None) if kind != "PersistentVolumeClaim" => Some(format!("{rule}.  No limit is specified")),
                (_, Some(limit)) if limit > max => Some(format!("{rule}, but limit is {limit}")),
                (Some(request), _) if request > max => Some(format!("{rule}, but request is {request}")),
                _ => None,
            });
        }
        for (name, most) in &self.max_limit_request_ratio {
            let rule = format!("{name} max limit to request ratio per {kind} is {most}");
            let stated =
                |amount: Option<&Quantity>| amount.map(|amount| amount.nanos() as f64).filter(|nanos| *nanos > 0.0);
            faults.extend(match (stated(sides(name).0), stated(sides(name).1)) {
                (None, _) => Some(format!("{rule}, but no request is specified or request is 0")),
                (_, None) => Some(format!("{rule}, but no limit is specified or limit is 0")),
                (Some(request), Some(limit)) => (limit / request > most.millis() as f64 / 1000.0)
                    .then(|| format!("{rule}, but provided ratio is {:.6}", limit / request)),
            });
        }
        faults
    }
}
