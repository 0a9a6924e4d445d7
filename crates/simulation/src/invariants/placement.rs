//! No node overcommitted, no hard constraint broken at binding, no quota exceeded, no budget broken by an eviction.

use muster_model::{Change, Object, Ref, Resource, State};

use super::{Moment, USER, ensure, started};
use crate::Verdict;
use crate::seen::{self, ZONE};

pub fn check(change: &Change, moment: &Moment) -> Verdict {
    let (object, state) = (&change.object, moment.state);
    if started(change).is_some() {
        return check_quotas(state);
    }
    let Some(before) = &change.before else { return Ok(()) };
    match change.resource() {
        Resource::Pods if before.node != object.node => check_binding(object, state),
        Resource::Deployments | Resource::StatefulSets if moment.actor != USER => {
            check_autoscaling(before, object, state)
        }
        _ => Ok(()),
    }
}

fn check_quotas(state: &State) -> Verdict {
    let pods = state.all(Resource::Pods).filter(|pod| seen::is_active(pod)).count() as i64;
    for quota in state.all(Resource::ResourceQuotas) {
        ensure!(
            seen::spec(quota).hard.pods.is_none_or(|most| pods <= most.units()),
            "{pods} pods exceed {}",
            quota.key
        );
    }
    Ok(())
}

fn check_binding(pod: &Object, state: &State) -> Verdict {
    let node =
        state.find(Resource::Nodes, "", &pod.node).ok_or_else(|| format!("{} is bound to no known node", pod.key))?;
    let residents: Vec<&Ref> = state.pods_on(&pod.node).filter(|pod| !seen::has_ended(pod)).collect();
    let containers = residents.iter().flat_map(|pod| &seen::pod(pod).spec.containers);
    let requested: i64 = containers.map(|container| container.resources.requests.cpu.millis()).sum();
    ensure!(requested <= seen::status(node).allocatable.cpu.millis(), "{} overcommits {}", pod.key, node.key);
    let is_daemon = pod.meta.labels.get("pod-template-generation").is_some();
    ensure!(is_daemon || !seen::spec(node).unschedulable, "{} is bound to the cordoned {}", pod.key, node.key);

    // A relabelled pod's constraints speak of the app that it has left.
    let (spec, app) = (&seen::pod(pod).spec, seen::app(pod));
    if app == crate::actions::QUARANTINE {
        return Ok(());
    }
    if spec.affinity.pod_anti_affinity.is_some() {
        let kin = residents.iter().filter(|other| seen::app(other) == app).count();
        ensure!(kin == 1, "{} shares {} with its kin", pod.key, node.key);
    }
    if !spec.topology_spread_constraints.is_empty() {
        let zone = |node: &str| state.find(Resource::Nodes, "", node).and_then(|node| node.meta.labels.get(ZONE));
        let in_zone_of = |node: &Ref| {
            seen::pods_of_app(app, state)
                .filter(|pod| seen::is_active(pod) && zone(&pod.node) == zone(node.name()))
                .count()
        };
        let fewest = state.all(Resource::Nodes).map(in_zone_of).min().unwrap_or(0);
        ensure!(in_zone_of(node) <= fewest + 1, "{} skews the zones", pod.key);
    }
    Ok(())
}

/// Only an autoscaler changes the number of replicas, and only within its bounds.
fn check_autoscaling(before: &Object, workload: &Object, state: &State) -> Verdict {
    let replicas = seen::spec(workload).replicas;
    let autoscaler = state.find(Resource::HorizontalPodAutoscalers, workload.namespace(), workload.name());
    let is_allowed = autoscaler.is_some_and(|autoscaler| (1..=seen::spec(autoscaler).max_replicas).contains(&replicas));
    ensure!(replicas == seen::spec(before).replicas || is_allowed, "{} is scaled to {replicas}", workload.key);
    Ok(())
}

/// `pod` is as it was before its eviction went through.
pub fn check_eviction(pod: &Object, state: &State) -> Verdict {
    let app = seen::app(pod);
    let budget = state.find(Resource::PodDisruptionBudgets, pod.namespace(), app).filter(|_| seen::is_serving(pod));
    let left = seen::pods_of_app(app, state).filter(|pod| seen::is_serving(pod)).count();
    ensure!(
        budget.is_none_or(|budget| left >= seen::spec(budget).min_available),
        "evicting {} leaves {left} pods",
        pod.key
    );
    Ok(())
}
