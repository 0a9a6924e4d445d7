use std::ops::RangeInclusive;
use std::sync::Arc;

use ipnet::Ipv4Net;
use muster_kinds::Catalog;
use muster_model::{ApiError, Behaviour, Ledger, Located, Resource, Revision, State, Time, User};

use crate::transaction::{Transaction, stale};
use crate::{Action, Answer, Call, Calls, Extension, Interrupt, Outcome, Request};

/// How often a write starts over because its object changed while a webhook was looking at it.
const MAX_RESTARTS: u32 = 8;

#[derive(Clone, Debug)]
pub struct Settings {
    pub behaviour: Behaviour,
    pub service_range: Ipv4Net,
    pub node_ports: RangeInclusive<u16>,
}

impl Default for Settings {
    fn default() -> Self {
        let service_range = Ipv4Net::new_assert([10, 96, 0, 0].into(), 16);
        Self { behaviour: Behaviour::MUSTER, service_range, node_ports: 30000..=32767 }
    }
}

pub struct Registry {
    settings: Settings,
    catalog: Catalog,
    pub(crate) rng: fastrand::Rng,
    extension: Option<Box<dyn Extension>>,
    /// Who muster's own writes are made as.
    pub(crate) own_user: Arc<User>,
    has_room: bool,
}

/// Why a write has no outcome.
pub enum Halt {
    Refused(ApiError),
    /// Make the call, then hand the answer to [`Registry::resume`].
    Suspended(Box<Suspended>),
}

/// A write that waits for a webhook.
pub struct Suspended {
    pub call: Call,
    request: Request,
    attempt: Attempt,
}

/// What stays the same when a write is run again.
struct Attempt {
    now: Time,
    seed: u64,
    calls: Calls,
    /// The version of the object that the calls were about.
    read: Option<Revision>,
    restarts: u32,
}

impl Registry {
    pub fn new(settings: Settings, seed: u64) -> Self {
        Self {
            settings,
            catalog: Catalog::built_in(),
            rng: fastrand::Rng::with_seed(seed),
            extension: None,
            own_user: Arc::new(User::master("system:muster")),
            has_room: true,
        }
    }

    pub fn with_extension(self, extension: impl Extension + 'static) -> Self {
        Self { extension: Some(Box::new(extension)), ..self }
    }

    /// Serves the custom kinds of a state that this registry did not write.
    pub fn adopt(&mut self, state: &State) {
        self.catalog = self.catalog.with_definitions(state.all(Resource::CustomResourceDefinitions));
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn behaviour(&self) -> &Behaviour {
        &self.settings.behaviour
    }

    pub fn locate(&self, api_version: &str, kind: &str) -> Option<Located> {
        locate(&self.catalog, api_version, kind)
    }

    /// Without room, writes that add to the stored data are refused, and those that lead to less go on.
    pub fn set_room(&mut self, has_room: bool) {
        self.has_room = has_room;
    }

    pub fn has_room(&self) -> bool {
        self.has_room
    }

    pub fn write(&mut self, ledger: &mut Ledger, request: Request, now: Time) -> Result<Outcome, Halt> {
        let attempt = Attempt { now, seed: self.rng.u64(..), calls: Calls::default(), read: None, restarts: 0 };
        self.run(ledger, request, attempt)
    }

    pub fn resume(&mut self, ledger: &mut Ledger, write: Suspended, answer: Answer) -> Result<Outcome, Halt> {
        let Suspended { request, mut attempt, .. } = write;
        if attempt.read == stored_revision(ledger.state(), &request) {
            attempt.calls.answer(answer);
        } else if attempt.restarts == MAX_RESTARTS || request.options.field_manager.is_empty() {
            // A controller decided on what it had read, and decides again.
            return Err(Halt::Refused(stale(&request.key())));
        } else {
            attempt = Attempt { calls: Calls::default(), restarts: attempt.restarts + 1, ..attempt };
        }
        self.run(ledger, request, attempt)
    }

    fn run(&mut self, ledger: &mut Ledger, request: Request, mut attempt: Attempt) -> Result<Outcome, Halt> {
        let extension = self.extension.as_deref_mut().filter(|extension| extension.is_active(ledger.state()));
        let again =
            extension.as_ref().is_some_and(|extension| extension.may_call(ledger.state())).then(|| request.clone());
        let mut transaction = Transaction {
            key: request.key(),
            kind: &request.kind,
            subresource: &request.subresource,
            user: &request.user,
            options: &request.options,
            ledger,
            catalog: &self.catalog,
            settings: &self.settings,
            has_room: self.has_room,
            now: attempt.now,
            seed: attempt.seed,
            rng: fastrand::Rng::with_seed(attempt.seed),
            extension,
            calls: &mut attempt.calls,
            warnings: Vec::new(),
        };
        let result = match (request.action, request.subresource.as_str()) {
            (Action::Create(binding), "binding") => transaction.bind(binding),
            (Action::Create(eviction), "eviction") => transaction.evict(eviction),
            (Action::Create(object), _) => transaction.create(object),
            (Action::Update(scale), "scale") => transaction.scale(|_, _| Ok(scale)),
            (Action::Patch(patch), "scale") => transaction.patch_scale(patch),
            (Action::Update(object), _) => transaction.replace(object),
            (Action::Patch(patch), _) => transaction.patch(patch),
            (Action::Delete(options), _) => transaction.delete(&options),
        };
        let warnings = transaction.warnings;
        match (result, again) {
            (Ok((object, effect)), _) => {
                self.written(ledger.state(), &object.key.resource);
                Ok(Outcome { object, effect, warnings })
            }
            (Err(Interrupt::Refused(error)), _) => Err(Halt::Refused(error)),
            (Err(Interrupt::Call(call)), Some(request)) => {
                attempt.read = stored_revision(ledger.state(), &request);
                Err(Halt::Suspended(Box::new(Suspended { call: *call, request, attempt })))
            }
            (Err(Interrupt::Call(_)), None) => Err(Halt::Refused(ApiError::internal("an unannounced webhook call"))),
        }
    }

    pub(crate) fn written(&mut self, state: &State, resource: &Resource) {
        if *resource == Resource::CustomResourceDefinitions {
            self.adopt(state);
        }
    }
}

pub(crate) fn locate(catalog: &Catalog, api_version: &str, kind: &str) -> Option<Located> {
    let kind = catalog.by_kind(api_version, kind)?;
    Some(Located { resource: kind.resource.clone(), namespaced: kind.namespaced, custom: kind.is_custom() })
}

fn stored_revision(state: &State, request: &Request) -> Option<Revision> {
    state.get(&request.key()).map(|object| object.meta.resource_version)
}

impl From<ApiError> for Halt {
    fn from(error: ApiError) -> Self {
        Self::Refused(error)
    }
}
