//! The HorizontalPodAutoscaler. Usage has no changes to notice, so each autoscaler has a timer; without one, none runs.

mod measure;
mod objects;
mod pace;
mod round;

use std::collections::BTreeMap;
use std::time::Duration;

use muster_model::{ApiError, Change, Controller, Key, Plan, Ref, Resource, State, World, Write};

use self::objects::Autoscaler;
use self::pace::History;
use self::round::Round;
use crate::usage::Meter;

const PERIOD: Duration = Duration::from_secs(15);

/// The autoscalers of one workload.
pub fn scaling<'a>(
    key: &'a Key,
    api_version: &'a str,
    kind: &'a str,
    state: &'a State,
) -> impl Iterator<Item = &'a Ref> {
    let autoscalers = state.in_namespace(Resource::HorizontalPodAutoscalers, &key.namespace);
    autoscalers.filter(move |autoscaler| Autoscaler::of(autoscaler).spec.target.names(api_version, kind, &key.name))
}

pub(crate) struct Autoscalers {
    meter: Meter,
    histories: BTreeMap<Key, History>,
}

impl Autoscalers {
    pub fn new(meter: Meter) -> Self {
        Self { meter, histories: BTreeMap::new() }
    }
}

impl Controller for Autoscalers {
    fn name(&self) -> &'static str {
        "horizontal-pod-autoscaler"
    }

    fn notice(&mut self, change: &Change, _world: &World, wake: &mut Vec<Key>) {
        if *change.resource() != Resource::HorizontalPodAutoscalers {
            return;
        }
        let [before, after] = [change.before.as_ref(), change.after()].map(|side| Some(&Autoscaler::of(side?).spec));
        if before.map(|spec| &spec.target) != after.map(|spec| &spec.target) {
            self.histories.remove(change.key());
        }
        wake.extend((before != after).then(|| change.key().clone()));
    }

    fn plan(&mut self, key: &Key, world: &World) -> Plan {
        let Some(autoscaler) = world.state.get(key) else { return Plan::default() };
        let mut round = Round::new(autoscaler, world);
        if let Some((target, scale)) = round.target() {
            let history = self.histories.entry(key.clone()).or_insert_with(|| History::new(scale.replicas, world.now));
            round.decide(target, &scale, history, &self.meter);
        }
        Plan { wake_at: Some(world.now + PERIOD), ..round.finish() }
    }

    fn refused(&mut self, key: &Key, write: &Write, error: &ApiError, world: &World) -> Plan {
        let (Some(autoscaler), Write::Scale { replicas, .. }) = (world.state.get(key), write) else {
            return Plan::default();
        };
        self.histories.entry(key.clone()).and_modify(History::forget_last_move);
        let mut round = Round::new(autoscaler, world);
        round.failed_to_scale(*replicas, &error.message);
        round.finish()
    }
}
