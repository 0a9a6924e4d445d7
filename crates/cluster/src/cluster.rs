use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

use muster_kinds::Catalog;
use muster_model::{ApiError, Controller, Event, Resource, Revision, State, Text, Time, Write};
use muster_registry::{Answer, Call, Outcome, Registry, Request};
use muster_store::{Backend, Expired, Hooks, Journal, Store, StoreError, Tenure, Watch};
use parking_lot::RwLock;
use tokio::sync::{Semaphore, oneshot};

use crate::writer::{Job, Reply, Writer};

/// Further writes wait for a place, and further events are dropped.
const MAX_QUEUED: usize = 4096;

/// Makes the calls that admission asks for, within each call's own time limit.
pub trait Webhooks: Send + Sync + 'static {
    fn call(&self, call: Call) -> Pin<Box<dyn Future<Output = Answer> + Send>>;
}

/// What a cluster is made of, besides its store.
pub struct Parts {
    pub registry: Registry,
    /// Called at the start, and again whenever the state has been reloaded.
    pub controllers: Box<dyn Fn() -> Vec<Box<dyn Controller>> + Send>,
    /// Without it, every webhook call fails.
    pub webhooks: Option<Arc<dyn Webhooks>>,
    /// Called on each of the cluster's threads after much has been written or forgotten.
    pub give_back_memory: fn(),
}

#[derive(Clone)]
pub struct Cluster(Arc<Shared>);

struct Shared {
    store: Store,
    tenure: Tenure,
    catalog: Arc<RwLock<Catalog>>,
    jobs: mpsc::Sender<Job>,
    places: Arc<Semaphore>,
}

/// Dropping it stops the writer, once what that has accepted is durable.
pub struct Running {
    jobs: mpsc::Sender<Job>,
    writer: Option<JoinHandle<()>>,
}

pub(crate) fn now() -> Time {
    SystemTime::now().into()
}

impl Cluster {
    /// Must be called within a tokio runtime, on which webhook calls will run.
    pub fn start(backend: impl Backend, parts: Parts) -> Result<(Self, Running), StoreError> {
        let (jobs, queue) = mpsc::channel();
        let (alarm, bell, tenure) = (jobs.clone(), jobs.clone(), backend.tenure());
        let on_reload = Box::new(move || _ = alarm.send(Job::Wake));
        let on_churn = Box::new(move || {
            (parts.give_back_memory)();
            _ = bell.send(Job::GiveBackMemory);
        });
        let (journal, store) = Journal::open(backend, Hooks { on_reload, on_churn })?;
        let writer = Writer::new(journal, store.state(), parts, jobs.clone());
        let shared = Shared {
            store,
            tenure,
            catalog: writer.catalog(),
            jobs: jobs.clone(),
            places: Semaphore::new(MAX_QUEUED).into(),
        };
        let writer = thread::Builder::new().name("writer".into()).stack_size(16 << 20).spawn(move || writer.run(queue));
        Ok((Self(Arc::new(shared)), Running { jobs, writer: Some(writer.expect("a thread can be started")) }))
    }

    /// Call it once a request has arrived and before reading for it: with several servers, one that has been deposed
    /// must not answer from what it last knew.
    pub async fn confirm_active(&self) -> Result<(), ApiError> {
        if self.0.tenure.confirm().await {
            return Ok(());
        }
        Err(ApiError::new(503, "ServiceUnavailable", "this server is no longer the active one").retry_after(1))
    }

    /// The durable state.
    pub fn state(&self) -> State {
        self.0.store.state()
    }

    /// The kinds of the durable state.
    pub fn catalog(&self) -> Catalog {
        self.0.catalog.read().clone()
    }

    pub fn now(&self) -> Time {
        now()
    }

    pub fn watch(&self, resource: Resource, namespace: Option<Text>, after: Revision) -> Result<Watch, Expired> {
        self.0.store.watch(resource, namespace, after)
    }

    /// A snapshot, and every change of `resources` after it.
    pub fn follow(&self, resources: &[Resource]) -> (State, Watch) {
        self.0.store.follow(resources)
    }

    /// Returns once the write, and all that its outcome depends on, is durable.
    pub async fn write(&self, request: Request) -> Result<Outcome, ApiError> {
        self.queue(|reply| Job::Request(Box::new(request), reply)).await.await
    }

    /// One of muster's own writes. A status, update or patch gets a conflict if its object has changed since.
    pub async fn submit(&self, write: Write) -> Result<(), ApiError> {
        self.submit_all([write]).await
    }

    /// Makes the writes in order, without waiting for a sync between them. Returns the first refusal.
    pub async fn submit_all(&self, writes: impl IntoIterator<Item = Write>) -> Result<(), ApiError> {
        let mut outcomes = Vec::new();
        for write in writes {
            outcomes.push(self.queue(|reply| Job::Submit(write, reply)).await);
        }
        for outcome in outcomes {
            outcome.await?;
        }
        Ok(())
    }

    pub fn record(&self, source: &'static str, event: Event) {
        if let Ok(place) = self.0.places.clone().try_acquire_owned() {
            _ = self.0.jobs.send(Job::Record(source, event, place));
        }
    }

    /// Waits for a place in the writer's queue, and returns the wait for the outcome.
    async fn queue<F: FnOnce(Reply) -> Job>(&self, job: F) -> impl Future<Output = Result<Outcome, ApiError>> + use<F> {
        let (answer, answered) = oneshot::channel();
        if let Ok(place) = self.0.places.clone().acquire_owned().await {
            _ = self.0.jobs.send(job(Reply::Caller(answer, place)));
        }
        async {
            answered.await.unwrap_or_else(|_| Err(ApiError::internal("the write was abandoned; muster's log says why")))
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.jobs.send(Job::Stop);
        _ = self.writer.take().map(JoinHandle::join);
    }
}
