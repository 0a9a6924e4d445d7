//! Objects, cluster state and plans: the vocabulary that every other crate shares.
//!
//! Nothing here does I/O or reads a clock.

mod behaviour;
mod condition;
mod document;
mod error;
mod hash;
mod int_or_string;
mod key;
mod ledger;
mod meta;
mod object;
mod plan;
pub mod pod;
mod projection;
mod quantity;
mod resource;
mod selector;
mod state;
mod time;
mod user;
pub mod well_known;

pub use behaviour::Behaviour;
pub use condition::Condition;
pub use document::encoded;
pub use error::{ApiError, Cause, FieldError, Problem};
pub use hash::{name_suffix, stable_hash};
pub use int_or_string::IntOrString;
pub use key::Key;
pub use ledger::{Change, ChangeKind, Ledger};
pub use meta::{Labels, Meta, Owner};
pub use object::{Draft, Object, Ref};
pub use plan::{Controller, DeleteOptions, Event, Located, Plan, Preconditions, Propagation, Step, World, Write};
pub use quantity::{Quantity, QuantityError};
pub use resource::Resource;
pub use selector::{Operator, Requirement, Selector};
pub use state::State;
pub use time::Time;
pub use user::User;

/// An immutable string that clones without allocating.
pub type Text = smol_str::SmolStr;

/// Counts writes: each object written takes the next one as its `resourceVersion`.
pub type Revision = u64;
