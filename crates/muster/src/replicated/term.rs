//! One spell as the active server. It has a runtime of its own, so that its end leaves no task or connection behind.

use std::sync::Arc;

use anyhow::Result;
use muster_cluster::Cluster;
use muster_etcd::{Etcd, Term};
use muster_model::{Resource, Write};
use muster_remote::SERVER_LIST;
use serde_json::json;
use tokio::sync::watch;

use super::Server;
use crate::manifests::Manifest;
use crate::{api, apply, control_plane};

/// Returns when the term ends or `stop` turns true. An error is one that the next term would meet too.
pub async fn serve(
    this: Arc<Server>,
    term: &Term,
    manifests: Vec<Manifest>,
    mut stop: watch::Receiver<bool>,
) -> Result<()> {
    let (backend, tenure) = (term.backend(), term.tenure());
    let active = async move {
        let (cluster, _running) = match control_plane::start(backend, this.surroundings.clone()).await {
            Ok(started) => started,
            Err(error) => {
                tracing::warn!("cannot take over: {error:#}");
                tokio::time::sleep(super::BRIEF).await;
                return Ok(());
            }
        };
        apply::try_out(&cluster, &manifests)?;
        let server = api::server(&this.folder, &cluster, &this.surroundings);
        let serving = async {
            let mut changed = Box::pin(publish_servers(&this.etcd, &cluster, &server).await?);
            for listener in &this.listeners {
                api::serve(&server, listener.try_clone()?)?;
            }
            tokio::spawn({
                let cluster = cluster.clone();
                async move {
                    apply::apply(&cluster, &manifests, None).await.inspect_err(|error| eprintln!("muster: {error:#}"))
                }
            });
            loop {
                changed.await;
                changed = Box::pin(publish_servers(&this.etcd, &cluster, &server).await?);
            }
        };
        tokio::select! {
            Err::<(), anyhow::Error>(error) = serving => tracing::warn!("stepping down: {error:#}"),
            () = tenure.ended() => {}
            _ = stop.wait_for(|stop| *stop) => {}
        }
        server.flush_audit_log();
        Ok(())
    };
    tokio::task::spawn_blocking(|| tokio::runtime::Runtime::new()?.block_on(active)).await?
}

/// Clients reach this server through any of the others, so its certificate names them all, and nodes learn of them.
async fn publish_servers<'a>(
    etcd: &'a Etcd,
    cluster: &Cluster,
    server: &muster_server::Server,
) -> Result<impl Future<Output = ()> + use<'a>> {
    let (servers, changed) = etcd.servers().await?;
    server.answer_for(servers.iter().map(|server| server.ip()).collect());
    let servers = servers.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    let object = json!({"metadata": {"namespace": "kube-public", "name": SERVER_LIST}, "data": {"servers": servers}});
    let write = match cluster.state().find(Resource::ConfigMaps, "kube-public", SERVER_LIST) {
        Some(stored) => Write::Update { object: stored.clone(), replacement: object },
        None => Write::Create { resource: Resource::ConfigMaps, object },
    };
    // A webhook may refuse it, which is no reason to step down.
    tokio::spawn({
        let cluster = cluster.clone();
        async move { cluster.submit(write).await.inspect_err(|error| tracing::warn!("cannot list the servers: {error}")) }
    });
    Ok(changed)
}
