//! Copies tables from `muster up` to the supervisor, as lines of JSON.
//!
//! A connection starts with every entry and then `Complete`; only at that mark does the receiver give up the tables
//! it has. After it, each line replaces one entry. A line that the receiver does not know is skipped, so the two ends
//! may be of different versions. The proxy's entries take effect together at each `Apply`, which gets a reply.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use muster_model::{Key, Text};
use muster_proxy::{Proxy, Status, Update};
use muster_services::{ServiceNames, Zone};
use parking_lot::{Condvar, Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How long a silent proxy is waited for.
const PROXY_PATIENCE: Duration = Duration::from_secs(2);
/// Between reports of counts alone.
const REPORT_PAUSE: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize)]
enum Line {
    Names {
        namespace: Text,
        service: Text,
        names: Option<ServiceNames>,
    },
    Complete,
    Proxy(Update),
    /// With the version of the proxy's backends.
    Apply(u64),
}

#[derive(Serialize, Deserialize)]
struct Reply {
    applied: u64,
    status: Status,
}

/// The receiver's copy.
#[derive(Default)]
pub struct Tables {
    pub zone: Zone,
}

/// `None` until the first feed is complete.
pub type SharedTables = Arc<RwLock<Option<Tables>>>;

impl Line {
    fn apply(self, tables: &mut Tables) {
        match self {
            Self::Names { namespace, service, names } => tables.zone.set(&namespace, &service, names),
            Self::Complete | Self::Proxy(_) | Self::Apply(_) => {}
        }
    }
}

fn write_line(line: &impl Serialize, lines: &mut Vec<u8>) -> io::Result<()> {
    serde_json::to_writer(&mut *lines, line)?;
    lines.push(b'\n');
    Ok(())
}

/// A socket's path has room for 107 bytes, so it is spelt through a descriptor of its folder.
fn socket_path(folder: &File) -> String {
    format!("/proc/self/fd/{}/resident.sock", folder.as_raw_fd())
}

/// The sending end. A slow receiver costs it one mark for each entry, however often that changes.
#[derive(Clone, Default)]
pub struct Feed {
    outbox: Arc<Mutex<Outbox>>,
    changed: Arc<Notify>,
    /// The version that the proxy has confirmed.
    applied: watch::Sender<u64>,
    was_applied: Arc<Condvar>,
    pub status: watch::Sender<Option<Status>>,
}

#[derive(Default)]
struct Outbox {
    names: BTreeMap<Key, ServiceNames>,
    /// `None` while nobody is connected.
    unsent: Option<BTreeSet<Key>>,
    proxy: BTreeMap<Text, Update>,
    proxy_unsent: BTreeMap<Text, Update>,
    /// Counts the changes of backends, which are what others wait for.
    proxy_version: u64,
}

impl Feed {
    /// With `is_all`, the Services that are not among `changes` are gone.
    pub fn publish_names(&self, changes: impl Iterator<Item = (Option<ServiceNames>, Key)>, is_all: bool) {
        let mut changes: BTreeMap<_, _> = changes.map(|(names, key)| (key, names)).collect();
        let outbox = &mut *self.outbox.lock();
        for key in outbox.names.keys().take_while(|_| is_all) {
            changes.entry(key.clone()).or_default();
        }
        for (key, names) in changes {
            if outbox.names.remove(&key) != names
                && let Some(unsent) = &mut outbox.unsent
            {
                unsent.insert(key.clone());
                self.changed.notify_one();
            }
            outbox.names.extend(names.map(|names| (key, names)));
        }
    }

    /// With `is_all`, the entries that are not among `updates` are gone.
    pub fn publish_proxy(&self, updates: Vec<Update>, is_all: bool) {
        let outbox = &mut *self.outbox.lock();
        let mut all: BTreeMap<_, _> =
            outbox.proxy.iter().take_while(|_| is_all).map(|(entry, old)| (entry.clone(), old.cleared())).collect();
        all.extend(updates.into_iter().map(|update| (update.entry(), update)));
        for (entry, update) in all {
            let old = outbox.proxy.remove(&entry).unwrap_or_else(|| update.cleared());
            if old != update {
                outbox.proxy_version += u64::from(matches!(update, Update::Frontend(..) | Update::Pool(..)));
                outbox.proxy_unsent.extend(outbox.unsent.is_some().then(|| (entry.clone(), update.clone())));
                self.changed.notify_one();
            }
            if update != update.cleared() {
                outbox.proxy.insert(entry, update);
            }
        }
    }

    /// Tells the proxy of the frontends that are new to it, and blocks until it has them: the rules send it their
    /// connections next.
    pub fn introduce(&self, updates: &[Update]) {
        let is_new = |update: &&Update| {
            matches!(update, Update::Frontend(_, Some(_))) && !self.outbox.lock().proxy.contains_key(&update.entry())
        };
        let new: Vec<_> = updates.iter().filter(is_new).cloned().collect();
        if !new.is_empty() {
            self.publish_proxy(new, false);
            let is_pending =
                |outbox: &mut Outbox| outbox.unsent.is_some() && *self.applied.borrow() < outbox.proxy_version;
            self.was_applied.wait_while_for(&mut self.outbox.lock(), is_pending, PROXY_PATIENCE);
        }
    }

    /// Resolves once the proxy has applied the backends that were published so far.
    pub async fn confirmed(&self) {
        let (version, mut applied) = (self.outbox.lock().proxy_version, self.applied.subscribe());
        tokio::time::timeout(PROXY_PATIENCE, applied.wait_for(|applied| *applied >= version)).await.ok();
    }

    /// Connects, and again whenever the supervisor was away.
    pub async fn deliver(self, folder: PathBuf) {
        let mut pause = FIRST_PAUSE;
        loop {
            let connect = async { UnixStream::connect(socket_path(&File::open(&folder)?)).await };
            if let Ok(stream) = connect.await {
                pause = FIRST_PAUSE;
                self.send(stream).await.ok();
                self.outbox.lock().unsent = None;
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    fn take_unsent(&self) -> io::Result<Vec<u8>> {
        let (outbox, mut lines) = (&mut *self.outbox.lock(), Vec::new());
        let unsent = outbox.unsent.replace(BTreeSet::new());
        let is_first = unsent.is_none();
        for key in unsent.unwrap_or_else(|| outbox.names.keys().cloned().collect()) {
            let names = outbox.names.get(&key).cloned();
            write_line(&Line::Names { namespace: key.namespace, service: key.name, names }, &mut lines)?;
        }
        if is_first {
            write_line(&Line::Complete, &mut lines)?;
            outbox.proxy_unsent = outbox.proxy.clone();
        }
        if is_first || !outbox.proxy_unsent.is_empty() {
            let updates = std::mem::take(&mut outbox.proxy_unsent).into_values().map(Line::Proxy);
            updates.chain([Line::Apply(outbox.proxy_version)]).try_for_each(|line| write_line(&line, &mut lines))?;
        }
        Ok(lines)
    }

    async fn send(&self, mut stream: UnixStream) -> io::Result<()> {
        let (reader, mut writer) = stream.split();
        let write = async {
            loop {
                writer.write_all(&self.take_unsent()?).await?;
                self.changed.notified().await;
            }
        };
        let read = async {
            let mut replies = BufReader::new(reader).lines();
            while let Some(reply) = replies.next_line().await? {
                let Ok(Reply { applied, status }) = serde_json::from_str(&reply) else { continue };
                let _outbox = self.outbox.lock();
                self.applied.send_replace(applied);
                self.was_applied.notify_all();
                self.status.send_if_modified(|old| old.replace(status) != *old);
            }
            Ok(())
        };
        tokio::select! {
            ended = write => ended,
            ended = read => ended,
        }
    }
}

pub fn listen(folder: &Path) -> io::Result<UnixListener> {
    let folder = File::open(folder)?;
    fs::remove_file(socket_path(&folder)).ok();
    UnixListener::bind(socket_path(&folder))
}

async fn accept(listener: &UnixListener) -> UnixStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(_) => tokio::time::sleep(LONGEST_PAUSE).await,
        }
    }
}

/// The newest connection is the one that counts.
pub async fn receive(listener: UnixListener, tables: SharedTables) {
    let (mut proxy, mut next) = (Proxy::new(muster_proxy::Settings::default()), None);
    loop {
        let stream = match next {
            Some(stream) => stream,
            None => accept(&listener).await,
        };
        next = read(stream, &listener, &tables, &mut proxy).await;
    }
}

/// Ends with the connection, or gives a newer one.
async fn read(
    stream: UnixStream,
    listener: &UnixListener,
    tables: &SharedTables,
    proxy: &mut Proxy,
) -> Option<UnixStream> {
    let mut lines = BufReader::new(stream).lines();
    let (mut fresh, mut updates) = (Some(Tables::default()), Vec::new());
    let (mut applied, mut reported) = (None, Instant::now());
    loop {
        let news = async {
            tokio::time::sleep_until(reported + REPORT_PAUSE).await;
            proxy.news().await
        };
        tokio::select! {
            biased;
            line = lines.next_line() => match serde_json::from_str(&line.ok()??) {
                Ok(Line::Apply(version)) => proxy.apply(std::mem::take(&mut updates), applied.replace(version).is_none()).await,
                line => {
                    match (line, &mut fresh) {
                        (Ok(Line::Proxy(update)), _) => updates.push(update),
                        (Ok(Line::Complete), Some(_)) => *tables.write() = fresh.take(),
                        (Ok(line), Some(fresh)) => line.apply(fresh),
                        (Ok(line), None) => line.apply(tables.write().get_or_insert_default()),
                        (Err(_), _) => {}
                    }
                    continue;
                }
            },
            newer = accept(listener) => return Some(newer),
            lacks_a_port = news, if applied.is_some() => if lacks_a_port {
                proxy.apply(Vec::new(), false).await;
            },
        }
        let mut reply = Vec::new();
        write_line(&Reply { applied: applied?, status: proxy.status() }, &mut reply).ok()?;
        lines.get_mut().write_all(&reply).await.ok()?;
        reported = Instant::now();
    }
}
