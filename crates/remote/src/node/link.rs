//! Keeps the node linked to whichever server answers.

use std::convert::Infallible;
use std::fmt::{self, Display};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::{SinkExt, StreamExt, stream};
use muster_agent::ControlPlane;
use muster_model::{ApiError, Labels, Resource};
use muster_server::Link;
use muster_services::addresses::FIRST_SHARE;
use muster_services::pod_ranges;
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::duties::Duty;
use super::{Identity, Linked, MOST_QUEUED, Remote};
use crate::dial::Dialer;
use crate::wire::{Down, Greeting, Item, Up, decode, encode, frames};
use crate::{SERVER_LIST, Token};

const PING_PERIOD: Duration = Duration::from_secs(2);
/// A server that says nothing for this long is given up for the next.
const SILENCE: Duration = Duration::from_secs(6);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Each new link renews the certificate, which lasts a year.
const LONGEST_LINK: Duration = Duration::from_secs(30 * 24 * 3600);

/// The Node was deleted.
#[derive(Debug)]
pub struct Revoked(ApiError);

impl Display for Revoked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Revoked {}

impl Remote {
    /// Returns only if the node is [`Revoked`], or its name is taken. A server's node has a `standing` token, with
    /// which it joins again instead.
    pub async fn keep_linked(&self, mut identity: Identity, standing: Option<(Token, Labels)>) -> Result<Infallible> {
        let (mut pause, mut has_complained, mut attempt) = (FIRST_PAUSE, false, 0);
        loop {
            let servers = self.servers(&identity);
            let server = &servers[attempt % servers.len()];
            let failure = match self.connect(&mut identity, server, standing.as_ref()).await {
                Ok((dialer, link)) => {
                    if std::mem::take(&mut has_complained) {
                        tracing::info!(server, "the node is linked again");
                    }
                    let Ok(Err(error)) = timeout(LONGEST_LINK, self.converse(dialer, link)).await else {
                        self.linked.send_replace(None);
                        continue;
                    };
                    if self.linked.send_replace(None).is_some() {
                        pause = FIRST_PAUSE;
                    }
                    match error.kind() {
                        io::ErrorKind::UnexpectedEof => format!("{server} has closed the link"),
                        _ => format!("the link to {server} is lost: {error}"),
                    }
                }
                Err(error) if error.code == 401 && standing.is_none() => return Err(Revoked(error).into()),
                Err(error) if error.reason == "AlreadyExists" => return Err(error.into()),
                Err(error) => error.message,
            };
            if !std::mem::replace(&mut has_complained, true) {
                tracing::warn!("{failure}; the pods keep running, and the node keeps trying");
            }
            sleep(pause).await;
            (pause, attempt) = (LONGEST_PAUSE.min(pause * 2), attempt + 1);
        }
    }

    fn servers(&self, identity: &Identity) -> Vec<String> {
        let list = self.state().find(Resource::ConfigMaps, "kube-public", SERVER_LIST).map(|list| list.to_value());
        let listed = list.as_ref().and_then(|list| list["data"]["servers"].as_str()).unwrap_or_default().split(',');
        let others = listed.filter(|server| !server.is_empty() && *server != identity.server);
        [&*identity.server].into_iter().chain(others).map(String::from).collect()
    }

    async fn connect(
        &self,
        identity: &mut Identity,
        server: &str,
        standing: Option<&(Token, Labels)>,
    ) -> Result<(Dialer, Link), ApiError> {
        if let Some((token, labels)) = standing {
            let share = self.state().find(Resource::Nodes, "", &identity.name).and_then(|node| pod_ranges::of(node));
            identity.enrol(server, token, labels, share.or(Some(FIRST_SHARE))).await?;
        }
        let (dialer, key) = (identity.dialer().map_err(ApiError::internal)?, identity.public_key.clone());
        let (renewed, link) = dialer.ask(server, &Greeting::Follow { key }).await?;
        identity.certificate = renewed;
        if standing.is_none()
            && let Err(error) = identity.save(&self.folder)
        {
            tracing::warn!("cannot keep the renewed certificate: {error:#}");
        }
        Ok((identity.dialer().map_err(ApiError::internal)?, link))
    }

    async fn converse(&self, dialer: Dialer, link: Link) -> io::Result<Infallible> {
        let (server, (outbox, mut queued)) = (link.get_ref().0.peer_addr()?, mpsc::channel(MOST_QUEUED));
        let linked = Arc::new(Linked { server, dialer, outbox, requests_made: 0.into(), waiting: Default::default() });
        let (mut sink, mut source) = frames(link).split();
        let write = async {
            let mut pings = interval(PING_PERIOD);
            pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
            let pings = stream::poll_fn(|context| pings.poll_tick(context).map(|_| Some(Up::Ping)));
            let messages = stream::select(pings, stream::poll_fn(|context| queued.poll_recv(context)));
            sink.send_all(&mut messages.map(|message| encode(&message))).await?;
            Err(io::ErrorKind::BrokenPipe.into())
        };
        let read = async {
            let mut items = Vec::new();
            loop {
                let frame =
                    timeout(SILENCE, source.next()).await.map_err(|_| io::Error::other("it has gone silent"))?;
                match decode(frame)? {
                    Down::Item(item) => items.push(item),
                    Down::Commit { whole } => {
                        self.commit(std::mem::take(&mut items), whole.then_some(&linked));
                    }
                    Down::Answer(id, answer) => {
                        linked.waiting.lock().remove(&id).map(|asker| asker.send(answer.map_err(Into::into)));
                    }
                    Down::Fence(number) => _ = self.duties.try_send(Duty::Confirm(linked.clone(), number)),
                    Down::Open(id, pod, stream) => {
                        _ = self.duties.try_send(Duty::Open(linked.clone(), id, pod, stream))
                    }
                    Down::Pong => {}
                }
            }
        };
        tokio::select! {
            failed = write => failed,
            failed = read => failed,
        }
    }

    fn commit(&self, items: Vec<Item>, new_link: Option<&Arc<Linked>>) {
        let (known, whole) = (&mut *self.known.lock(), new_link.is_some());
        let changes = known.view.commit(items, whole);
        // The link comes before the changes, since the agent answers them with writes.
        if whole {
            self.linked.send_replace(new_link.cloned());
        }
        let batch = (changes, known.view.state().clone());
        // An agent whose changes end looks at everything anew, and so also fetches new tokens.
        let lent_token = whole && std::mem::take(&mut known.lent_token);
        known.follower.take_if(|follower| lent_token || follower.try_send(batch).is_err());
    }
}
