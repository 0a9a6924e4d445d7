//! Answers the client's requests.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use serde::Serialize;
use tokio::net::UnixListener;
use tokio::sync::mpsc;

use super::state::names_in;
use super::{Ending, Node};
use crate::kernel::{Held, send_signal};
use crate::log::Position;
use crate::protocol::{Greeting, Request, SandboxEntry, VERSION, namespace_identity};
use crate::wire::Connection;
use crate::{ContainerId, Result};

type Endings = mpsc::Sender<(Ending, Connection)>;

pub async fn reply<T: Serialize + Sync>(client: &Connection, result: Result<T>) -> io::Result<()> {
    client.send(&result, &[]).await
}

pub async fn reply_with<T: Serialize + Sync>(client: &Connection, result: Result<(T, Vec<Held>)>) -> io::Result<()> {
    let (result, descriptors) = result.map_or_else(|error| (Err(error), Vec::new()), |(value, held)| (Ok(value), held));
    client.send(&result, &Vec::from_iter(descriptors.iter().map(AsFd::as_fd))).await
}

impl Node {
    pub(super) async fn accept(self: &Arc<Self>, listener: &UnixListener, endings: Endings) -> Infallible {
        loop {
            match listener.accept().await {
                Ok((stream, _)) if stream.peer_cred().is_ok_and(|peer| peer.uid() == 0) => {
                    tokio::spawn(self.clone().answer(Connection(stream), endings.clone()));
                }
                Ok(_) => {}
                // Out of descriptors, until a request ends.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }

    /// A change is carried through even if its client goes away.
    async fn answer(self: Arc<Self>, client: Connection, endings: Endings) -> io::Result<()> {
        let (request, mut descriptors) = client.receive().await?;
        match request {
            Request::Hello => self.report_exits(&client).await,
            Request::Upgrade => {
                let executable = descriptors.pop().ok_or(io::ErrorKind::InvalidInput)?;
                endings.send((Ending::Upgrade(executable), client)).await.or(Ok(()))
            }
            Request::ShutDown => endings.send((Ending::ShutDown, client)).await.or(Ok(())),
            Request::List => reply(&client, Ok(self.list().await)).await,
            Request::LayersInUse => {
                let layers = BTreeSet::from_iter(self.state.lock().running().flat_map(|(_, run)| run.layers.clone()));
                reply(&client, Ok(layers)).await
            }
            Request::CreateSandbox(spec) => {
                let id = spec.id.clone();
                let created = self.change(&id, self.create_sandbox(spec)).await;
                reply_with(&client, created.and_then(|entry| Ok((entry, self.network(&id)?)))).await
            }
            Request::Network(id) => reply_with(&client, self.network(&id).map(|network| ((), network))).await,
            Request::StopSandbox(id) => reply(&client, self.change(&id, self.stop_sandbox(&id)).await).await,
            Request::RemoveSandbox(id) => reply(&client, self.change(&id, self.remove_sandbox(&id)).await).await,
            Request::StartContainer(spec) => {
                let sandbox = spec.id.sandbox.clone();
                reply(&client, self.change(&sandbox, self.start_container(*spec)).await).await
            }
            Request::SetContainerRecord(id, record) => reply(&client, self.set_container_record(&id, record)).await,
            Request::Signal(id, signal) => {
                let run = self.state.lock().run(&id);
                let sent = run.map_or(Ok(()), |run| send_signal(&run.process, signal));
                reply(&client, sent.with_context(|| format!("cannot send signal {signal}")).map_err(Into::into)).await
            }
            Request::RemoveContainer(id) => {
                reply(&client, self.change(&id.sandbox, self.remove_container(&id)).await).await
            }
            Request::Exec(id, command, stdio) => self.exec(&client, id, command, stdio).await,
            Request::Attach(id, stdin) => self.attach(&client, &id, stdin).await,
            Request::AwaitOutput(id, position) => tokio::select! {
                running = self.await_output(&id, position) => reply(&client, Ok(running)).await,
                () = client.closed() => Ok(()),
            },
        }
    }

    /// A client that falls behind is sent away, and starts over with a listing.
    async fn report_exits(&self, client: &Connection) -> io::Result<()> {
        let mut exits = self.exits.subscribe();
        let executable = self.executable.lock().clone();
        reply(client, Ok(Greeting { version: VERSION, executable, namespaces: namespace_identity()? })).await?;
        loop {
            tokio::select! {
                exit = exits.recv() => match exit {
                    Ok(Some(exit)) => client.send(&exit, &[]).await?,
                    _ => return Ok(()),
                },
                () = client.closed() => return Ok(()),
            }
        }
    }

    /// Includes pods that have only volumes, which the client makes by itself.
    async fn list(&self) -> Vec<SandboxEntry> {
        let _alone = self.gate.write().await;
        let mut ids = BTreeSet::from_iter(names_in(&self.layout.pods()).chain(names_in(&self.layout.memory())));
        let state = self.state.lock();
        ids.extend(state.sandboxes.keys().cloned());
        ids.iter().map(|id| state.entry(id)).collect()
    }

    fn network(&self, sandbox: &str) -> Result<Vec<Held>> {
        Ok(Vec::from_iter(self.state.lock().shared(sandbox)?.network.clone()))
    }

    async fn await_output(&self, id: &ContainerId, position: Position) -> bool {
        let Ok(run) = self.state.lock().run(id) else { return false };
        let mut progress = run.progress.subscribe();
        let reached = progress.wait_for(|now| now.logged > position || now.exit_code.is_some()).await;
        reached.is_ok_and(|now| now.exit_code.is_none())
    }
}
