use std::sync::Arc;

use muster_model::{ApiError, Change, Controller, Key, Ledger, Ref, State, Time, User, Write};
use muster_registry::{Action, Halt, Options, Outcome, Registry, Request, Settings, system_objects};
use muster_schema::Patch;
use serde_json::Value;

use crate::{Engine, Progress};

/// A control plane in memory, on a virtual clock: for tests, the simulation and rehearsals.
///
/// It keeps every change until [`Self::take_changes`] collects them, and no webhook can be reached from it.
pub struct Sandbox {
    ledger: Ledger,
    registry: Registry,
    engine: Engine,
    now: Time,
    user: Arc<User>,
}

impl Sandbox {
    /// Where the clock starts: 2030-01-01, at midnight.
    pub const START: Time = Time::from_unix_seconds(1_893_456_000);

    /// An empty cluster with muster's behaviour.
    pub fn new(controllers: Vec<Box<dyn Controller>>) -> Self {
        Self::with(Registry::new(Settings::default(), 0), State::default(), Self::START, controllers)
    }

    /// A cluster that holds `state`, and the system objects as far as that lacks them.
    pub fn with(mut registry: Registry, state: State, now: Time, controllers: Vec<Box<dyn Controller>>) -> Self {
        registry.adopt(&state);
        let (engine, user) = (Engine::new(controllers, &state), Arc::new(User::master("admin")));
        let mut sandbox = Self { ledger: Ledger::new(state), registry, engine, now, user };
        for (resource, object) in system_objects() {
            // The only refusal is that it exists.
            _ = sandbox.perform(Write::Create { resource, object });
        }
        sandbox
    }

    pub fn state(&self) -> &State {
        self.ledger.state()
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        self.engine.take_changes(&mut self.ledger)
    }

    /// Starts the controllers afresh, as a restart of the server does.
    pub fn restart(&mut self, controllers: Vec<Box<dyn Controller>>) {
        self.engine = Engine::new(controllers, self.ledger.state());
    }

    /// As `kubectl apply --server-side --force-conflicts`, in the namespace `default` unless it names another.
    pub fn apply(&mut self, manifest: Value) -> Result<Ref, ApiError> {
        let request = Request::apply(self.registry.catalog(), manifest, "default", self.user.clone(), "kubectl")?;
        self.request(request).map(|outcome| outcome.object)
    }

    /// As `kubectl patch`, which is a strategic merge.
    pub fn patch(&mut self, key: &Key, patch: Value) -> Result<Ref, ApiError> {
        self.act(key, "", Action::Patch(Patch::Strategic(patch))).map(|outcome| outcome.object)
    }

    /// An administrator's request.
    pub fn act(&mut self, key: &Key, subresource: &str, action: Action) -> Result<Outcome, ApiError> {
        let kind = self.registry.catalog().stored(&key.resource).cloned();
        self.request(Request {
            kind: kind.ok_or_else(|| ApiError::not_found(&key.resource, &key.name))?,
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            subresource: subresource.into(),
            action,
            user: self.user.clone(),
            options: Options { field_manager: "kubectl".into(), ..Options::default() },
        })
    }

    pub fn request(&mut self, request: Request) -> Result<Outcome, ApiError> {
        let result = self.registry.write(&mut self.ledger, request, self.now);
        self.without_webhooks(result)
    }

    /// A write of the kind that controllers make.
    pub fn perform(&mut self, write: Write) -> Result<Outcome, ApiError> {
        let result = self.registry.perform(&mut self.ledger, write, self.now);
        self.without_webhooks(result)
    }

    /// Carries out one plan, if one is due.
    pub fn step(&mut self) -> bool {
        match self.engine.step(&mut self.ledger, &mut self.registry, self.now) {
            Progress::Idle => return false,
            Progress::Planned => {}
            Progress::Suspended(task, write) => {
                let ended = self.without_webhooks(Err(Halt::Suspended(write)));
                self.engine.resume(&mut self.ledger, &mut self.registry, task, ended, self.now);
            }
        }
        true
    }

    /// Carries out all that is due, without moving the clock.
    pub fn settle(&mut self) {
        while self.step() {}
    }

    /// When there is next something to do; not before now.
    pub fn next_wake(&self) -> Option<Time> {
        self.engine.next_wake(&self.ledger).map(|time| time.max(self.now))
    }

    /// Moves the clock forward, and runs nothing.
    pub fn advance_to(&mut self, time: Time) {
        self.now = self.now.max(time);
    }

    /// Carries out everything up to and including `end`, each at its own time.
    pub fn run_until(&mut self, end: Time) {
        while let Some(time) = self.next_wake().filter(|time| *time <= end) {
            self.advance_to(time);
            self.settle();
        }
        self.advance_to(end);
    }

    pub fn run_for(&mut self, seconds: i64) {
        self.run_until(self.now.plus_seconds(seconds));
    }

    fn without_webhooks(&mut self, mut result: Result<Outcome, Halt>) -> Result<Outcome, ApiError> {
        loop {
            result = match result {
                Ok(outcome) => return Ok(outcome),
                Err(Halt::Refused(error)) => return Err(error),
                Err(Halt::Suspended(write)) => {
                    self.registry.resume(&mut self.ledger, *write, Err("no webhook can be reached".into()))
                }
            };
        }
    }
}
