//! Moves a Deployment's pods from one ReplicaSet to the next.

mod governed;
mod guard;
mod sets;
mod sizing;
mod status;

use muster_model::{ApiError, Change, Controller, Key, Object, Plan, Resource, World, Write};
use muster_placement::workload::{RollingUpdate, Strategy};
use serde::Deserialize;

pub use self::governed::survey;
use self::sets::Sets;
pub use self::sizing::Budget;
use self::sizing::Set;
use self::status::{Report, Status};
use crate::config::{self, Versioning};
use crate::ownership::Claims;
use crate::pods;
use crate::replica_set::ReplicaSet;
use crate::template::Digest;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Deployment {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: i64,
    template: Digest,
    strategy: Strategy,
    min_ready_seconds: u64,
    paused: bool,
    progress_deadline_seconds: Option<i32>,
    revision_history_limit: Option<usize>,
}

impl Deployment {
    fn of(deployment: &Object) -> &Self {
        deployment.view()
    }

    fn recreates(&self) -> bool {
        self.spec.strategy.recreates()
    }

    fn budget(&self) -> Budget {
        let RollingUpdate { max_surge, max_unavailable, .. } = &self.spec.strategy.rolling_update;
        match self.recreates() {
            true => Budget::exact(self.spec.replicas),
            false => Budget::rolling(self.spec.replicas, max_surge, max_unavailable),
        }
    }

    /// The largest value stands for none.
    fn progress_deadline_seconds(&self) -> Option<i64> {
        self.spec.progress_deadline_seconds.filter(|seconds| *seconds < i32::MAX).map(i64::from)
    }
}

pub struct Deployments {
    claims: Claims,
    versioning: Versioning,
}

impl Deployments {
    pub fn new() -> Self {
        Self {
            claims: Claims::new(Resource::Deployments, Resource::ReplicaSets),
            versioning: Versioning::new(Resource::Deployments),
        }
    }
}

impl Controller for Deployments {
    fn name(&self) -> &'static str {
        "deployment-controller"
    }

    fn notice(&mut self, change: &Change, world: &World, wake: &mut Vec<Key>) {
        self.claims.notice(change, world.state, wake);
        self.versioning.notice(change, wake);
        wake.extend(guard::alarmed_by(change, world));
        wake.extend(governed::steered_by(change));
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        let mut plan = Plan::default();
        let Some(deployment) = world.state.get(key) else { return plan };
        if let Some(claims) = self.claims.settle(deployment, world.state) {
            return claims;
        }
        let sets = Sets::of(deployment, world.state);
        let templates: Vec<_> = sets.all().map(|set| &ReplicaSet::of(set).spec.template).collect();
        if let Some(pinning) = config::settle(deployment, &Deployment::of(deployment).spec.template, &templates, world)
        {
            return pinning;
        }
        if deployment.meta.is_deleting() {
            Report::new(&sets, world.now).write(&mut plan);
        } else if sets.are_observed() {
            advance(&sets, world, &mut plan);
        }
        plan
    }

    fn refused(&mut self, key: &Key, write: &Write, error: &ApiError, world: &World) -> Plan {
        let mut plan = Plan::default();
        let Some(deployment) = world.state.get(key) else { return plan };
        config::report_refusal(deployment, write, error, &mut plan);
        if let Write::Create { resource: Resource::ReplicaSets, object } = write
            && pods::is_worth_reporting(error)
        {
            let message = format!("Failed to create new replica set {}: {}", object["metadata"]["name"], error.message);
            plan.warning(deployment, "ReplicaSetCreateError", &message);
            let sets = Sets::of(deployment, world.state);
            let mut report = Report::new(&sets, world.now);
            report.note_creation_refused(message);
            report.write(&mut plan);
        }
        plan
    }
}

/// Takes the first step that is due. Its writes bring the next plan, so the status is written once they are through.
fn advance(sets: &Sets, world: &World, plan: &mut Plan) {
    let view = Deployment::of(sets.deployment);
    let mut report = Report::new(sets, world.now);
    let good = guard::last_good(sets, world, plan);
    sets.refresh(plan);
    if sets.is_returning() && !view.spec.paused {
        report.note_advance();
        return report.write(plan);
    }
    if !plan.steps.is_empty() {
        return;
    }

    let budget = view.budget();
    let holding = view.spec.paused || (sets.policy.is_none() && sets.were_sized_for_another_count(budget.replicas));
    let mut figures = sets.figures(world.state);
    let may_create = sets.new.is_none() && !holding && (!view.recreates() || sizing::is_vacated(&figures));
    if sets.new.is_none() && !holding {
        figures.push(Set::default());
    }
    let sizes = sets.sizes_by_policy().unwrap_or_else(|| next_sizes(view, holding, &figures));
    if may_create {
        match sets.create(sizes.last().copied().unwrap_or(0), budget, world.state, plan) {
            Some(name) => report.note_created(&name),
            None => report.note_collision(),
        }
        return report.write(plan);
    }
    sets.resize(&sizes, budget, plan);
    if !plan.steps.is_empty() {
        return;
    }

    report.judge_progress(plan);
    if report.is_complete() || view.spec.paused {
        sets.prune(plan);
    }
    guard::conclude(sets, good, report, world, plan);
}

/// How large the sets are without a RolloutPolicy. While `holding`, they only follow the number of replicas.
fn next_sizes(view: &Deployment, holding: bool, sets: &[Set]) -> Vec<i64> {
    let step = match (holding, view.recreates()) {
        (true, true) => sizing::rescale_alone,
        (true, false) => sizing::rescale,
        (false, true) => sizing::recreate,
        (false, false) => sizing::roll,
    };
    step(view.budget(), sets)
}
