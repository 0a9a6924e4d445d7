//! The Kubernetes API over TLS: authentication, RBAC, discovery, watches and streams.
//!
//! `dispatch` turns a request into a `Call` and hands it to the module of its verb. No module knows a stored kind.

mod admission;
mod audit;
mod body;
mod call;
mod credentials;
mod discovery;
mod dispatch;
mod format;
mod identity;
mod link;
mod list;
mod listener;
mod metrics;
mod openapi;
mod options;
mod paths;
mod pods;
mod proxy;
mod reply;
mod reviews;
mod route;
mod scope;
mod seats;
mod snapshots;
mod token_request;
mod token_secrets;
mod tokens;
mod usage;
mod watch;
mod webhooks;
mod write;

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use muster_cluster::Cluster;
use muster_model::Text;
use muster_placement::usage::Meter;
use muster_streams::PodStreams;
use parking_lot::Mutex;
use tokio_rustls::TlsAcceptor;

use crate::audit::AuditLog;
pub use crate::credentials::{Credentials, CredentialsError, crypto_provider, write_private};
pub use crate::link::{LINK_PROTOCOL, Link, Links, NODES_GROUP};
use crate::metrics::Metrics;
use crate::seats::Seats;
use crate::snapshots::Snapshots;
pub use crate::token_secrets::token_secret_controller;
pub use crate::tokens::{TokenSpec, Tokens};
pub use crate::webhooks::WebhookClient;

/// Several times what helm, kubectl or an operator keeps in flight.
const REQUESTS_PER_USER: usize = 256;
/// Watches, followed logs, exec and port-forward. `helm --wait` opens a few for each kind and namespace.
const STREAMS_PER_USER: usize = 4096;
const CONNECTIONS_PER_ADDRESS: usize = 8192;

pub struct Settings {
    pub cluster: Cluster,
    pub credentials: Arc<Credentials>,
    /// What certificates name, besides the address that a client connects to, loopback and the Service's names.
    pub names: Vec<String>,
    pub pods: Arc<dyn PodStreams>,
    /// Whether this machine has routes to the pods.
    pub has_node: bool,
    pub links: Arc<dyn Links>,
    pub meter: Meter,
    pub audit_log: PathBuf,
}

pub struct Server {
    cluster: Cluster,
    credentials: Arc<Credentials>,
    pods: Arc<dyn PodStreams>,
    has_node: bool,
    links: Arc<dyn Links>,
    meter: Meter,
    names: Vec<String>,
    /// The servers that forward their clients here.
    standbys: Mutex<Vec<IpAddr>>,
    /// By the address that the client connected to, which the certificate names.
    tls: Mutex<HashMap<IpAddr, TlsAcceptor>>,
    connections: Seats<IpAddr>,
    requests: Seats<Text>,
    streams: Seats<Text>,
    snapshots: Arc<Snapshots>,
    openapi: openapi::Documents,
    audit: Arc<AuditLog>,
    metrics: Metrics,
}

impl Server {
    pub fn new(settings: Settings) -> Arc<Self> {
        let Settings { cluster, credentials, names, pods, has_node, links, meter, audit_log } = settings;
        Arc::new(Self {
            names,
            standbys: Mutex::default(),
            tls: Mutex::default(),
            connections: Seats::new(CONNECTIONS_PER_ADDRESS),
            requests: Seats::new(REQUESTS_PER_USER),
            streams: Seats::new(STREAMS_PER_USER),
            snapshots: Arc::default(),
            openapi: openapi::Documents::default(),
            audit: Arc::new(AuditLog::new(audit_log)),
            metrics: Metrics::new(cluster.now()),
            cluster,
            credentials,
            pods,
            has_node,
            links,
            meter,
        })
    }

    /// Writes out the audit entries that are still waiting. Call it before the process ends.
    pub fn flush_audit_log(&self) {
        self.audit.flush();
    }
}
