//! The second phase: with the faults over and the obstacles gone, everything must come right and then stay still.

use muster_model::{Condition, DeleteOptions, Key, Ref, Resource, State};
use muster_registry::Action as Request;
use serde_json::json;

use crate::Verdict;
use crate::actions::QUARANTINE;
use crate::conduct::{BAD_IMAGES, LATEST_FAULT_SECONDS};
use crate::invariants::ensure;
use crate::scenario::{Constraint, MOST_LONERS, Scenario, Workload};
use crate::seen::{self, NAMESPACE};
use crate::stage::Stage;

/// Longer than a flaky container takes to show itself, with the probe that notices.
const ROUND_SECONDS: i64 = LATEST_FAULT_SECONDS as i64 + 25;
/// Enough for a Job's longest back-off, several times over.
const MOST_ROUNDS: usize = 40;

pub fn require(scenario: &Scenario, stage: &mut Stage) -> Verdict {
    stage.calm_down();
    make_room(scenario, stage)?;
    for _ in 0..MOST_ROUNDS {
        let written = stage.last_write.0;
        scenario.workloads.iter().try_for_each(|workload| make_feasible(workload, stage))?;
        stage.run_for(ROUND_SECONDS)?;
        if stage.last_write.0 == written && has_converged(scenario, stage).is_ok() {
            return stays_still(stage);
        }
    }
    has_converged(scenario, stage).map_err(|problem| format!("no convergence: {problem}"))?;
    Err(format!("the writes never end: {}", stage.last_write.1))
}

fn stays_still(stage: &mut Stage) -> Verdict {
    let written = stage.last_write.0;
    stage.run_for(ROUND_SECONDS)?;
    stage.restart();
    stage.run_for(ROUND_SECONDS)?;
    ensure!(stage.last_write.0 == written, "a write after convergence: {}", stage.last_write.1);
    Ok(())
}

fn make_room(scenario: &Scenario, stage: &mut Stage) -> Verdict {
    for node in stage.all(Resource::Nodes) {
        stage.fleet.set_silent(node.name(), false);
        stage.patch(&node.key, json!({"spec": {"unschedulable": false}}))?;
        let mut larger = stage.state().get(&node.key).unwrap_or(&node).to_value();
        for amounts in ["capacity", "allocatable"] {
            larger["status"][amounts]["cpu"] = "32".into();
        }
        stage.request(format_args!("enlarge {}", node.key), |sandbox| {
            sandbox.act(&node.key, "status", Request::Update(larger))
        })?;
    }
    let has_loners = scenario.workloads.iter().any(|workload| workload.constraint == Constraint::OwnNode);
    // With the largest surge, the old pods and as many new ones each need a node.
    let needed = if has_loners { 2 * MOST_LONERS as usize + 1 } else { 1 };
    for spare in stage.state().count(Resource::Nodes)..needed {
        stage.add_node(scenario.nodes + spare, "32")?;
    }
    let mut obstacles =
        [Resource::ResourceQuotas, Resource::HorizontalPodAutoscalers].map(|kind| stage.all(kind)).concat();
    obstacles.extend(seen::pods_of_app(QUARANTINE, stage.state()).cloned());
    obstacles.iter().try_for_each(|obstacle| stage.delete(&obstacle.key, DeleteOptions::default()))
}

fn make_feasible(workload: &Workload, stage: &mut Stage) -> Verdict {
    let key = &workload.key;
    let Some(object) = stage.state().get(key).cloned() else { return stage.apply(&workload.manifest) };
    crate::delivery::unblock(workload, stage)?;
    let spec = seen::spec(&object);
    if BAD_IMAGES.contains(&spec.template.spec.image()) {
        stage.set_image(key, "app:9")?;
    }
    let holds_back = spec.update_strategy.r#type == "OnDelete" || spec.update_strategy.rolling_update.partition > 0;
    let change = match key.resource {
        Resource::Deployments if spec.paused => json!({"paused": false}),
        Resource::Jobs if spec.suspend => json!({"suspend": false}),
        Resource::CronJobs if !spec.suspend => json!({"suspend": true}),
        _ if holds_back => json!({"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": null}}),
        _ => return Ok(()),
    };
    stage.patch(key, json!({"spec": change}))
}

fn has_converged(scenario: &Scenario, stage: &Stage) -> Verdict {
    let state = stage.state();
    for object in state.everything().filter(|object| object.namespace() == NAMESPACE) {
        ensure!(!object.meta.is_deleting(), "{} is still being deleted", object.key);
        ensure!(
            object.meta.controller().is_none() || seen::owner(object, state).is_some(),
            "{} is an orphan",
            object.key
        );
    }
    for job in state.all(Resource::Jobs) {
        ensure!(seen::is_finished(job), "{} has not finished", job.key);
    }
    for policy in state.all(Resource::RolloutPolicies) {
        let is_idle =
            state.find(Resource::Deployments, NAMESPACE, policy.name()).is_some_and(|it| seen::spec(it).replicas == 0);
        ensure!(is_idle || seen::status(policy).phase == "Healthy", "{} is {}", policy.key, seen::status(policy).phase);
    }
    for pod in state.all(Resource::Pods) {
        ensure!(pod.meta.finalizers.is_empty(), "{} keeps a finalizer", pod.key);
    }
    for Workload { key, .. } in &scenario.workloads {
        let workload = state.get(key).ok_or_else(|| format!("{key} is missing"))?;
        if key.resource.group() == "apps" {
            is_rolled_out(workload, stage)?;
            is_published(workload, state)?;
        }
    }
    Ok(())
}

fn is_rolled_out(workload: &Ref, stage: &Stage) -> Verdict {
    let (state, key, spec, status) = (stage.state(), &workload.key, seen::spec(workload), seen::status(workload));
    let pods: Vec<&Ref> = seen::pods_of_app(workload.name(), state).filter(|pod| !seen::has_ended(pod)).collect();
    let own = seen::pods_of(workload, state);
    for pod in &pods {
        ensure!(own.iter().any(|own| own.key == pod.key), "{} is not adopted", pod.key);
        ensure!(seen::is_serving(pod) && stage.fleet.is_serving(pod, stage.now()), "{} does not serve", pod.key);
        ensure!(seen::pod(pod).spec.image() == spec.template.spec.image(), "{} has an old image", pod.key);
        crate::invariants::check_config(pod, state)?;
    }
    let (wanted, counts) = match key.resource {
        Resource::DaemonSets => {
            (state.count(Resource::Nodes) as i64, [status.updated_number_scheduled, status.number_available])
        }
        _ => (spec.replicas, [status.updated_replicas, status.available_replicas]),
    };
    ensure!(pods.len() as i64 == wanted, "{key} has {} pods for {wanted}", pods.len());
    ensure!(counts == [wanted; 2], "{key} reports {counts:?} updated and available for {wanted}");
    ensure!(status.observed_generation == workload.meta.generation, "{key} has an unobserved generation");
    ensure!(status.current_revision == status.update_revision, "{key} still has two revisions");
    let progress = Condition::find(&status.conditions, "Progressing").map(|condition| condition.reason.as_str());
    let is_done = progress == Some("NewReplicaSetAvailable") && seen::holds(workload, "Available");
    ensure!(key.resource != Resource::Deployments || is_done, "{key} reports {progress:?}");

    let revisions =
        [Resource::ReplicaSets, Resource::ControllerRevisions].map(|kind| state.controlled_by(kind, workload));
    let history =
        revisions.into_iter().flatten().filter(|revision| revision.meta.labels.get("muster.dev/last-good").is_none());
    // At no replicas a release waits, and the stable revision with it.
    let waiting = crate::delivery::policy_of(key, state).filter(|policy| seen::status(policy).phase == "Paused");
    ensure!(
        history.count() <= spec.revision_history_limit + 1 + usize::from(waiting.is_some()),
        "{key} keeps too much history"
    );
    Ok(())
}

fn is_published(workload: &Ref, state: &State) -> Verdict {
    let Some(endpoints) = state.get(&Key { resource: Resource::Endpoints, ..workload.key.clone() }) else {
        return Ok(());
    };
    let listed = endpoints.to_value()["subsets"][0]["addresses"].as_array().map_or(0, Vec::len) as i64;
    ensure!(listed == seen::spec(workload).replicas, "{} lists {listed} addresses", endpoints.key);
    Ok(())
}
