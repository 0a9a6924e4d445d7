//! The server's end of the links.

mod rights;
mod roster;
mod session;
mod sight;
#[cfg(test)]
mod tests;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::BoxFuture;
use muster_cluster::Cluster;
use muster_model::{ApiError, Ref, Resource, State, User, Write};
use muster_server::{Credentials, Link, Links, NODES_GROUP};
use muster_services::addresses::POD_RANGE;
use muster_services::pod_ranges;
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::timeout;

pub use self::roster::{LocalNode, Roster, SILENT_NODE_WAIT};
use crate::token::{Bearer, Token, fingerprint};
use crate::wire::{Application, Greeting, Invitation, answer, hear, unauthorized};

/// On a joined Node: the hash of its public key.
const KEY_ANNOTATION: &str = "muster.dev/node-key";
const USER_PREFIX: &str = "system:node:";
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Hub {
    cluster: Cluster,
    credentials: Arc<Credentials>,
    roster: Arc<Roster>,
    address: SocketAddr,
    /// Held from the choice of a share until it is stored.
    joining: Mutex<()>,
}

impl Links for Hub {
    fn serve(self: Arc<Self>, mut link: Link, user: Option<Arc<User>>) -> BoxFuture<'static, io::Result<()>> {
        Box::pin(async move {
            let (greeting, user) = (timeout(GREETING_TIMEOUT, hear(&mut link)).await??, user.unwrap_or_default());
            if let Err(deposed) = self.cluster.confirm_active().await {
                return answer::<()>(&mut link, Err(deposed)).await;
            }
            let node = node_of(&user, &self.cluster.state());
            match greeting {
                Greeting::Invite { seconds } => answer(&mut link, self.invite(&user, seconds)).await,
                Greeting::Join(application) => answer(&mut link, self.admit(application).await).await,
                Greeting::Follow { key } => {
                    let renewed = node.clone().and_then(|node| self.certify(&node, &key));
                    answer(&mut link, renewed.clone()).await?;
                    match renewed.and(node) {
                        Ok(node) => session::run(&self, link, node).await,
                        Err(_) => Ok(()),
                    }
                }
                Greeting::Stream(id) => {
                    node.map(|node| self.roster.take_call(&node, id, link)).map_err(io::Error::other)
                }
            }
        })
    }
}

fn node_of(user: &User, state: &State) -> Result<Ref, ApiError> {
    let name = user.username.strip_prefix(USER_PREFIX).filter(|_| user.groups.iter().any(|group| group == NODES_GROUP));
    let name = name.ok_or_else(|| ApiError::new(403, "Forbidden", "this is not a node's certificate"))?;
    let node = state.find(Resource::Nodes, "", name).filter(|node| node.meta.uid == user.uid);
    node.cloned().ok_or_else(|| unauthorized(format!("node {name} was deleted from the cluster")))
}

impl Hub {
    /// `address` is where other machines reach this server.
    pub fn new(cluster: Cluster, credentials: Arc<Credentials>, roster: Arc<Roster>, address: SocketAddr) -> Self {
        Self { cluster, credentials, roster, address, joining: Mutex::default() }
    }

    fn invite(&self, user: &User, seconds: u32) -> Result<Invitation, ApiError> {
        if !user.is_master() {
            return Err(ApiError::new(403, "Forbidden", "only the cluster's admin can make a token"));
        }
        let token = Token::new(&self.credentials, Bearer::Guest, self.cluster.now().plus_seconds(seconds.into()));
        Ok(Invitation { token: token.to_string(), server: self.address })
    }

    /// Stores the Node, and gives its certificate. A machine may ask again with the same key.
    async fn admit(&self, Application { token, name, labels, key, share }: Application) -> Result<String, ApiError> {
        let bearer = token.parse::<Token>()?.verify(&self.credentials, self.cluster.now())?;
        rights::check_labels(&labels)?;
        let _one_at_a_time = self.joining.lock().await;
        let (state, mark) = (self.cluster.state(), fingerprint(key.as_bytes()));
        let full = || ApiError::new(409, "Conflict", format!("every share of {POD_RANGE} is taken; delete a node"));
        let share = pod_ranges::choose(&state, &name, share.filter(|_| bearer == Bearer::Server)).ok_or_else(full)?;
        let metadata = json!({"name": name, "labels": labels, "annotations": {KEY_ANNOTATION: mark}});
        let object = json!({"metadata": metadata, "spec": {"podCIDR": share, "podCIDRs": [share]}});
        let stored = state.find(Resource::Nodes, "", &name);
        match stored.map(|node| (node, node.meta.annotations.get(KEY_ANNOTATION))) {
            None => self.cluster.submit(Write::Create { resource: Resource::Nodes, object }).await?,
            Some((_, Some(own))) if own == mark => {}
            // The server's own node, from before the cluster moved to etcd.
            Some((node, None)) if bearer == Bearer::Server && pod_ranges::address_of(node).is_some() => {
                self.cluster.submit(Write::Patch { object: node.clone(), patch: object }).await?
            }
            Some(_) => {
                let remedy = format!("choose another --node-name, or first run `kubectl delete node {name}`");
                return Err(ApiError::new(409, "AlreadyExists", format!("a node {name} has already joined; {remedy}")));
            }
        }
        let state = self.cluster.state();
        let node =
            state.find(Resource::Nodes, "", &name).ok_or_else(|| ApiError::not_found(&Resource::Nodes, &name))?;
        self.certify(node, &key)
    }

    /// The certificate names the Node's uid, so it is worth nothing once that Node is gone.
    fn certify(&self, node: &Ref, key: &str) -> Result<String, ApiError> {
        let key = BASE64_STANDARD.decode(key).map_err(|error| ApiError::bad_request(format!("the key: {error}")))?;
        let name = format!("{USER_PREFIX}{}", node.name());
        let certificate = self.credentials.certify(&key, &name, &node.meta.uid, NODES_GROUP, self.cluster.now());
        certificate.map_err(|error| ApiError::bad_request(error.to_string()))
    }
}
