//! The verdict of the eviction API. It counts the pods as they are at that moment, so evictions that arrive together
//! cannot spend the same allowance twice.

use muster_model::pod::{Health, Phase, is_active};
use muster_model::{ApiError, Cause, Ref, Time, World};

use super::assessment::{Assessment, Census};
use super::{Budget, covering, surge};

pub struct Denial {
    pub error: ApiError,
    /// An annotation to put on the pod although the eviction is refused: it starts or prolongs a surge.
    pub surge: Option<(&'static str, Time)>,
}

pub fn permit_eviction(pod: &Ref, world: &World) -> Result<(), Denial> {
    if !is_active(pod) || Health::of(pod).phase == Phase::Pending {
        return Ok(());
    }
    let mut budgets = covering(pod, world.state);
    let Some(budget) = budgets.next() else { return Ok(()) };
    if budgets.next().is_some() {
        let message =
            "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.";
        return Err(Denial { error: ApiError::new(500, "", message), surge: None });
    }
    let found = Assessment::of(budget, &Census::take(budget, world.state), world);
    let spares_unready = Budget::of(budget).spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
        || (found.healthy >= found.desired && found.desired > 0);
    if found.allowed() > 0 || (!Health::of(pod).is_ready() && spares_unready) {
        return Ok(());
    }
    let name = budget.name();
    let message = match &found.failure {
        Some(why) => {
            format!("The disruption budget {name} does not allow evicting pods currently because it failed sync: {why}")
        }
        None => format!(
            "The disruption budget {name} needs {} healthy pods and has {} currently",
            found.desired, found.healthy
        ),
    };
    let cause = Cause { reason: "DisruptionBudget".into(), message, field: String::new() };
    let error =
        ApiError::new(429, "TooManyRequests", "Cannot evict pod as it would violate the pod's disruption budget.");
    Err(Denial { error: error.with_causes(vec![cause]), surge: surge::request(pod, world) })
}
