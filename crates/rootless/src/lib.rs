//! The namespaces in which an ordinary user's node is root. Knows nothing of containers or Services.
//!
//! A small process, the keeper, holds a user, a mount and a network namespace for one data folder. It links that
//! network to the machine's: slirp4netns carries connections out, and the keeper relays the node's ports in.
//! Each command that needs the node calls [`enter`], and from then on runs as it would for root.

mod entry;
pub mod ids;
mod keeper;
mod kernel;
mod mapping;
mod origin;
mod outside;
mod protocol;
mod relay;
mod uplink;

pub use entry::{Entry, Stay, enter, has_entered, hides_clients, publish, resume, unpublish, was_used_in};
pub use keeper::{KEEPER_COMMAND, keep};
pub use origin::MARK_RELAYED;
pub use outside::outside;
pub use protocol::Port;
pub use uplink::resolv_conf;
