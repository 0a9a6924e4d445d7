//! Connects this machine's node to the cluster in the same process.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use muster_agent::{Agent, Changes, ControlPlane, Settings, TokenRequest};
use muster_cluster::Cluster;
use muster_model::{ApiError, Behaviour, Event, Object, Resource, State, Text, Time, Write};
use muster_node::simulated::Fleet;
use muster_placement::usage::{Reading, UsageSource};
use muster_runtime::Mirror;
use muster_server::{Credentials, TokenSpec};

struct Local {
    cluster: Cluster,
    credentials: Arc<Credentials>,
}

impl ControlPlane for Local {
    fn state(&self) -> State {
        self.cluster.state()
    }

    fn follow(&self, resources: &[Resource]) -> (State, Changes) {
        let (state, watch) = self.cluster.follow(resources);
        let changes = stream::unfold(watch, async |mut watch| {
            let batch = watch.next().await?;
            Some(((batch.changes, batch.state), watch))
        });
        (state, changes.boxed())
    }

    fn submit(&self, write: Write) -> BoxFuture<'_, Result<(), ApiError>> {
        self.cluster.submit(write).boxed()
    }

    /// Under the name that tools look for.
    fn record(&self, event: Event) {
        self.cluster.record("kubelet", event);
    }

    fn issue_token(&self, request: TokenRequest) -> BoxFuture<'_, Result<String, ApiError>> {
        let TokenRequest { account, pod, audiences, lifetime_seconds } = &request;
        let spec = TokenSpec { account, bound_to: Some(pod), audiences, lifetime_seconds: Some(*lifetime_seconds) };
        std::future::ready(self.credentials.tokens().issue(&spec, self.cluster.now())).boxed()
    }
}

/// The usage of the simulated nodes and of the real one, which starts after the controllers that ask.
#[derive(Default)]
pub struct Nodes {
    pub simulated: Fleet,
    real: OnceLock<Arc<dyn UsageSource>>,
}

impl Nodes {
    pub async fn start_real(
        &self,
        folder: &Path,
        mirrors: Vec<Mirror>,
        cluster: &Cluster,
        credentials: &Arc<Credentials>,
    ) -> Result<Agent> {
        let settings = Settings { data_dir: folder.into(), mirrors, behaviour: Behaviour::MUSTER };
        let agent =
            Agent::start(settings, Arc::new(Local { cluster: cluster.clone(), credentials: credentials.clone() }))
                .await?;
        self.real.get_or_init(|| agent.usage());
        Ok(agent)
    }
}

impl UsageSource for Nodes {
    fn containers(&self, pod: &Object, now: Time) -> Vec<(Text, Reading)> {
        let real = self.real.get().into_iter().flat_map(|real| real.containers(pod, now));
        real.chain(self.simulated.containers(pod, now)).collect()
    }

    fn node(&self, name: &str, now: Time) -> Option<Reading> {
        self.real.get()?.node(name, now)
    }
}
