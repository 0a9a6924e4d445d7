//! Admission that users configure: policies and webhooks.
//!
//! The writer never waits for the network. A write that needs a webhook's answer stops with [`Interrupt::Call`], and is
//! run again from the start, with the same time and seed, once the answer is in. An extension must therefore ask for
//! the same calls in the same order each time.

use std::time::Duration;

use muster_kinds::{Catalog, Kind};
use muster_model::{ApiError, Key, State, User};
use serde_json::Value;

pub trait Extension: Send {
    /// Whether `state` configures any webhook. If not, no write may be interrupted by a call.
    fn may_call(&self, state: &State) -> bool;

    /// Whether `state` configures anything at all; if not, the other methods are skipped.
    fn is_active(&self, state: &State) -> bool;

    /// May change `object`, which is `None` for a deletion. Tells whether it did.
    fn mutate(&mut self, review: &mut Review, object: Option<&mut Value>) -> Result<bool, Interrupt>;

    /// Judges `object` as it would be stored.
    fn validate(&mut self, review: &mut Review, object: Option<&Value>) -> Result<(), Interrupt>;
}

/// A write under review. On the `scale`, `binding` and `eviction` subresources, the objects are of those kinds.
pub struct Review<'a> {
    pub state: &'a State,
    pub catalog: &'a Catalog,
    pub kind: &'a Kind,
    /// The name is empty while a generated one is still to be chosen.
    pub key: &'a Key,
    pub subresource: &'a str,
    pub operation: Operation,
    pub user: &'a User,
    pub dry_run: bool,
    pub old: Option<&'a Value>,
    /// The same each time that this write is run; derive a review's uid from it.
    pub seed: u64,
    pub calls: &'a mut Calls,
    pub warnings: &'a mut Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Create,
    Update,
    Delete,
    /// An exec, attach, port-forward or proxy request, whose object is its options.
    Connect,
}

/// Why a write did not get to its end.
#[derive(Debug)]
pub enum Interrupt {
    Refused(ApiError),
    Call(Box<Call>),
}

impl From<ApiError> for Interrupt {
    fn from(error: ApiError) -> Self {
        Self::Refused(error)
    }
}

/// An HTTPS POST of a JSON body.
#[derive(Clone, Debug)]
pub struct Call {
    /// Its host is the name that the certificate must have.
    pub url: String,
    /// Where to connect, if not to the URL's host: a Service's name does not resolve outside pods.
    pub address: Option<std::net::SocketAddr>,
    /// PEM; if empty, the system's roots are trusted.
    pub ca_bundle: Vec<u8>,
    pub timeout: Duration,
    pub body: Value,
}

/// The body of a successful reply, or why there was none.
pub type Answer = Result<Value, String>;

/// The answers that a write has had so far.
#[derive(Debug, Default)]
pub struct Calls {
    answers: Vec<Answer>,
    asked: usize,
}

impl Calls {
    /// The answer to the write's next call, if that has been made.
    pub fn ask(&mut self, call: impl FnOnce() -> Call) -> Result<Answer, Interrupt> {
        self.asked += 1;
        self.answers.get(self.asked - 1).cloned().ok_or_else(|| Interrupt::Call(Box::new(call())))
    }

    /// Records the answer to the call that interrupted the write, and rewinds for its next run.
    pub fn answer(&mut self, answer: Answer) {
        self.answers.push(answer);
        self.asked = 0;
    }
}
