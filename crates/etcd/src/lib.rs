//! etcd as the durable store, and as the judge of which server is active.
//!
//! | key under `/muster/` | value |
//! |---|---|
//! | `format` | the version of this layout |
//! | `credentials` | the cluster's keys |
//! | `servers/ADDRESS` | empty; one for each server that has started |
//! | `leader` | the active server's address, held by its lease |
//! | `revision` | muster's own counter; without it there is no cluster |
//! | `objects/RESOURCE/NAMESPACE/NAME` | the object's JSON, or `REVISION PARTS` if it is stored in parts |
//! | `parts/REVISION/INDEX` | a piece of an object that is too large for one request |

mod backend;
mod client;
mod election;
mod layout;
mod messages;
mod shared;

pub use backend::EtcdBackend;
pub use client::{Error, Etcd, Tls};
pub use election::{Leader, Role, Term};
