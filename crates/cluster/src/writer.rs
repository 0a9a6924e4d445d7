//! The thread that orders every write. It takes turns between clients and controllers, so neither starves the other.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use muster_engine::{Engine, Progress, Task};
use muster_kinds::Catalog;
use muster_model::{ApiError, Event, Ledger, Resource, State, Time, Write};
use muster_registry::{Answer, Halt, Outcome, Request, Suspended};
use muster_store::{Journal, Waiter};
use parking_lot::RwLock;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::Parts;
use crate::cluster::now;

/// How long clients, and then controllers, keep the writer while the other side has work.
const TURN: Duration = Duration::from_millis(2);
/// After a failed commit the controllers rest, so that a broken disk is not hammered.
const REST: Duration = Duration::from_secs(1);

pub(crate) enum Job {
    Request(Box<Request>, Reply),
    Submit(Write, Reply),
    Record(&'static str, Event, OwnedSemaphorePermit),
    Answered(Box<Suspended>, Answer, Reply),
    Wake,
    GiveBackMemory,
    Stop,
}

/// Who is told how a write ended.
pub(crate) enum Reply {
    /// With its place in the queue.
    Caller(oneshot::Sender<Result<Outcome, ApiError>>, OwnedSemaphorePermit),
    /// With the number of reloads before it was planned.
    Controller(Task, u64),
}

pub(crate) struct Writer {
    journal: Journal,
    ledger: Ledger,
    engine: Engine,
    parts: Parts,
    waiters: Vec<Waiter>,
    catalog: Arc<RwLock<Catalog>>,
    jobs: Sender<Job>,
    runtime: tokio::runtime::Handle,
    reloads: u64,
    resting_until: Time,
}

impl Writer {
    pub fn new(journal: Journal, state: State, mut parts: Parts, jobs: Sender<Job>) -> Self {
        parts.registry.adopt(&state);
        Self {
            journal,
            engine: Engine::new((parts.controllers)(), &state),
            ledger: Ledger::new(state),
            catalog: Arc::new(RwLock::new(parts.registry.catalog().clone())),
            parts,
            waiters: Vec::new(),
            jobs,
            runtime: tokio::runtime::Handle::current(),
            reloads: 0,
            resting_until: Time::EPOCH,
        }
    }

    pub fn catalog(&self) -> Arc<RwLock<Catalog>> {
        self.catalog.clone()
    }

    pub fn run(mut self, queue: Receiver<Job>) {
        loop {
            let mut next = match self.engine.next_wake(&self.ledger) {
                Some(time) => queue.recv_timeout(time.max(self.resting_until).since(now())),
                None => queue.recv().map_err(RecvTimeoutError::from),
            }
            .ok();
            self.catch_up_with_disk();

            let turn = Instant::now();
            while let Some(job) = next.take() {
                if matches!(job, Job::Stop) {
                    return self.flush();
                }
                self.contained(|writer| writer.handle(job));
                next = (turn.elapsed() < TURN).then(|| queue.try_recv().ok()).flatten();
            }
            self.flush();

            // A turn of costly requests earns the controllers as long a turn.
            let (turn, length) = (Instant::now(), turn.elapsed().max(TURN));
            while now() >= self.resting_until && self.contained(Self::step) && turn.elapsed() < length {}
            self.flush();
        }
    }

    /// A bug costs the one write or plan that met it. The ledger changes only in a write's last step.
    fn contained<T: Default>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        catch_unwind(AssertUnwindSafe(|| work(self))).unwrap_or_default()
    }

    fn catch_up_with_disk(&mut self) {
        if let Some(state) = self.journal.take_reloaded() {
            self.parts.registry.adopt(&state);
            *self.catalog.write() = self.parts.registry.catalog().clone();
            self.engine = Engine::new((self.parts.controllers)(), &state);
            self.ledger = Ledger::new(state);
            self.reloads += 1;
            self.resting_until = now() + REST;
        }
        self.parts.registry.set_room(self.journal.has_room());
    }

    fn handle(&mut self, job: Job) {
        let (ledger, registry) = (&mut self.ledger, &mut self.parts.registry);
        let (result, reply) = match job {
            Job::Request(request, reply) => (registry.write(ledger, *request, now()), reply),
            Job::Submit(write, reply) => (registry.perform_if_fresh(ledger, write, now()), reply),
            Job::Answered(_, _, Reply::Controller(_, reloads)) if reloads != self.reloads => return,
            Job::Answered(write, answer, reply) => (registry.resume(ledger, *write, answer), reply),
            Job::Record(source, event, _place) => return self.engine.record(ledger, registry, source, &event, now()),
            Job::GiveBackMemory => return (self.parts.give_back_memory)(),
            Job::Wake | Job::Stop => return,
        };
        match result {
            Ok(outcome) => self.reply(reply, Ok(outcome)),
            Err(Halt::Refused(error)) => self.reply(reply, Err(error)),
            Err(Halt::Suspended(write)) => self.call_webhook(write, reply),
        }
    }

    fn step(&mut self) -> bool {
        match self.engine.step(&mut self.ledger, &mut self.parts.registry, now()) {
            Progress::Idle => return false,
            Progress::Planned => {}
            Progress::Suspended(task, write) => self.call_webhook(write, Reply::Controller(task, self.reloads)),
        }
        true
    }

    fn reply(&mut self, reply: Reply, ended: Result<Outcome, ApiError>) {
        match reply {
            Reply::Controller(task, _) => {
                self.engine.resume(&mut self.ledger, &mut self.parts.registry, task, ended, now())
            }
            // A refusal waits too: it may rest on a write that is not durable yet.
            Reply::Caller(caller, _place) => self.waiters.push(Box::new(move |durable| {
                _ = caller.send(durable.map_err(ApiError::internal).and(ended));
            })),
        }
    }

    /// The call shows the webhook what has been written so far, so it starts once that is durable.
    fn call_webhook(&mut self, write: Box<Suspended>, reply: Reply) {
        let (webhooks, jobs, runtime) = (self.parts.webhooks.clone(), self.jobs.clone(), self.runtime.clone());
        self.waiters.push(Box::new(move |durable| {
            runtime.spawn(async move {
                let answer = match (durable, webhooks) {
                    (Ok(()), Some(webhooks)) => webhooks.call(write.call.clone()).await,
                    (Ok(()), None) => Err("this server makes no webhook calls".into()),
                    (Err(_), _) => return,
                };
                _ = jobs.send(Job::Answered(write, answer, reply));
            });
        }));
    }

    fn flush(&mut self) {
        let changes = self.engine.take_changes(&mut self.ledger);
        if changes.iter().any(|change| *change.resource() == Resource::CustomResourceDefinitions) {
            let (shown, catalog) = (self.catalog.clone(), self.parts.registry.catalog().clone());
            self.waiters.insert(0, Box::new(move |durable| _ = durable.map(|()| *shown.write() = catalog)));
        }
        if !changes.is_empty() || !self.waiters.is_empty() {
            self.journal.append(changes, self.ledger.state(), std::mem::take(&mut self.waiters));
        }
    }
}
