//! How a controller sees the cluster, and how it says what should change.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{ApiError, Behaviour, Change, Key, Ref, Resource, State, Text, Time, encoded};

/// A pure decision maker. It may keep indexes that it derives from the changes it notices, and nothing that a
/// restart could not do without: a new instance first notices every stored object as an addition.
pub trait Controller: Send {
    /// The source of its events, such as `deployment-controller`.
    fn name(&self) -> &'static str;

    /// Names the keys to plan again after `change`. `world` may already be ahead of the change. A key is only a
    /// name for a piece of work, and need not be an object's.
    fn notice(&mut self, change: &Change, world: &World, wake: &mut Vec<Key>);

    /// Decides what should change about `key`. Every change so far has been noticed, the controller's own too, and
    /// nothing is written between this call and the plan's steps.
    fn plan(&mut self, key: &Key, world: &World) -> Plan;

    /// Whether the keys that it wakes now go before all other work, because a bound would not hold otherwise.
    fn is_pressed(&self) -> bool {
        false
    }

    /// A write of the plan was refused, and the steps after it were dropped. The key is planned again with back-off;
    /// this is the chance to report the refusal in a condition or an event. Of its payload, `write` keeps only a name.
    fn refused(&mut self, _key: &Key, _write: &Write, _error: &ApiError, _world: &World) -> Plan {
        Plan::default()
    }
}

/// All that a decision may depend on.
#[derive(Clone, Copy)]
pub struct World<'a> {
    pub state: &'a State,
    pub now: Time,
    pub behaviour: &'a Behaviour,
    /// Finds where objects of an `apiVersion` and `kind` are stored, custom kinds included.
    pub locate: &'a dyn Fn(&str, &str) -> Option<Located>,
}

impl<'a> World<'a> {
    /// A world with muster's behaviour, in which no kind can be located.
    pub fn new(state: &'a State, now: Time) -> Self {
        Self { state, now, behaviour: &Behaviour::MUSTER, locate: &|_, _| None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Located {
    pub resource: Resource,
    pub namespaced: bool,
    /// Served from a CustomResourceDefinition.
    pub custom: bool,
}

/// Steps to take in order. The writer is held meanwhile, so a plan stops near [`Plan::BATCH`] writes; noticing them
/// brings the rest.
#[derive(Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// When to plan this key again if nothing changes before. Replaces the time of the key's previous plan.
    pub wake_at: Option<Time>,
}

#[derive(Debug)]
pub enum Step {
    Write(Write),
    Event(Event),
}

/// A change to one object. A write to an `object` applies to the stored one with the same uid. One that would change
/// nothing writes nothing, but is not free: compare first.
#[derive(Clone, Debug)]
pub enum Write {
    /// `apiVersion` and `kind` may be left out; the namespace is in the object's metadata.
    Create {
        resource: Resource,
        object: Value,
    },
    /// Replaces all but the status.
    Update {
        object: Ref,
        replacement: Value,
    },
    /// A JSON merge patch of all but the status.
    Patch {
        object: Ref,
        patch: Value,
    },
    /// Replaces the whole status. It is stored as given, so leave out what Kubernetes leaves out.
    Status {
        object: Ref,
        status: Box<RawValue>,
    },
    /// Writes through the `scale` subresource.
    Scale {
        object: Ref,
        replicas: i64,
    },
    /// Assigns a pod to a node, and sets its `PodScheduled` condition.
    Bind {
        object: Ref,
        node: Text,
    },
    Delete {
        object: Ref,
        options: DeleteOptions,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DeleteOptions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_period_seconds: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub propagation_policy: Option<Propagation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preconditions: Option<Preconditions>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Preconditions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_version: Option<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Propagation {
    Background,
    Foreground,
    Orphan,
}

/// Something for `kubectl describe` to show. A repeat raises the count of the first.
#[derive(Clone, Debug)]
pub struct Event {
    pub about: Ref,
    /// Such as `spec.containers{app}`; usually empty.
    pub field_path: String,
    pub warning: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Event {
    pub fn normal(about: &Ref, reason: &'static str, message: impl Into<String>) -> Self {
        Self { about: about.clone(), field_path: String::new(), warning: false, reason, message: message.into() }
    }

    pub fn warning(about: &Ref, reason: &'static str, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(about, reason, message) }
    }
}

impl Plan {
    pub const BATCH: usize = 100;

    pub fn write(&mut self, write: Write) {
        self.steps.push(Step::Write(write));
    }

    pub fn create(&mut self, resource: Resource, object: Value) {
        self.write(Write::Create { resource, object });
    }

    pub fn update(&mut self, object: &Ref, replacement: Value) {
        self.write(Write::Update { object: object.clone(), replacement });
    }

    pub fn patch(&mut self, object: &Ref, patch: Value) {
        self.write(Write::Patch { object: object.clone(), patch });
    }

    pub fn status(&mut self, object: &Ref, status: impl Serialize) {
        self.write(Write::status(object, status));
    }

    pub fn set_finalizer(&mut self, object: &Ref, name: &str, present: bool) {
        self.steps.extend(Write::finalizer(object, name, present).map(Step::Write));
    }

    /// Deletes with the object's own grace period; its dependents follow in the background.
    pub fn delete(&mut self, object: &Ref) {
        let options = DeleteOptions { propagation_policy: Some(Propagation::Background), ..Default::default() };
        self.write(Write::Delete { object: object.clone(), options });
    }

    /// Deletes without a grace period.
    pub fn delete_now(&mut self, object: &Ref) {
        let options = DeleteOptions { grace_period_seconds: Some(0), ..Default::default() };
        self.write(Write::Delete { object: object.clone(), options });
    }

    pub fn normal(&mut self, about: &Ref, reason: &'static str, message: impl Into<String>) {
        self.steps.push(Step::Event(Event::normal(about, reason, message)));
    }

    pub fn warning(&mut self, about: &Ref, reason: &'static str, message: impl Into<String>) {
        self.steps.push(Step::Event(Event::warning(about, reason, message)));
    }

    /// Asks for another plan at `time`, unless an earlier one is asked for.
    pub fn wake_by(&mut self, time: Time) {
        self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
    }

    pub fn writes(&self) -> impl Iterator<Item = &Write> {
        self.steps.iter().filter_map(|step| match step {
            Step::Write(write) => Some(write),
            Step::Event(_) => None,
        })
    }
}

impl Write {
    pub fn status(object: &Ref, status: impl Serialize) -> Self {
        Self::Status { object: object.clone(), status: encoded(&status) }
    }

    /// `None` if the object has the finalizer, or lacks it, already.
    pub fn finalizer(object: &Ref, name: &str, present: bool) -> Option<Self> {
        (object.meta.has_finalizer(name) != present).then(|| {
            let others = object.meta.finalizers.iter().map(Text::as_str).filter(|other| *other != name);
            let finalizers: Vec<_> = others.chain(present.then_some(name)).collect();
            Self::Patch { object: object.clone(), patch: serde_json::json!({"metadata": {"finalizers": finalizers}}) }
        })
    }

    /// The stored object that this write changes; `None` for a creation.
    pub fn target(&self) -> Option<&Ref> {
        self.target_or_new().ok()
    }

    pub fn key(&self) -> Key {
        self.target_or_new().map_or_else(|(resource, new)| Key::of(resource.clone(), new), |object| object.key.clone())
    }

    fn target_or_new(&self) -> Result<&Ref, (&Resource, &Value)> {
        match self {
            Self::Create { resource, object } => Err((resource, object)),
            Self::Update { object, .. }
            | Self::Patch { object, .. }
            | Self::Status { object, .. }
            | Self::Scale { object, .. }
            | Self::Bind { object, .. }
            | Self::Delete { object, .. } => Ok(object),
        }
    }
}
