//! What the servers need of a running agent: confirmations, streams and usage.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use muster_agent::{Agent, ControlPlane};
use tokio::time::{MissedTickBehavior, interval};

use super::{Linked, Remote};
use crate::relay;
use crate::wire::{Greeting, Stream, Target, Up, Usage};

/// The autoscaler cannot wait for an answer, so usage is sent unasked.
const USAGE_PERIOD: Duration = Duration::from_secs(5);

pub(super) enum Duty {
    Confirm(Arc<Linked>, u64),
    Open(Arc<Linked>, u64, Target, Stream),
}

impl Remote {
    pub async fn serve(&self, agent: &Agent) -> Infallible {
        let (mut duties, mut confirmations) = (self.undone.lock().await, FuturesUnordered::new());
        let mut measuring = interval(USAGE_PERIOD);
        measuring.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some(duty) = duties.recv() => match duty {
                    Duty::Confirm(linked, number) => {
                        let settled = agent.settle(self.state().revision());
                        confirmations.push(async move {
                            if settled.await {
                                linked.outbox.send(Up::Fenced(number)).await.ok();
                            }
                        });
                    }
                    Duty::Open(linked, id, pod, stream) => {
                        let (pods, pod) = (agent.streams(), pod.find(&self.state()).cloned());
                        let (dialer, server) = (linked.dialer.clone(), linked.server.to_string());
                        tokio::spawn(async move {
                            relay::serve(dialer.greet(&server, &Greeting::Stream(id)).await?, &*pods, pod, stream).await
                        });
                    }
                },
                Some(()) = confirmations.next() => {}
                _ = measuring.tick() => {
                    if let Ok(linked) = self.link() {
                        linked.outbox.try_send(Up::Usage(self.measure(agent))).ok();
                    }
                }
            }
        }
    }

    fn measure(&self, agent: &Agent) -> Usage {
        let (source, state, now) = (agent.usage(), self.state(), SystemTime::now().into());
        let pods = state.pods_on(agent.name()).map(|pod| (pod.meta.uid.clone(), source.containers(pod, now)));
        Usage { node: source.node(agent.name(), now), pods: pods.collect() }
    }
}
