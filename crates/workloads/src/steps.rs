//! `muster.dev/scale-down-step`: how many pods of one workload may be stopping at a time.

use std::num::NonZeroUsize;

use muster_model::{Object, Plan, Ref, World};

const STEP: &str = "muster.dev/scale-down-step";

pub fn are_asked_for(workload: &Object) -> bool {
    workload.meta.annotations.get(STEP).is_some()
}

/// How many more pods may be told to stop. With a step of 10 and 7 still stopping, 3.
pub fn allowance(workload: &Ref, stopping: impl FnOnce() -> i64, world: &World, plan: &mut Plan) -> usize {
    let Some(step) = workload.meta.annotations.get(STEP).filter(|_| world.behaviour.scale_down_steps) else {
        return usize::MAX;
    };
    let Ok(step) = step.parse::<NonZeroUsize>() else {
        plan.warning(workload, "InvalidAnnotation", format!("Ignoring {STEP}: {step:?} is not a number above 0"));
        return usize::MAX;
    };
    step.get().saturating_sub(stopping() as usize)
}
