//! RolloutPolicies: drawing one, steering it, and a node that applies its routing late.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use muster_delivery::Command;
use muster_delivery::policy::{Phase, Policy};
use muster_model::{
    Change, Controller, DeleteOptions, Key, Plan, Ref, Resource, State, Time, World, Write, stable_hash,
};
use muster_services::split::{self, Applied, Counts, REPORT_ANNOTATION, Report, Routing};
use serde_json::{Value, json};

use crate::scenario::{Workload, pick};
use crate::stage::Stage;
use crate::{Verdict, seen};

/// The node that routes traffic, in runs that lose none.
pub const ROUTER: &str = "node-0";
/// Its pods are ready, and fail every request.
const FAILING_IMAGE: &str = "app:3";

pub fn draw(name: &str, rng: &mut Rng) -> Value {
    let steps = [
        json!({"replicas": 1}),
        json!({"weight": 30}),
        json!({"replicas": "50%", "weight": 100}),
        json!({"header": {"name": "canary", "value": "yes"}}),
        json!({"pause": {}}),
        json!({"pause": {"seconds": 6}}),
    ];
    let mut drawn: Vec<Value> = (0..rng.usize(..4)).map(|_| pick(rng, &steps)).collect();
    drawn.insert(rng.usize(..=drawn.len()), pick(rng, &steps[..4]));
    let mut spec = match rng.u32(..3) {
        0 => json!({"blueGreen": {"keepOldSeconds": pick(rng, &[0, 40])}}),
        _ => json!({"canary": {"steps": drawn}}),
    };
    (spec["deployment"], spec["service"]) = (name.into(), name.into());
    spec["abortIf"] = pick(rng, &[json!({}), json!({"errorPercentAbove": 5}), json!({"restartsAbove": 1})]);
    json!({"apiVersion": "muster.dev/v1alpha1", "kind": "RolloutPolicy", "metadata": {"name": name}, "spec": spec})
}

pub fn policy_of<'a>(deployment: &Key, state: &'a State) -> Option<&'a Ref> {
    state.get(&deployment.sibling(Resource::RolloutPolicies, deployment.name.clone()))
}

fn send(policy: &Ref, command: Result<Command, String>, stage: &mut Stage) -> Verdict {
    let Ok(patch) = command.map(Command::patch) else { return Ok(()) };
    let what = format!("command {patch}");
    stage.request(what, |sandbox| sandbox.perform(Write::Patch { object: policy.clone(), patch })).map(drop)
}

/// Promotes, aborts, edits, deletes or creates the workload's policy.
pub fn steer(workload: &Workload, rng: &mut Rng, stage: &mut Stage) -> Verdict {
    let another = draw(&workload.key.name, rng);
    let Some(policy) = policy_of(&workload.key, stage.state()).cloned() else { return stage.apply(&another) };
    let status = &Policy::of(&policy).status;
    match rng.u32(..8) {
        0 => stage.delete(&policy.key, DeleteOptions::default()),
        1 => stage.apply(&another),
        2 => send(&policy, Command::abort(status), stage),
        draw => send(&policy, Command::promote(status, draw == 3), stage),
    }
}

/// Approves what waits, and follows an aborted release with a sound one.
pub fn unblock(workload: &Workload, stage: &mut Stage) -> Verdict {
    let Some(policy) = policy_of(&workload.key, stage.state()).cloned() else { return Ok(()) };
    match &Policy::of(&policy).status {
        status if status.phase == Phase::Aborted => {
            stage.set_image(&workload.key, &format!("app:fix-{}", status.confirmed_serial))
        }
        status => send(&policy, Command::promote(status, false), stage),
    }
}

/// Writes the router's traffic Lease up to two seconds after a routing changed, with 30 requests to each revision.
#[derive(Default)]
pub struct Router {
    due: Option<Time>,
}

fn applied(policy: &Ref, routing: &Routing, state: &State) -> Applied {
    let mut counts = BTreeMap::new();
    for group in routing.services.iter().flat_map(|split| &split.groups) {
        let set = state.find(
            Resource::ReplicaSets,
            policy.namespace(),
            &format!("{}-{}", policy.name(), group.pod_template_hash),
        );
        let fails = set.is_some_and(|set| seen::spec(set).template.spec.image() == FAILING_IMAGE);
        let own = Counts { requests: 30, errors: if fails { 30 } else { 0 }, ..Counts::default() };
        counts.insert(group.pod_template_hash.clone(), own);
    }
    Applied { serial: routing.serial, counts }
}

impl Controller for Router {
    fn name(&self) -> &'static str {
        "router"
    }

    fn notice(&mut self, change: &Change, world: &World, wake: &mut Vec<Key>) {
        if *change.resource() == Resource::RolloutPolicies {
            self.due.get_or_insert(world.now + Duration::from_millis(stable_hash(change.revision()) % 3 * 1000));
            wake.push(split::lease_key(ROUTER));
        }
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        if self.due.take_if(|due| *due <= world.now).is_none() {
            return Plan { wake_at: self.due, ..Plan::default() };
        }
        let of_policy =
            |policy: &Ref| Some((policy.meta.uid.clone(), applied(policy, Routing::of(policy)?, world.state)));
        let report: Report = world.state.all(Resource::RolloutPolicies).filter_map(of_policy).collect();
        let annotations = json!({REPORT_ANNOTATION: json!(report).to_string()});
        let lease = json!({"metadata": {"namespace": key.namespace, "name": key.name, "annotations": annotations}});
        let mut plan = Plan::default();
        match world.state.get(key) {
            Some(stored) => plan.patch(stored, lease),
            None => plan.create(Resource::Leases, lease),
        }
        plan
    }
}
