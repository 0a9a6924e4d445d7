//! The request-aware proxy behind Service ports, Ingress and the Gateway API.
//!
//! [`Proxy`] takes [`Update`]s, and runs a thread for each core while any port is asked for. A connection stays on
//! the thread that accepted it, and its own task drives the HTTP/1 connection to the pod, so a request crosses no
//! thread and takes no lock.

mod bodies;
mod client;
mod cores;
mod counting;
mod exchange;
mod filters;
mod headers;
mod hub;
mod idle;
mod pace;
mod room;
mod table;
mod tls;
mod upstream;
mod watched;
mod worker;

use std::collections::BTreeMap;
use std::net::SocketAddrV4;
use std::time::Duration;

pub use hub::Proxy;
use muster_gateway::Ports;
use muster_gateway::table::Listeners;
use muster_model::Text;
use muster_services::Route;
use muster_services::addresses::{GATEWAY, PROXY_LISTEN_PORT};
use muster_services::split::Report;
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

/// The firewall marks of connections that the proxy opens from a client's address. The node's rules judge them as
/// the client's own, and bring the replies back. The pod sees that address, or the node's.
pub const MARK_SHOWN: u32 = 0x6d00_0001;
pub const MARK_DISGUISED: u32 = 0x6d00_0002;

const MOST_PLACES: u64 = 131_072;

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Copy)]
pub struct Settings {
    /// Where the node's rules send the connections of Service ports.
    pub service_address: SocketAddrV4,
    /// The unit of all time limits on clients.
    pub tick: Duration,
    /// How many connections there may be, to clients and pods together.
    pub places: usize,
}

impl Default for Settings {
    fn default() -> Self {
        // A third of the descriptors stay free for the rest of the process.
        let places = getrlimit(Resource::Nofile).current.map_or(MOST_PLACES, |files| MOST_PLACES.min(files / 3 * 2));
        Self {
            service_address: SocketAddrV4::new(GATEWAY, PROXY_LISTEN_PORT),
            tick: Duration::from_secs(5),
            places: places as usize,
        }
    }
}

/// Replaces one entry of the proxy's table.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Update {
    /// A Service's port at one address, or with `0.0.0.0` at each of the node's.
    Frontend(SocketAddrV4, Option<Route>),
    /// The backends that listeners know by this name.
    Pool(Text, Option<Route>),
    Listeners(Listeners),
    /// The serial of each RolloutPolicy's routing, by uid.
    Serials(BTreeMap<Text, i64>),
    /// Whether the cluster has a NetworkPolicy.
    Guarded(bool),
}

impl Update {
    /// The same for all updates of one entry.
    pub fn entry(&self) -> Text {
        match self {
            Self::Frontend(address, _) => address.to_string().into(),
            Self::Pool(name, _) => name.clone(),
            Self::Listeners(_) => "listeners".into(),
            Self::Serials(_) => "serials".into(),
            Self::Guarded(_) => "guarded".into(),
        }
    }

    /// The update that leaves this entry as a new table has it.
    pub fn cleared(&self) -> Self {
        match self {
            Self::Frontend(address, _) => Self::Frontend(*address, None),
            Self::Pool(name, _) => Self::Pool(name.clone(), None),
            Self::Listeners(_) => Self::Listeners(Listeners::new()),
            Self::Serials(_) => Self::Serials(BTreeMap::new()),
            Self::Guarded(_) => Self::Guarded(false),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub traffic: Report,
    pub ports: Ports,
}
