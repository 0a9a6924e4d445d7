//! Puts the store, the registry and the controllers together.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use muster_admission::Admission;
use muster_cluster::{Cluster, Parts, Running};
use muster_housekeeping::{Fixtures, Starters};
use muster_model::{Controller, Resource, Write};
use muster_node::simulated::{self, Fleet};
use muster_placement::usage::Meter;
use muster_registry::{Registry, Settings};
use muster_remote::Roster;
use muster_server::WebhookClient;
use muster_server::{Credentials, token_secret_controller};
use muster_services::addresses::{GATEWAY, SERVICE_RANGE};
use muster_store::Backend;
use serde_json::{Value, json};
use tokio::task::JoinSet;

/// What the controllers need to know of the rest of the process.
#[derive(Clone)]
pub struct Surroundings {
    pub credentials: Arc<Credentials>,
    pub api_port: u16,
    /// Where other machines reach this server.
    pub advertised: SocketAddr,
    pub has_node: bool,
    pub roster: Arc<Roster>,
    pub meter: Meter,
    /// With the number of nodes to keep.
    pub simulated: (Fleet, usize),
    /// Where RolloutPolicies' queries go.
    pub prometheus: Option<reqwest::Url>,
}

/// Dropping it stops the control plane.
pub struct Active {
    _tasks: JoinSet<()>,
    _writer: Running,
}

/// Returns once everything that is part of a cluster is stored.
pub async fn start(backend: impl Backend, surroundings: Surroundings) -> Result<(Cluster, Active)> {
    let fixtures = fixtures(&surroundings);
    let prometheus = surroundings.prometheus.clone();
    let settings = Settings { service_range: SERVICE_RANGE, ..Settings::default() };
    let seed =
        ring::rand::generate(&ring::rand::SystemRandom::new()).ok().context("the system has no random numbers")?;
    let parts = Parts {
        registry: Registry::new(settings, u64::from_le_bytes(seed.expose())).with_extension(Admission),
        controllers: Box::new(move || controllers(&surroundings)),
        give_back_memory: crate::memory::give_back,
        webhooks: Some(Arc::new(WebhookClient)),
    };
    let (cluster, running) = tokio::task::block_in_place(|| Cluster::start(backend, parts))?;
    if cluster.state().revision() == 0 {
        let creations = fixtures.into_iter().map(|(resource, object)| Write::Create { resource, object });
        match cluster.submit_all(creations).await {
            // The controller that keeps them may have been quicker with some.
            Err(error) if error.reason != "AlreadyExists" => {
                return Err(error).context("cannot create the system objects");
            }
            _ => {}
        }
    }
    let mut tasks = JoinSet::new();
    tasks.spawn(crate::prometheus::answer_questions(cluster.clone(), prometheus));
    Ok((cluster, Active { _tasks: tasks, _writer: running }))
}

fn controllers(surroundings: &Surroundings) -> Vec<Box<dyn Controller>> {
    let mut controllers: Vec<Box<dyn Controller>> = vec![Box::new(Fixtures::new(fixtures(surroundings)))];
    controllers.push(Box::new(Starters::new(muster_gateway::STARTERS)));
    controllers.extend(muster_controllers::all(surroundings.credentials.ca_certificate(), surroundings.meter.clone()));
    controllers.extend(muster_gateway::controllers());
    let (fleet, count) = &surroundings.simulated;
    controllers.push(fleet.controller(simulated::Settings { nodes: Some(*count), leases: true }));
    controllers.push(token_secret_controller(surroundings.credentials.clone()));
    controllers
}

fn fixtures(surroundings: &Surroundings) -> Vec<(Resource, Value)> {
    let mut fixtures = muster_registry::system_objects();
    fixtures.extend(api_service(surroundings.api_port));
    fixtures.extend(muster_access::built_in_objects());
    fixtures
}

/// The Service through which pods reach the API server.
fn api_service(port: u16) -> [(Resource, Value); 3] {
    let metadata = |labels: Value| json!({"namespace": "default", "name": "kubernetes", "labels": labels});
    let ports = json!([{"name": "https", "port": port, "protocol": "TCP"}]);
    let service = json!({
        "metadata": metadata(json!({"component": "apiserver", "provider": "kubernetes"})),
        "spec": {"clusterIP": SERVICE_RANGE.hosts().next(), "ports": [{"name": "https", "port": 443, "targetPort": port}]},
    });
    let slice = json!({
        "metadata": metadata(json!({"kubernetes.io/service-name": "kubernetes"})),
        "addressType": "IPv4",
        "endpoints": [{"addresses": [GATEWAY], "conditions": {"ready": true}}],
        "ports": ports,
    });
    let endpoints = json!({
        "metadata": metadata(json!({"endpointslice.kubernetes.io/skip-mirror": "true"})),
        "subsets": [{"addresses": [{"ip": GATEWAY}], "ports": ports}],
    });
    [(Resource::Services, service), (Resource::EndpointSlices, slice), (Resource::Endpoints, endpoints)]
}
