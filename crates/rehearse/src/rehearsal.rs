//! The order of a rehearsal: the cluster before, the change, a fault, an undo, the report.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use muster_engine::Sandbox;
use muster_model::{Key, Object, Resource, State, Time};
use muster_registry::Action;
use muster_schema::Patch;
use muster_workloads::config_sources;
use serde_json::{Value, json};

use crate::app::App;
use crate::apply::{self, Applied};
use crate::findings::{self, Evidence};
use crate::json::text;
use crate::live::Live;
use crate::manifest::{BadInput, Manifest};
use crate::options::{Options, Platform, Sequel};
use crate::report::{Moment, Outcome, Recovery, Report, Rollout, title};
use crate::setting::Setting;
use crate::stage::{MOST_PODS, ROLLED_BACK, Stage};
use crate::tally::seconds;
use crate::workload::{self, Progress, Workload};
use crate::{assumptions, fault, nodes};

/// Between the old version's start and the change, so that autoscalers have come to rest.
const REST: Duration = Duration::from_secs(600);

/// What runs before the change.
pub enum Before<'a> {
    Nothing,
    Manifests(&'a [&'a dyn Manifest]),
    Live(&'a Live),
}

/// `namespace` is for the manifests that name none.
pub fn rehearse<'a>(
    before: &Before<'a>,
    new: &'a [&'a dyn Manifest],
    namespace: &str,
    options: &Options,
) -> Result<Report, BadInput> {
    let mut rehearsal = Rehearsal::prepare(before, new, namespace, options)?;
    rehearsal.roll()?;
    let ending = rehearsal.ending();
    if options.then == Some(Sequel::Undo) {
        rehearsal.undo()?;
    }
    Ok(rehearsal.report(before, ending))
}

struct Rehearsal<'a> {
    stage: Stage,
    options: Options,
    platform: Platform,
    old: Applied<'a>,
    new: Applied<'a>,
    before: State,
    start: Time,
    /// Workloads that the change leaves alone, and that were stuck before it.
    bystanders: BTreeSet<Key>,
    recovery: Option<Recovery>,
    events: Vec<Moment>,
    assumptions: Vec<String>,
}

/// How things stand when the rollout has ended, before any undo.
struct Ending {
    state: State,
    verdicts: BTreeMap<Key, (Outcome, Option<f64>)>,
}

fn values<'a>(manifests: &[&'a dyn Manifest]) -> Vec<&'a Value> {
    manifests.iter().map(|manifest| manifest.value()).collect()
}

/// Refuses too many replicas before any node is invented for them.
fn check_size(manifests: &[&dyn Manifest]) -> Result<(), BadInput> {
    let mut total = 0_u64;
    for manifest in manifests {
        total = total.saturating_add(manifest.value()["spec"]["replicas"].as_u64().unwrap_or(0));
        if total > MOST_PODS as u64 {
            let why = format!("spec.replicas: this makes more than {MOST_PODS} pods, the most that a rehearsal plays");
            return Err(BadInput::at(*manifest, "spec.replicas", why));
        }
    }
    Ok(())
}

impl<'a> Rehearsal<'a> {
    /// Brings the old version up, and applies the new one.
    fn prepare(
        before: &Before<'a>,
        new: &'a [&'a dyn Manifest],
        namespace: &str,
        options: &Options,
    ) -> Result<Self, BadInput> {
        let (old, live) = match before {
            Before::Manifests(old) => (*old, None),
            Before::Live(live) => (&[][..], Some(*live)),
            // To lose a node means something only once the pods run.
            Before::Nothing if options.fault.is_some_and(|fault| !fault.breaks_the_app()) => (new, None),
            Before::Nothing => (&[][..], None),
        };
        [old, new].into_iter().try_for_each(check_size)?;
        let platform = options.platform.or(live.map(|live| live.platform)).unwrap_or_default();
        let app = App::new(options, live);
        let (state, now) = live.map_or((State::default(), Sandbox::START), |live| (live.playable(platform), live.now));
        let mut stage = Stage::new(state, now, platform, app);
        stage.settle()?;

        let (mut assumptions, new_values, clues) = (Vec::new(), values(new), live.map(Live::clues).unwrap_or_default());
        let old_values: Vec<_> = values(old).into_iter().chain(&clues).collect();
        let setting = Setting { namespace, platform, unread: live.map(|live| &live.unread[..]) };
        let has_nodes =
            stage.state().count(Resource::Nodes) > 0 || old_values.iter().any(|value| value["kind"] == "Node");
        if !has_nodes && setting.unread.is_none_or(|unread| unread.contains(&Resource::Nodes)) {
            for node in nodes::invent([&old_values, &new_values], options, &mut assumptions) {
                // A label that no node can have is reported with the manifest that asks for it.
                _ = stage.add_node(node);
            }
        }
        setting.furnish(&mut stage.sandbox, &old_values, &new_values, &mut assumptions);
        let old = apply::all(&mut stage, old, namespace, false)?;
        if let Some((key, error)) = old.refused.first_key_value() {
            return Err(BadInput::refusal(old.manifests[key], error));
        }
        stage.size_up()?;
        stage.play(|stage| stage.watch.rolling.is_empty())?;
        let start = (stage.now() + REST).whole_seconds();
        stage.play_until(start)?;

        let before = stage.state().clone();
        let mut bystanders: BTreeSet<Key> =
            stage.watch.workloads.keys().filter(|key| !stage.is_whole(key)).cloned().collect();
        assumptions.extend(assumptions::unwell(&bystanders, &stage));
        stage.begin(start);
        setting.furnish(&mut stage.sandbox, &new_values, &[], &mut assumptions);
        let new = apply::all(&mut stage, new, namespace, live.is_some())?;
        stage.size_up()?;
        bystanders.retain(|key| !new.manifests.contains_key(key) || new.refused.contains_key(key));
        let (options, events) = (options.clone(), Vec::new());
        Ok(Self { stage, options, platform, old, new, before, start, bystanders, recovery: None, events, assumptions })
    }

    fn roll(&mut self) -> Result<(), BadInput> {
        self.stage.settle()?;
        let bystanders = self.bystanders.clone();
        let Some(fault) = self.options.fault.filter(|fault| !fault.breaks_the_app()) else {
            self.stage.play(|stage| stage.watch.rolling.is_subset(&bystanders))?;
            return self.wind_down();
        };
        let state = self.stage.state();
        let changed = workload::all(state).filter(|workload| self.new.manifests.contains_key(&workload.key));
        let mut targets = fault::placement(changed.flat_map(|workload| workload::pods(workload, state)), state);
        if targets.nodes.is_empty() {
            targets = fault::placement(state.all(Resource::Pods), state);
        }
        if let Some(what) = fault::strike(fault, &targets, &mut self.stage) {
            self.note(self.start, what);
        }
        self.recover("fault", self.start)?;
        self.wind_down()
    }

    /// Plays until every workload is at full strength again.
    fn recover(&mut self, after: &'static str, since: Time) -> Result<(), BadInput> {
        let bystanders = &self.bystanders;
        let recovered = self.stage.play(|stage| {
            stage.drain.as_ref().is_none_or(|drain| drain.next_attempt().is_none())
                && stage.watch.workloads.keys().all(|key| bystanders.contains(key) || stage.is_whole(key))
        })?;
        let now = self.stage.now();
        self.recovery = Some(Recovery { after, seconds: recovered.then(|| seconds(now.since(since))) });
        if recovered {
            self.note(now, "back at full strength".into());
        }
        Ok(())
    }

    /// Lets the last pods stop and start serving, which `rollout status` does not wait for.
    fn wind_down(&mut self) -> Result<(), BadInput> {
        let rollback = self
            .stage
            .warnings
            .lock()
            .iter()
            .find(|((_, reason), _)| *reason == ROLLED_BACK)
            .map(|(_, (time, _))| *time);
        if let Some(time) = rollback.filter(|_| self.recovery.is_none()) {
            self.recover("rollback", time)?;
        }
        if self.options.then.is_none() || self.recovery.as_ref().is_some_and(|recovery| recovery.after == "undo") {
            self.stage.play(|stage| stage.watch.is_at_rest())?;
        }
        Ok(())
    }

    fn ending(&mut self) -> Ending {
        let (stage, mut verdicts, mut moments) = (&self.stage, BTreeMap::new(), Vec::new());
        let warnings = stage.warnings.lock();
        for (key, followed) in &stage.watch.workloads {
            let is_touched = followed.tally.timeline.len() > 1 && !self.bystanders.contains(key);
            let Some(object) = stage.state().get(key).filter(|object| is_touched || self.is_concerned(object)) else {
                continue;
            };
            let progress = Workload::of(object).progress();
            let is_unrecovered =
                self.recovery.as_ref().is_some_and(|recovery| recovery.seconds.is_none()) && !stage.is_whole(key);
            let rollback = warnings.get(&(key.clone(), ROLLED_BACK));
            let (outcome, time, what) = match (followed.returned.unwrap_or((self.start, progress)), rollback) {
                _ if self.new.refused.contains_key(key) => (Outcome::Refused, Some(self.start), "is refused"),
                (_, Some((time, _))) => (Outcome::Stuck, Some(*time), "fails, and is rolled back"),
                ((time, Progress::DeadlineExceeded), _) => {
                    (Outcome::Stuck, Some(time), "exceeds its progress deadline")
                }
                ((time, Progress::Complete), _) if !is_unrecovered => (Outcome::Complete, Some(time), "is rolled out"),
                _ => (Outcome::Stuck, None, ""),
            };
            verdicts.insert(key.clone(), (outcome, time.map(|time| seconds(time.since(self.start)))));
            let marks = [
                (followed.first_new_served, "has its first new pod serving"),
                (followed.last_old_left, "stops its last old pod"),
                (time, what),
            ];
            let name = title(&object.kind, object.name());
            moments.extend(
                marks
                    .into_iter()
                    .filter(|_| is_touched)
                    .filter_map(|(time, what)| Some((time?, format!("{name} {what}")))),
            );
        }
        drop(warnings);
        moments.into_iter().for_each(|(time, what)| self.note(time, what));
        Ending { state: self.stage.state().clone(), verdicts }
    }

    /// Whether the change names the workload, or config that it uses.
    fn is_concerned(&self, workload: &Object) -> bool {
        let is_named = |key: &Key| self.new.manifests.contains_key(key);
        is_named(&workload.key)
            || (!self.bystanders.contains(&workload.key) && config_sources(workload).any(|key| is_named(&key)))
    }

    fn undo(&mut self) -> Result<(), BadInput> {
        let now = self.stage.now();
        let mut is_possible = workload::all(&self.before).any(|old| self.is_concerned(old));
        for old in workload::all(&self.before).filter(|old| self.new.manifests.contains_key(&old.key)) {
            let template = Workload::of(old).template();
            let Some(current) =
                self.stage.state().get(&old.key).map(Workload::of).filter(|own| own.template() != template)
            else {
                continue;
            };
            is_possible &= current.spec.revision_history_limit != Some(0)
                || self.stage.watch.workloads[&old.key].tally.pods.old > 0;
            let patch = Patch::Json(json!([{"op": "replace", "path": "/spec/template", "value": template}]));
            is_possible = is_possible && self.stage.sandbox.act(&old.key, "", Action::Patch(patch)).is_ok();
        }
        if !is_possible {
            self.recovery = Some(Recovery { after: "undo", seconds: None });
            self.note(now, "the undo is refused".into());
            return Ok(());
        }
        self.note(now, "the undo is sent".into());
        self.recover("undo", now)?;
        self.wind_down()
    }

    fn note(&mut self, time: Time, text: String) {
        self.events.push(Moment { seconds: seconds(time.since(self.start)), text });
    }

    fn rollout(&mut self, key: &Key, ending: &Ending) -> Option<Rollout> {
        let (object, (outcome, until)) = (ending.state.get(key)?, ending.verdicts[key]);
        let now = self.stage.now();
        let tally = &mut self.stage.watch.workloads.get_mut(key)?.tally;
        tally.count_until(now);
        Some(Rollout {
            kind: object.kind.clone(),
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            outcome,
            seconds: until,
            replicas_before: self.before.get(key).map_or(0, |old| Workload::of(old).replicas()),
            replicas: Workload::of(object).replicas(),
            min_available: tally.min_available,
            min_serving: tally.min_serving,
            max_pods: tally.max_pods,
            max_pods_with_terminating: tally.max_with_terminating,
            peak_cpu_millis: tally.usage.peak.cpu_millis,
            peak_memory_bytes: tally.usage.peak.memory_bytes,
            overlap_seconds: seconds(tally.overlap),
            outage_seconds: seconds(tally.outage),
            placement: fault::placement(workload::pods(object, &ending.state), &ending.state),
            timeline: tally.timeline.clone(),
        })
    }

    fn report(mut self, before: &Before, ending: Ending) -> Report {
        let rollouts: Vec<(Key, Rollout)> =
            ending.verdicts.keys().filter_map(|key| Some((key.clone(), self.rollout(key, &ending)?))).collect();
        let findings = findings::all(&Evidence {
            platform: self.platform,
            options: &self.options,
            old: &self.old,
            new: &self.new,
            before: &self.before,
            after: &ending.state,
            stage: &self.stage,
            rollouts: &rollouts,
            recovery: self.recovery.as_ref(),
        });
        self.assumptions.extend(assumptions::general(before, self.platform, &self.stage, &self.new, &rollouts));
        self.events.sort_by(|one, other| one.seconds.total_cmp(&other.seconds));

        let workloads: Vec<Rollout> = rollouts.into_iter().map(|(_, rollout)| rollout).collect();
        let is_unrecovered = self.recovery.as_ref().is_some_and(|own| own.after == "fault" && own.seconds.is_none());
        let others = [(!self.new.refused.is_empty(), Outcome::Refused), (is_unrecovered, Outcome::Stuck)];
        let others = others.into_iter().filter_map(|(holds, outcome)| holds.then_some(outcome));
        let passed_over: BTreeSet<String> = self
            .old
            .unknown
            .iter()
            .chain(&self.new.unknown)
            .map(|own| title(text(&own.value()["kind"]), text(&own.value()["metadata"]["name"])))
            .collect();
        let mut report = Report {
            outcome: workloads.iter().map(|own| own.outcome).chain(others).max().unwrap_or(Outcome::Complete),
            seconds: workloads.iter().try_fold(0.0, |longest, own| Some(own.seconds?.max(longest))),
            platform: self.platform,
            fault: self.options.fault,
            recovery: self.recovery,
            peak_cpu_millis: self.stage.watch.usage.peak.cpu_millis,
            peak_memory_bytes: self.stage.watch.usage.peak.memory_bytes,
            workloads,
            findings,
            requirements: Vec::new(),
            events: self.events,
            assumptions: self.assumptions,
            passed_over: passed_over.into_iter().collect(),
        };
        report.requirements = self.options.require.iter().map(|requirement| requirement.check(&report)).collect();
        report
    }
}
