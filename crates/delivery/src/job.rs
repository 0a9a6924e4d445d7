//! The Job check: one run for each release, kept for its logs until the next.

use muster_model::{Condition, Object, Plan, Ref, Resource, State};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::checks::Verdict;
use crate::policy::Release;

/// A Job's name is also a label's value, of at most 63 characters.
const LONGEST_BASE: usize = 40;

fn name(policy: &Object, release: &Release) -> String {
    let base = &policy.name()[..policy.name().floor_char_boundary(LONGEST_BASE)];
    let unique = muster_model::stable_hash((&policy.meta.uid, release.id.to_le()));
    format!("{}-check-{}", base.trim_end_matches(['.', '-']), muster_model::name_suffix(unique, 8))
}

pub fn judge(policy: &Object, release: &Release, state: &State) -> Verdict {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Job {
        status: Status,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Status {
        conditions: Vec<Condition>,
    }
    let name = name(policy, release);
    let job = state.controlled_by(Resource::Jobs, policy).find(|job| job.name() == name);
    let holding = |kind| Condition::find(&job?.view::<Job>().status.conditions, kind).filter(|it| it.holds());
    match (holding("Failed").or(holding("FailureTarget")), holding("Complete")) {
        (Some(failed), _) => Verdict::Fail(format!("Job {name} failed: {}", failed.message)),
        (None, Some(_)) => Verdict::Pass,
        (None, None) => Verdict::NoData(format!("Job {name}")),
    }
}

pub fn ensure(policy: &Ref, release: &Release, spec: &Map<String, Value>, state: &State, plan: &mut Plan) {
    let name = name(policy, release);
    if state.find(Resource::Jobs, policy.namespace(), &name).is_some() {
        return;
    }
    state.controlled_by(Resource::Jobs, policy).filter(|job| !job.meta.is_deleting()).for_each(|job| plan.delete(job));
    let mut spec = spec.clone();
    // A Job that removed itself would run again.
    spec.remove("ttlSecondsAfterFinished");
    spec.entry("backoffLimit").or_insert(0.into());
    let metadata = json!({"name": name, "namespace": policy.namespace(), "ownerReferences": [policy.as_controller()]});
    plan.create(Resource::Jobs, json!({"metadata": metadata, "spec": spec}));
}
