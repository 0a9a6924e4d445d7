//! Serves one node for as long as its link lasts.

use std::io;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, SinkExt, StreamExt};
use muster_model::{ApiError, Event, Ref, Resource, State};
use muster_node::launch::Manifest;
use muster_server::{Link, TokenSpec};
use muster_store::{Batch, Watch};
use tokio::time::{Instant, sleep_until, timeout};

use super::sight::{self, Sight};
use super::{Hub, rights};
use crate::wire::{Down, Frames, Item, Request, Target, Up, decode, encode, frames};

/// A node speaks every few seconds.
const SILENCE: Duration = Duration::from_secs(30);
/// A node's further requests wait in its link.
const MOST_REQUESTS: usize = 2048;

struct Session {
    frames: Frames,
    node: Ref,
    sight: Sight,
    watch: Watch,
}

pub async fn run(hub: &Hub, link: Link, node: Ref) -> io::Result<()> {
    let (state, watch) = hub.cluster.follow(&sight::followed());
    let (member, mut orders, mut fences) = hub.roster.enlist(&node, &state);
    let (sight, everything) = Sight::new(node.key.name.clone(), &state);
    let mut session = Session { frames: frames(link), node: node.clone(), sight, watch };
    session.commit(everything, true, &state).await?;
    drop(state);
    let (mut requests, mut heard) = (FuturesUnordered::new(), Instant::now());
    loop {
        let message = tokio::select! {
            batch = session.watch.next() => {
                session.pass_on(batch).await?;
                continue;
            }
            Ok(()) = fences.changed() => Down::Fence(*fences.borrow_and_update()),
            Some(answer) = requests.next() => answer,
            order = orders.recv() => order.ok_or_else(|| io::Error::other("the node has a newer link"))?,
            () = sleep_until(heard + SILENCE) => return Err(io::ErrorKind::TimedOut.into()),
            frame = session.frames.next(), if requests.len() < MOST_REQUESTS => {
                heard = Instant::now();
                match decode(frame)? {
                    Up::Ping => {
                        hub.cluster.confirm_active().await.map_err(io::Error::other)?;
                        session.send([Down::Pong]).await?;
                    }
                    Up::Request(id, request) => {
                        let answer = move |result: Result<_, ApiError>| Down::Answer(id, result.map_err(Into::into));
                        requests.push(fulfil(hub, node.name(), request).map(answer));
                    }
                    Up::Event { about, field_path, warning, reason, message } => {
                        let state = hub.cluster.state();
                        let about = about.find(&state).ok().filter(|about| rights::may_report_on(node.name(), about));
                        if let Some((about, reason)) = about.cloned().zip(hub.roster.reason(&reason)) {
                            hub.cluster.record("kubelet", Event { about, field_path, warning, reason, message });
                        }
                    }
                    Up::Fenced(number) => member.confirm(number),
                    Up::Usage(usage) => member.measured(usage, hub.cluster.now()),
                }
                continue;
            }
        };
        // The node hears first of all that was durable before this.
        if let Some(batch) = session.watch.next().now_or_never() {
            session.pass_on(batch).await?;
        }
        session.send([message]).await?;
    }
}

impl Session {
    async fn send(&mut self, messages: impl IntoIterator<Item = Down>) -> io::Result<()> {
        for message in messages {
            timeout(SILENCE, self.frames.feed(encode(&message)?)).await??;
        }
        timeout(SILENCE, SinkExt::<bytes::Bytes>::flush(&mut self.frames)).await?
    }

    async fn pass_on(&mut self, batch: Option<Batch>) -> io::Result<()> {
        let Batch { changes, state } = batch.ok_or_else(|| io::Error::other("the node has missed changes"))?;
        let items = self.sight.follow(&changes, &state);
        if items.is_empty() { Ok(()) } else { self.commit(items, false, &state).await }
    }

    async fn commit(&mut self, items: Vec<Item>, whole: bool, state: &State) -> io::Result<()> {
        Target::of(&self.node).find(state).map_err(io::Error::other)?;
        let messages: Vec<_> = items.into_iter().map(Down::Item).chain([Down::Commit { whole }]).collect();
        self.send(messages).await
    }
}

async fn fulfil(hub: &Hub, node: &str, request: Request) -> Result<String, ApiError> {
    let state = hub.cluster.state();
    let write = match request {
        Request::Create { resource, object } => rights::create(node, Resource::named(&resource), object, &state)?,
        Request::Edit { target, version, edit } => rights::edit(node, &target, version, edit, &state)?,
        Request::Token { pod, audiences, lifetime_seconds } => {
            let pod = rights::own_pod(node, &pod, &state)?;
            let name = Manifest::of(pod).service_account_name;
            let account = state.find(Resource::ServiceAccounts, pod.namespace(), &name);
            let account = account.ok_or_else(|| ApiError::not_found(&Resource::ServiceAccounts, &name))?;
            let lifetime_seconds = Some(lifetime_seconds);
            let spec = TokenSpec { account, bound_to: Some(pod), audiences: &audiences, lifetime_seconds };
            return hub.credentials.tokens().issue(&spec, hub.cluster.now());
        }
        Request::Withdraw(pod) => {
            hub.roster.withdraw(&hub.cluster, rights::own_pod(node, &pod, &state)?).await;
            return Ok(String::new());
        }
    };
    hub.cluster.submit(write).await.map(|()| String::new())
}
