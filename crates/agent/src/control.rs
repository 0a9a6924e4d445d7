//! All that a node needs of its cluster.

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use muster_model::{ApiError, Change, Event, Ref, Resource, State, Text, Write};

/// Batches of durable changes, each with the state that it led to. It ends if it cannot go on without a gap.
pub type Changes = BoxStream<'static, (Vec<Change>, State)>;

pub trait ControlPlane: Send + Sync {
    /// The latest durable state.
    fn state(&self) -> State;

    /// A snapshot, and every change of `resources` after it.
    fn follow(&self, resources: &[Resource]) -> (State, Changes);

    /// Writes are made in the order in which they are first polled. A status or a patch gets a conflict if its object
    /// has changed since. While no server can be reached, the answer is 503.
    fn submit(&self, write: Write) -> BoxFuture<'_, Result<(), ApiError>>;

    fn record(&self, event: Event);

    fn issue_token(&self, request: TokenRequest) -> BoxFuture<'_, Result<String, ApiError>>;

    /// Resolves once every other node sends the leaving pod nothing new, or has been waited for long enough.
    fn withdraw_elsewhere(&self, pod: Ref) -> BoxFuture<'_, ()>;
}

pub struct TokenRequest {
    pub account: Ref,
    /// The token ends when the pod goes.
    pub pod: Ref,
    /// None stands for the API server.
    pub audiences: Vec<Text>,
    pub lifetime_seconds: i64,
}
