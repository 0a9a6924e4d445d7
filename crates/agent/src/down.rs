//! Stopping the node: first its pods, gracefully, and then all that it set up in the kernel.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use futures_util::future::{BoxFuture, join_all, ready};
use futures_util::{FutureExt, StreamExt, stream};
use muster_model::{ApiError, Event, Ref, Resource, State, Write};
use muster_runtime::Runtime;

use crate::Settings;
use crate::control::{Changes, ControlPlane, TokenRequest};
use crate::dispatch::Dispatcher;
use crate::host::Host;

/// The cluster as `up` left it. The next `up` learns from the runtime what became of the pods.
struct Stopped(State);

impl ControlPlane for Stopped {
    fn state(&self) -> State {
        self.0.clone()
    }

    fn follow(&self, _resources: &[Resource]) -> (State, Changes) {
        (self.state(), stream::pending().boxed())
    }

    fn submit(&self, _write: Write) -> BoxFuture<'_, Result<(), ApiError>> {
        ready(Ok(())).boxed()
    }

    fn record(&self, _event: Event) {}

    fn issue_token(&self, _request: TokenRequest) -> BoxFuture<'_, Result<String, ApiError>> {
        ready(Err(ApiError::internal("the cluster is stopped"))).boxed()
    }

    fn withdraw_elsewhere(&self, _pod: Ref) -> BoxFuture<'_, ()> {
        ready(()).boxed()
    }
}

/// No agent may be running. Without `state`, hooks and grace periods are unknown, and the containers are killed.
/// Returns how many pods were stopped gracefully.
pub async fn down(data_dir: &Path, state: Option<State>) -> Result<usize> {
    let stopped = match state {
        Some(state) => stop_pods(data_dir, state).await,
        None => Ok(0),
    };
    let runtime = Runtime::shut_down(data_dir).await;
    muster_network::tear_down(data_dir)?;
    runtime?;
    stopped.map_err(|error| error.context("the pods were killed, since they could not be stopped gracefully"))
}

async fn stop_pods(data_dir: &Path, state: State) -> Result<usize> {
    let settings = Settings { data_dir: data_dir.into(), ..Settings::default() };
    let (host, events) = Host::open(settings, Arc::new(Stopped(state.clone())), &state, true).await?;
    let mut dispatcher = Dispatcher::new(host.clone());
    let running = host.mark_interrupted().await?;
    dispatcher.take_over(&state).await?;
    let pods = host.all_pods();
    tokio::select! {
        () = dispatcher.run(state, stream::pending().boxed(), events) => {}
        _ = join_all(pods.iter().map(|pod| pod.released())) => {}
    }
    Ok(running)
}

/// Whether a node was ever started with this data folder.
pub fn has_run_in(data_dir: &Path) -> bool {
    ["network", "runtime"].iter().any(|part| data_dir.join(part).is_dir())
}
