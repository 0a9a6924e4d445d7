//! One pod on this node, and the task that carries out what its lifecycle asks.

mod checks;
mod containers;
mod sandbox;
mod traffic;
mod usage;
mod volumes;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use muster_model::pod::Health;
use muster_model::{DeleteOptions, Key, Quantity, Ref, Text, Write};
use muster_node::launch::Manifest;
use muster_node::spec::Spec;
use muster_node::{Action, Held, Lifecycle, Outcome, Report, RunId};
use muster_runtime::{ContainerId, Exit, Image, Sandbox};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use self::containers::Launched;
pub use self::sandbox::remove_sandbox;
use self::volumes::Mounted;
use crate::host::{Host, now};

const RETRY: Duration = Duration::from_secs(1);

type Jobs<'a> = FuturesUnordered<BoxFuture<'a, Option<Outcome>>>;

pub struct Pod {
    host: Arc<Host>,
    pub uid: Text,
    pub references: BTreeSet<Key>,
    /// The ephemeral storage that it may use: by volume, and in all.
    disk_limits: Vec<(Option<Text>, Quantity)>,
    /// Never held across an await, nor while taking another lock.
    pub lifecycle: Mutex<Lifecycle>,
    notes: Mutex<Notes>,
    mounted: tokio::sync::Mutex<Mounted>,
    stirred: Notify,
    released: watch::Sender<bool>,
}

#[derive(Default)]
struct Notes {
    /// The image that each container is about to start from.
    images: BTreeMap<usize, Image>,
    /// The latest run of each container.
    launched: BTreeMap<usize, Launched>,
    /// An exit can overtake the answer to its start, and waits here for that.
    exits: BTreeMap<RunId, Exit>,
    volumes_stale: bool,
    /// Some Service has no other endpoint, so new connections keep coming.
    last_endpoint: bool,
}

impl Pod {
    pub fn new(host: &Arc<Host>, object: &Ref) -> Arc<Self> {
        Self::with(host, object, Held::default(), Notes::default())
    }

    /// `address` is the one that the network still holds for it.
    pub async fn recover(
        host: &Arc<Host>,
        object: &Ref,
        sandbox: Option<Sandbox>,
        address: Option<Ipv4Addr>,
    ) -> Arc<Self> {
        let (spec, mut held, mut notes) = (Spec::of(object), Held::default(), Notes::default());
        if let Some(sandbox) = sandbox {
            held.runs = containers::take_over(host, spec, sandbox.containers, &mut notes.launched).await;
            let address = match sandbox.network {
                Some(namespace) if address.is_some() => sandbox::reattach(host, object, &namespace).await.or(address),
                _ => None,
            };
            let own = (sandbox.alive && spec.host_network).then(|| host.ip.clone());
            held.ip = own.or(address.map(|address| address.to_string().into()));
            notes.volumes_stale = true;
        }
        Self::with(host, object, held, notes)
    }

    fn with(host: &Arc<Host>, object: &Ref, held: Held, notes: Notes) -> Arc<Self> {
        let mut lifecycle = Lifecycle::new(object.clone(), held, now());
        if lifecycle.is_admitted() && !Health::of(object).has_ended() {
            host.room.lock().keep(object);
        }
        if host.closing {
            lifecycle.shut_down(now());
        }
        let manifest = Manifest::of(object);
        Arc::new(Self {
            host: host.clone(),
            uid: object.meta.uid.clone(),
            references: manifest.references(object),
            disk_limits: usage::disk_limits(object, &manifest),
            lifecycle: Mutex::new(lifecycle),
            notes: Mutex::new(notes),
            mounted: Default::default(),
            stirred: Notify::new(),
            released: watch::Sender::new(false),
        })
    }

    pub fn object(&self) -> Ref {
        self.lifecycle.lock().pod().clone()
    }

    fn spec(&self) -> Arc<Spec> {
        self.lifecycle.lock().spec().clone()
    }

    pub fn tell(&self, news: impl FnOnce(&mut Lifecycle)) {
        news(&mut self.lifecycle.lock());
        self.stirred.notify_one();
    }

    pub fn observe(&self, object: &Ref) {
        let (old, new) = (&self.object().meta, &object.meta);
        if (old.generation, &old.labels, &old.annotations) != (new.generation, &new.labels, &new.annotations) {
            self.notes.lock().volumes_stale |= !new.is_deleting();
        }
        self.tell(|lifecycle| lifecycle.observe(object.clone(), now()));
    }

    pub fn reference_changed(&self) {
        self.notes.lock().volumes_stale = true;
        self.tell(Lifecycle::nudge);
    }

    pub fn exited(&self, id: &ContainerId, exit: Exit) {
        if let Some(run) = containers::run_of(&self.spec(), id) {
            self.notes.lock().exits.insert(run, exit);
            self.stirred.notify_one();
        }
    }

    pub async fn released(&self) {
        let _ = self.released.subscribe().wait_for(|released| *released).await;
    }

    /// Runs until nothing of the pod is left on the node.
    pub async fn work(self: Arc<Self>) -> Text {
        // Duties change the machine or the cluster, and are seen through. Errands are dropped once the pod has stopped.
        let (mut duties, mut errands) = (Jobs::new(), Jobs::new());
        let (mut outcomes, mut starting) = (Vec::new(), 0);
        let mut refresh = None;
        loop {
            starting -= outcomes.iter().filter(|outcome| matches!(outcome, Outcome::Started { .. })).count();
            let context = self.host.context();
            let (effects, report, object, running, wake_at, prepared, over);
            {
                let mut lifecycle = self.lifecycle.lock();
                effects = lifecycle.advance(outcomes.drain(..), context);
                report = lifecycle.report(context);
                (object, running) = (lifecycle.pod().clone(), lifecycle.running().collect::<Vec<_>>());
                (wake_at, prepared, over) = (lifecycle.wake_at(), lifecycle.is_prepared(), lifecycle.is_over());
                self.released.send_replace(lifecycle.is_released());
            }
            effects.events.into_iter().for_each(|event| self.host.control.record(event));
            if over {
                return remove_sandbox(&self.host, self.uid.clone()).await;
            }
            for action in effects.actions {
                starting += usize::from(matches!(action, Action::Start(_)));
                if let Action::Release = action {
                    errands.clear();
                }
                if is_errand(&action) { &mut errands } else { &mut duties }.push(self.carry_out(action).boxed());
            }
            if report.status.is_some() || report.delete {
                duties.push(self.publish(object, report).map(|()| None).boxed());
            }
            let renew_at = {
                let mut notes = self.notes.lock();
                for (run, exit) in notes.exits.extract_if(.., |run, _| running.contains(run) || starting == 0) {
                    duties.push(self.describe_exit(run, exit).map(Some).boxed());
                }
                let renew_at = self.mounted.try_lock().ok().and_then(|mounted| mounted.renew_at).filter(|_| prepared);
                if prepared
                    && refresh.is_none()
                    && (notes.volumes_stale || renew_at.is_some_and(|at| at <= context.now))
                {
                    notes.volumes_stale = false;
                    refresh = Some(self.refresh_volumes().boxed());
                }
                renew_at.filter(|_| refresh.is_none())
            };
            let pause = wake_at.into_iter().chain(renew_at).min().map(|at| tokio::time::sleep(at.since(context.now)));
            tokio::select! {
                Some(outcome) = duties.next() => outcomes.extend(outcome),
                Some(outcome) = errands.next() => outcomes.extend(outcome),
                Some(()) = OptionFuture::from(refresh.as_mut()) => refresh = None,
                Some(()) = OptionFuture::from(pause) => {}
                () = self.stirred.notified() => {}
            }
        }
    }

    async fn carry_out(&self, action: Action) -> Option<Outcome> {
        Some(match action {
            Action::Reserve => Outcome::Reserved(self.reserve()),
            Action::Prepare => Outcome::Prepared(self.prepare().boxed().await),
            Action::FindImage { container, image } => {
                Outcome::FoundImage { container, result: self.find_image(container, &image).await, image }
            }
            Action::PullImage { container, image } => {
                Outcome::PulledImage { container, result: self.pull_image(container, &image).boxed().await, image }
            }
            Action::Start(run) => Outcome::Started { run, result: self.start(run).boxed().await },
            Action::Probe { run, kind, handler, timeout } => Outcome::Probed {
                run,
                kind,
                result: self.probe(run, &handler, timeout).boxed().await?,
                holds_until: None,
            },
            Action::CheckPorts(run) => Outcome::CheckedPorts { run, listening: self.is_listening(run).await },
            Action::Hook { run, kind, handler } => {
                Outcome::Hooked { run, kind, result: self.hook(run, &handler).boxed().await }
            }
            Action::Resize(run) => Outcome::Resized { run, result: self.resize().await },
            Action::Withdraw => self.withdraw().await,
            Action::Drain { until } => self.drain(until).await?,
            Action::Terminate(run) => return self.signal(run, false).map(|()| None).await,
            Action::Kill(run) => return self.signal(run, true).map(|()| None).await,
            Action::Release => self.release().await,
        })
    }

    /// Both writes go into one commit. The deletion does not depend on the status, so that it works on a full disk.
    async fn publish(&self, object: Ref, Report { status, delete }: Report) {
        let control = &self.host.control;
        let status = status.map(|status| control.submit(Write::Status { object: object.clone(), status }));
        let options = DeleteOptions { grace_period_seconds: Some(0), ..DeleteOptions::default() };
        let delete = delete.then(|| control.submit(Write::Delete { object: object.clone(), options }));
        let (status, delete) = futures_util::future::join(OptionFuture::from(status), OptionFuture::from(delete)).await;
        // After a conflict the newer version is on its way, and brings another report.
        if let Some(error) = [status, delete]
            .into_iter()
            .filter_map(|result| result?.err())
            .find(|error| !matches!(error.code, 404 | 409))
        {
            tracing::warn!("cannot report on {}: {error}", object.key);
            tokio::time::sleep(RETRY).await;
            self.tell(|lifecycle| lifecycle.observe(lifecycle.pod().clone(), now()));
        }
    }
}

fn is_errand(action: &Action) -> bool {
    use Action::*;
    matches!(action, PullImage { .. } | Probe { .. } | CheckPorts(_) | Hook { .. } | Withdraw | Drain { .. })
}
