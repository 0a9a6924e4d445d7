//! What a pod's lifecycle asks of the node that drives it, and what it is told in return.

use std::sync::Arc;
use std::time::Duration;

use muster_model::{Behaviour, Event, Text, Time};
use serde_json::value::RawValue;

use crate::spec::Handler;

/// One run of one container.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunId {
    /// An index into the spec's containers.
    pub container: usize,
    /// The restart count during this run.
    pub attempt: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeKind {
    Startup,
    Readiness,
    Liveness,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookKind {
    PostStart,
    PreStop,
}

/// Each is answered by the [`Outcome`] of like name. Actions may run side by side, and an answer that comes too late
/// is ignored.
#[derive(Clone, Debug)]
pub enum Action {
    /// Set room aside for the pod as it is now specified: at admission, and for a resize.
    Reserve,
    /// Make the pod's volumes and network.
    Prepare,
    FindImage {
        container: usize,
        image: Text,
    },
    PullImage {
        container: usize,
        image: Text,
    },
    /// Answered by `Started`, and later by `Exited`.
    Start(RunId),
    Probe {
        run: RunId,
        kind: ProbeKind,
        handler: Arc<Handler>,
        timeout: Duration,
    },
    /// Tell whether the container listens on the ports that Services aim at.
    CheckPorts(RunId),
    Hook {
        run: RunId,
        kind: HookKind,
        handler: Arc<Handler>,
    },
    Resize(RunId),
    /// See to it that no Service sends the pod anything new.
    Withdraw,
    /// Wait for the connections that are open on the pod. Nobody listens for the answer after `until`.
    Drain {
        until: Time,
    },
    /// Send the stop signal. Has no answer but `Exited`.
    Terminate(RunId),
    Kill(RunId),
    /// Undo `Prepare`, however far it got. Logs stay.
    Release,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Reserved(Result<(), Refusal>),
    /// With the pod's address.
    Prepared(Result<Text, Refusal>),
    /// With the image's id, if the node has it; an error means that the name is malformed.
    FoundImage {
        container: usize,
        image: Text,
        result: Result<Option<Text>, String>,
    },
    PulledImage {
        container: usize,
        image: Text,
        result: Result<Pulled, String>,
    },
    Started {
        run: RunId,
        result: Result<(), StartError>,
    },
    Exited {
        run: RunId,
        exit: Exit,
    },
    /// A node that knows the future sets `holds_until`, and is not asked again before then.
    Probed {
        run: RunId,
        kind: ProbeKind,
        result: Result<(), String>,
        holds_until: Option<Time>,
    },
    CheckedPorts {
        run: RunId,
        listening: bool,
    },
    Hooked {
        run: RunId,
        kind: HookKind,
        result: Result<(), String>,
    },
    Resized {
        run: RunId,
        result: Result<(), String>,
    },
    Withdrawn,
    Drained,
    Released,
}

/// Why the node cannot take a pod, prepare it, or give it a new size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: &'static str,
    pub message: String,
    /// Trying again cannot help.
    pub hopeless: bool,
}

#[derive(Clone, Debug)]
pub struct Pulled {
    pub id: Text,
    pub bytes: u64,
}

#[derive(Clone, Debug)]
pub enum StartError {
    /// The manifest refers to something missing, or asks for what the image or the node cannot give.
    Config(String),
    /// The node could not make the container.
    Create(String),
    /// The container was made and its command could not be run. This counts as a run.
    Command(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exit {
    pub code: i32,
    pub at: Time,
    pub out_of_memory: bool,
    /// It ended because its node went down, so its code says nothing about its work.
    pub lost: bool,
    pub message: String,
}

/// What the runtime still holds of a pod when its lifecycle begins.
#[derive(Clone, Debug, Default)]
pub struct Held {
    /// Set if all that `Prepare` makes is in place.
    pub ip: Option<Text>,
    pub runs: Vec<HeldRun>,
}

#[derive(Clone, Debug)]
pub struct HeldRun {
    pub id: RunId,
    pub image: Text,
    pub image_id: Text,
    pub started: Time,
    pub exit: Option<Exit>,
}

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub now: Time,
    pub behaviour: &'a Behaviour,
    pub host_ip: &'a str,
}

#[derive(Debug, Default)]
pub struct Effects {
    pub actions: Vec<Action>,
    pub events: Vec<Event>,
}

/// What to write about the pod, in this order.
#[derive(Debug, Default)]
pub struct Report {
    pub status: Option<Box<RawValue>>,
    /// The pod was being deleted and nothing of it runs any more: delete it without grace.
    pub delete: bool,
}
