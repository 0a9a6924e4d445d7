//! The node's end of the link, as the agent's control plane.

mod duties;
mod identity;
mod link;
mod local;
pub(crate) mod view;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use muster_agent::{Changes, ControlPlane, TokenRequest};
use muster_model::{ApiError, Change, Event, Ref, Resource, State, Write};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use self::duties::Duty;
pub use self::identity::Identity;
pub use self::link::Revoked;
use self::view::View;
pub use self::view::{forget_view, saved_view};
use crate::dial::Dialer;
use crate::hub::SILENT_NODE_WAIT;
use crate::wire::{Edit, Request, Target, Up, unavailable};

/// How long a node that starts waits for a server, before it goes by its saved view.
const START_WAIT: Duration = Duration::from_secs(5);
/// How long a write waits for a link.
const WRITE_WAIT: Duration = Duration::from_secs(30);
const MOST_QUEUED: usize = 4096;

pub struct Remote {
    folder: PathBuf,
    known: Mutex<Known>,
    /// Set while the view is up to date.
    linked: watch::Sender<Option<Arc<Linked>>>,
    duties: mpsc::Sender<Duty>,
    undone: tokio::sync::Mutex<mpsc::Receiver<Duty>>,
}

struct Known {
    view: View,
    follower: Option<mpsc::Sender<(Vec<Change>, State)>>,
    /// A pod was given a token that may have expired.
    lent_token: bool,
}

/// One connection to a server.
struct Linked {
    server: SocketAddr,
    dialer: Dialer,
    outbox: mpsc::Sender<Up>,
    requests_made: AtomicU64,
    waiting: Mutex<BTreeMap<u64, oneshot::Sender<Result<String, ApiError>>>>,
}

fn cut_off() -> ApiError {
    unavailable("the node cannot reach a server")
}

impl Linked {
    async fn ask(&self, request: Request) -> Result<String, ApiError> {
        let (id, (asker, answer)) = (self.requests_made.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        self.waiting.lock().insert(id, asker);
        self.outbox.send(Up::Request(id, request)).await.map_err(|_| cut_off())?;
        tokio::select! {
            biased;
            Ok(answer) = answer => answer,
            () = self.outbox.closed() => Err(cut_off()),
        }
    }
}

impl Remote {
    pub fn new(folder: &Path) -> Arc<Self> {
        let known = Known { view: View::load(folder), follower: None, lent_token: false };
        let (duties, undone) = mpsc::channel(MOST_QUEUED);
        let linked = watch::Sender::new(None);
        Arc::new(Self { folder: folder.into(), known: known.into(), linked, duties, undone: undone.into() })
    }

    /// Resolves when the agent can start: with a server's view, or after a while with the saved one.
    pub async fn ready(&self) {
        if timeout(START_WAIT, self.server()).await.is_err() && self.state().revision() == 0 {
            self.server().await;
        }
    }

    /// The server that the node is linked to, as soon as there is one.
    pub async fn server(&self) -> SocketAddr {
        self.await_link().await.server
    }

    /// Resolves when the node is no longer linked to `server`, but to another.
    pub async fn moved_from(&self, server: SocketAddr) {
        let moved = |linked: &Option<Arc<Linked>>| linked.as_ref().is_some_and(|linked| linked.server != server);
        self.linked.subscribe().wait_for(moved).await.ok();
    }

    async fn await_link(&self) -> Arc<Linked> {
        let mut linked = self.linked.subscribe();
        loop {
            if let Some(linked) = linked.borrow_and_update().clone() {
                return linked;
            }
            linked.changed().await.ok();
        }
    }

    fn link(&self) -> Result<Arc<Linked>, ApiError> {
        self.linked.borrow().clone().ok_or_else(cut_off)
    }

    fn request_for(&self, write: Write) -> Result<Request, ApiError> {
        let (object, edit) = match write {
            Write::Create { resource, object } => {
                return Ok(Request::Create { resource: resource.as_str().into(), object });
            }
            Write::Delete { object, options } => {
                return Ok(Request::Edit { target: Target::of(&object), version: 0, edit: Edit::Delete(options) });
            }
            Write::Update { object, replacement } => (object, Edit::Update(replacement)),
            Write::Patch { object, patch } => (object, Edit::Patch(patch)),
            Write::Status { object, status } => (object, Edit::Status(serde_json::json!(status))),
            Write::Scale { .. } | Write::Bind { .. } => {
                return Err(ApiError::internal("a node neither scales nor binds"));
            }
        };
        let stale = || ApiError::conflict(&object.key.resource, object.name(), "the object has been modified");
        let version = self.known.lock().view.version(&object).ok_or_else(stale)?;
        Ok(Request::Edit { target: Target::of(&object), version, edit })
    }
}

impl ControlPlane for Remote {
    fn state(&self) -> State {
        self.known.lock().view.state().clone()
    }

    /// There is one follower, and it gets the changes of every resource.
    fn follow(&self, _resources: &[Resource]) -> (State, Changes) {
        let (follower, mut changes) = mpsc::channel(MOST_QUEUED);
        let mut known = self.known.lock();
        known.follower = Some(follower);
        (known.view.state().clone(), stream::poll_fn(move |context| changes.poll_recv(context)).boxed())
    }

    fn submit(&self, write: Write) -> BoxFuture<'_, Result<(), ApiError>> {
        Box::pin(async move {
            // The agent must be able to start while cut off, and it writes its Node again when that changes.
            let linked = match write.key().resource {
                Resource::Nodes => self.link()?,
                _ => timeout(WRITE_WAIT, self.await_link()).await.map_err(|_| cut_off())?,
            };
            linked.ask(self.request_for(write)?).await.map(drop)
        })
    }

    fn record(&self, Event { about, field_path, warning, reason, message }: Event) {
        let event = Up::Event { about: Target::of(&about), field_path, warning, reason: reason.into(), message };
        if let Ok(linked) = self.link() {
            linked.outbox.try_send(event).ok();
        }
    }

    fn issue_token(&self, request: TokenRequest) -> BoxFuture<'_, Result<String, ApiError>> {
        Box::pin(async move {
            let TokenRequest { pod, audiences, lifetime_seconds, .. } = request;
            let request = Request::Token { pod: Target::of(&pod), audiences: audiences.clone(), lifetime_seconds };
            let issued = async { self.link()?.ask(request).await }.await;
            let mut known = self.known.lock();
            match &issued {
                Ok(token) => known.view.keep_token(&pod, audiences, token.clone()),
                Err(error) if error.code == 503 => {
                    known.lent_token = true;
                    return known.view.token(&(pod.meta.uid.clone(), audiences)).ok_or_else(cut_off);
                }
                Err(_) => {}
            }
            issued
        })
    }

    fn withdraw_elsewhere(&self, pod: Ref) -> BoxFuture<'_, ()> {
        let asked = async move { self.await_link().await.ask(Request::Withdraw(Target::of(&pod))).await };
        timeout(SILENT_NODE_WAIT, asked).map(drop).boxed()
    }
}
