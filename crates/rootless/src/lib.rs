//! The namespaces in which an ordinary user's node is root. Knows nothing of containers or Services.
//!
//! A small process, the keeper, holds a user, a mount and a network namespace for one data folder. It links that
//! network to the machine's: slirp4netns carries connections out, and the keeper relays the node's ports in.
//! Each command that needs the node calls [`enter`], and from then on runs as it would for root.

mod entry;
pub mod ids;
mod keeper;
mod mapping;
mod outside;
mod protocol;
mod relay;

pub use entry::{Entry, enter, has_entered, publish, resume, unpublish, was_used_in};
pub use keeper::{KEEPER_COMMAND, keep};
pub use outside::outside;
pub use protocol::Port;
