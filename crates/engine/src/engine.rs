use std::collections::{HashMap, VecDeque};

use muster_model::{ApiError, Change, Controller, Event, Ledger, Plan, Revision, State, Step, Time, World, Write};
use muster_registry::{Halt, Outcome, Registry, Suspended};

use crate::agenda::{Agenda, Task};
use crate::recorder::Recorder;

/// Tells controllers of changes, asks them for plans, and carries those out.
///
/// A plan is made and carried out under one borrow of the ledger, so it is never stale.
pub struct Engine {
    controllers: Vec<Box<dyn Controller>>,
    agenda: Agenda,
    recorder: Recorder,
    unnoticed: VecDeque<Change>,
    collected: Revision,
    /// Writes that wait for a webhook, with the events that follow if they go through.
    suspended: HashMap<Task, (Write, Vec<Event>)>,
}

pub enum Progress {
    /// Nothing is due.
    Idle,
    Planned,
    /// See the write through, then tell [`Engine::resume`] how it ended. The task rests until then.
    Suspended(Task, Box<Suspended>),
}

fn with_world<T>(state: &State, registry: &Registry, now: Time, decide: impl FnOnce(&World) -> T) -> T {
    let locate = |api_version: &str, kind: &str| registry.locate(api_version, kind);
    decide(&World { state, now, behaviour: registry.behaviour(), locate: &locate })
}

impl Engine {
    pub fn new(controllers: Vec<Box<dyn Controller>>, state: &State) -> Self {
        Self {
            controllers,
            agenda: Agenda::default(),
            recorder: Recorder::default(),
            unnoticed: state.everything().cloned().map(Change::added).collect(),
            collected: state.revision(),
            suspended: HashMap::new(),
        }
    }

    /// Takes the ledger's changes, for the caller to make durable. Controllers hear of them on the next step.
    pub fn take_changes(&mut self, ledger: &mut Ledger) -> Vec<Change> {
        self.collect(ledger);
        ledger.take_changes()
    }

    /// When a step will have something to do, unless a write comes first; perhaps in the past.
    pub fn next_wake(&self, ledger: &Ledger) -> Option<Time> {
        let behind = !self.unnoticed.is_empty() || self.collected < ledger.state().revision();
        if behind { Some(Time::EPOCH) } else { self.agenda.next_wake() }
    }

    /// Makes and carries out one plan.
    pub fn step(&mut self, ledger: &mut Ledger, registry: &mut Registry, now: Time) -> Progress {
        self.notice(ledger, registry, now);
        let Some(task) = self.agenda.next(now) else { return Progress::Idle };
        let controller = &mut self.controllers[task.controller];
        let plan = with_world(ledger.state(), registry, now, |world| controller.plan(&task.key, world));

        let mut steps = plan.steps.into_iter();
        while let Some(step) = steps.next() {
            let write = match step {
                Step::Write(write) => write,
                Step::Event(event) => {
                    self.record(ledger, registry, self.controllers[task.controller].name(), &event, now);
                    continue;
                }
            };
            let subject = summary(&write);
            match registry.perform(ledger, write, now) {
                Ok(_) => {}
                Err(Halt::Refused(error)) => {
                    self.refused(ledger, registry, &task, (&subject, &error), plan.wake_at, now);
                    return Progress::Planned;
                }
                Err(Halt::Suspended(write)) => {
                    let events = steps.map_while(|step| if let Step::Event(event) = step { Some(event) } else { None });
                    self.suspended.insert(task.clone(), (subject, events.collect()));
                    self.agenda.hold(task.clone());
                    return Progress::Suspended(task, write);
                }
            }
        }
        self.agenda.succeeded(&task, plan.wake_at);
        Progress::Planned
    }

    /// Takes up a task whose write has been through its webhooks. The rest of its plan is stale, so it plans again.
    pub fn resume(
        &mut self,
        ledger: &mut Ledger,
        registry: &mut Registry,
        task: Task,
        ended: Result<Outcome, ApiError>,
        now: Time,
    ) {
        let Some((write, events)) = self.suspended.remove(&task) else { return };
        self.agenda.release(&task);
        match ended {
            Ok(_) => {
                let source = self.controllers[task.controller].name();
                events.iter().for_each(|event| self.record(ledger, registry, source, event, now));
                self.agenda.wake(task);
            }
            Err(error) => self.refused(ledger, registry, &task, (&write, &error), None, now),
        }
    }

    pub fn record(&mut self, ledger: &mut Ledger, registry: &mut Registry, source: &str, event: &Event, now: Time) {
        if let Some(object) = self.recorder.object_for(ledger.state(), source, event, now) {
            registry.record(ledger, object);
        }
    }

    fn collect(&mut self, ledger: &Ledger) {
        let known = ledger.changes().partition_point(|change| change.revision() <= self.collected);
        self.unnoticed.extend(ledger.changes()[known..].iter().cloned());
        self.collected = ledger.state().revision();
    }

    fn notice(&mut self, ledger: &Ledger, registry: &Registry, now: Time) {
        self.collect(ledger);
        with_world(ledger.state(), registry, now, |world| {
            let mut woken = Vec::new();
            while let Some(change) = self.unnoticed.pop_front() {
                for (index, controller) in self.controllers.iter_mut().enumerate() {
                    controller.notice(&change, world, &mut woken);
                    for task in woken.drain(..).map(|key| Task { controller: index, key }) {
                        if controller.is_pressed() {
                            self.agenda.press(task.clone());
                        }
                        self.agenda.wake(task);
                    }
                }
            }
        });
        self.unnoticed.shrink_to(Plan::BATCH * 10);
    }

    fn refused(
        &mut self,
        ledger: &mut Ledger,
        registry: &mut Registry,
        task: &Task,
        (write, error): (&Write, &ApiError),
        wake_at: Option<Time>,
        now: Time,
    ) {
        self.notice(ledger, registry, now);
        let controller = &mut self.controllers[task.controller];
        let source = controller.name();
        tracing::debug!(controller = source, key = %task.key, %error, "a write was refused");
        let report =
            with_world(ledger.state(), registry, now, |world| controller.refused(&task.key, write, error, world));
        for step in report.steps {
            match step {
                Step::Event(event) => self.record(ledger, registry, source, &event, now),
                // The retry reports again, so a report that does not get through needs no handling of its own.
                Step::Write(write) => _ = registry.perform(ledger, write, now),
            }
        }
        self.agenda.failed(task, wake_at.into_iter().chain(report.wake_at).min(), now);
    }
}

/// A write without its payload: enough for a controller to tell which one was refused, and cheap to keep.
fn summary(write: &Write) -> Write {
    let nothing = serde_json::Value::Null;
    match write {
        Write::Create { resource, object } => {
            let (name, namespace) = (&object["metadata"]["name"], &object["metadata"]["namespace"]);
            let object = serde_json::json!({"metadata": {"name": name, "namespace": namespace}});
            Write::Create { resource: resource.clone(), object }
        }
        Write::Update { object, .. } => Write::Update { object: object.clone(), replacement: nothing },
        Write::Patch { object, .. } => Write::Patch { object: object.clone(), patch: nothing },
        Write::Status { object, .. } => Write::status(object, nothing),
        small => small.clone(),
    }
}
