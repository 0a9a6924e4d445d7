//! Copies tables from `muster up` to the supervisor, as lines of JSON.
//!
//! A connection starts with every entry and then `Complete`; only at that mark does the receiver give up the tables
//! it has. After it, each line replaces one entry. A line that the receiver does not know is skipped, so the two ends
//! may be of different versions.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use muster_model::{Key, Text};
use muster_services::{ServiceNames, Zone};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Notify;

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
enum Line {
    Names { namespace: Text, service: Text, names: Option<ServiceNames> },
    Complete,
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
            Self::Complete => {}
        }
    }

    fn write(&self, lines: &mut Vec<u8>) -> io::Result<()> {
        serde_json::to_writer(&mut *lines, self)?;
        lines.push(b'\n');
        Ok(())
    }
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
}

#[derive(Default)]
struct Outbox {
    names: BTreeMap<Key, ServiceNames>,
    /// `None` while nobody is connected.
    unsent: Option<BTreeSet<Key>>,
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
            Line::Names { namespace: key.namespace, service: key.name, names }.write(&mut lines)?;
        }
        if is_first {
            Line::Complete.write(&mut lines)?;
        }
        Ok(lines)
    }

    async fn send(&self, mut stream: UnixStream) -> io::Result<()> {
        loop {
            stream.write_all(&self.take_unsent()?).await?;
            tokio::select! {
                () = self.changed.notified() => {}
                byte = stream.read_u8() => drop(byte?),
            }
        }
    }
}

pub fn listen(folder: &Path) -> io::Result<UnixListener> {
    let folder = File::open(folder)?;
    fs::remove_file(socket_path(&folder)).ok();
    UnixListener::bind(socket_path(&folder))
}

/// The newest connection is the one that counts.
pub async fn receive(listener: UnixListener, tables: SharedTables) {
    let mut readers = tokio::task::JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                readers.shutdown().await;
                readers.spawn(read(stream, tables.clone()));
            }
            Err(_) => tokio::time::sleep(LONGEST_PAUSE).await,
        }
    }
}

async fn read(stream: UnixStream, tables: SharedTables) {
    let mut lines = BufReader::new(stream).lines();
    let mut fresh = Some(Tables::default());
    while let Ok(Some(line)) = lines.next_line().await {
        match (serde_json::from_str(&line), &mut fresh) {
            (Ok(Line::Complete), Some(_)) => *tables.write() = fresh.take(),
            (Ok(line), Some(fresh)) => line.apply(fresh),
            (Ok(line), None) => line.apply(tables.write().get_or_insert_default()),
            (Err(_), _) => {}
        }
    }
}
