//! The node's copy of what it may see, and the file that carries it over a restart.
//!
//! The copy counts revisions of its own, so the agent meets no gap and no step back when the link or the server changes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use muster_model::{Change, Key, Ledger, Object, Resource, Revision, State, Text};
use muster_server::write_private;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::wire::Item;

const FILE_NAME: &str = "view.jsonl";
/// The file is written anew once it has grown by its first size and this.
const SLACK_BYTES: usize = 1 << 20;

/// A line of the file. It is appended before it takes effect, so the file never lags behind the containers.
#[derive(Serialize, Deserialize)]
enum Line {
    /// The machine's boot id.
    Boot(String),
    Items {
        items: Vec<Item>,
        whole: bool,
    },
    Token(TokenKey, String),
}

/// A pod's uid, and the audiences.
pub type TokenKey = (Text, Vec<Text>);

pub struct View {
    ledger: Ledger,
    /// Each object's version on the server.
    versions: BTreeMap<Key, Revision>,
    /// The last token of each pod, with which a container can restart while the node is cut off.
    tokens: BTreeMap<TokenKey, String>,
    path: PathBuf,
    /// With the bytes that may still be appended.
    file: Option<(File, usize)>,
}

fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

/// The cluster as the joined node of this data folder last saw it.
pub fn saved_view(folder: &Path) -> Option<State> {
    Some(View::load(folder).state().clone()).filter(|state| state.revision() > 0)
}

/// For a node that is down: the view holds Secrets, and pods that may have moved by the time that it is up again.
pub fn forget_view(folder: &Path) {
    fs::remove_file(folder.join(FILE_NAME)).ok();
}

impl View {
    pub fn load(folder: &Path) -> Self {
        let path = folder.join(FILE_NAME);
        let (saved, mut rebooted) = (fs::read(&path).unwrap_or_default(), false);
        let mut view =
            Self { ledger: Ledger::default(), versions: BTreeMap::new(), tokens: BTreeMap::new(), path, file: None };
        for line in serde_json::Deserializer::from_slice(&saved).into_iter().map_while(Result::ok) {
            rebooted |= matches!(&line, Line::Boot(id) if *id != boot_id());
            view.take(line);
        }
        // While the machine was off, an ordinal may have been given to another. So it waits for a server's word.
        let state = view.state().clone();
        let is_ordinal = |pod: &Object| pod.meta.controller().is_some_and(|owner| owner.kind == "StatefulSet");
        state.all(Resource::Pods).filter(|pod| rebooted && is_ordinal(pod)).for_each(|pod| view.remove(&pod.key));
        view.ledger.take_changes();
        view
    }

    pub fn state(&self) -> &State {
        self.ledger.state()
    }

    /// The server's version of `object`, unless the copy has a newer one.
    pub fn version(&self, object: &Object) -> Option<Revision> {
        self.state().get(&object.key).filter(|own| own.meta.resource_version == object.meta.resource_version)?;
        self.versions.get(&object.key).copied()
    }

    pub fn token(&self, key: &TokenKey) -> Option<String> {
        self.tokens.get(key).cloned()
    }

    pub fn keep_token(&mut self, pod: &Object, audiences: Vec<Text>, token: String) {
        if self.state().get(&pod.key).is_some_and(|own| own.meta.uid == pod.meta.uid) {
            self.record(Line::Token((pod.meta.uid.clone(), audiences), token));
        }
    }

    pub fn commit(&mut self, items: Vec<Item>, whole: bool) -> Vec<Change> {
        self.record(Line::Items { items, whole });
        self.ledger.take_changes()
    }

    fn record(&mut self, line: Line) {
        let encoded = encode(&line);
        let appended = self.file.take().and_then(|(mut file, room)| {
            let room = room.checked_sub(encoded.len())?;
            file.write_all(&encoded).ok().map(|()| (file, room))
        });
        self.take(line);
        self.file = appended.or_else(|| {
            // An old view is worse than none.
            let failed = |error: &io::Error| {
                if fs::remove_file(&self.path).is_ok() {
                    tracing::warn!("cannot write {}, so a restart will need a server: {error}", self.path.display());
                }
            };
            self.rewrite().inspect_err(failed).ok()
        });
    }

    fn rewrite(&self) -> io::Result<(File, usize)> {
        let item = |(key, version): (&Key, &Revision)| {
            Item::new(key, *version, self.state().get(key).map(|own| own.json()).as_deref())
        };
        let items = Line::Items { items: self.versions.iter().map(item).collect(), whole: true };
        let tokens = self.tokens.iter().map(|(key, token)| Line::Token(key.clone(), token.clone()));
        let lines: Vec<_> =
            [Line::Boot(boot_id()), items].into_iter().chain(tokens).map(|line| encode(&line)).collect();
        let content = lines.concat();
        write_private(&self.path, &content, false)?;
        Ok((File::options().append(true).open(&self.path)?, content.len() + SLACK_BYTES))
    }

    fn take(&mut self, line: Line) {
        match line {
            Line::Boot(_) => {}
            Line::Token(key, token) => _ = self.tokens.insert(key, token),
            Line::Items { items, whole } => {
                let mut gone: BTreeSet<Key> = self.versions.keys().take_while(|_| whole).cloned().collect();
                for Item { name, version, object } in items {
                    let key = name.key();
                    gone.remove(&key);
                    match object.and_then(|object| serde_json::from_str::<Value>(object.get()).ok()) {
                        Some(object) if object["metadata"].is_object() => self.put(key, version, object),
                        _ => self.remove(&key),
                    }
                }
                gone.iter().for_each(|key| self.remove(key));
            }
        }
    }

    fn put(&mut self, key: Key, version: Revision, object: Value) {
        if self.state().get(&key).is_some_and(|own| object["metadata"]["uid"] != *own.meta.uid) {
            self.remove(&key);
        }
        if self.versions.insert(key.clone(), version) != Some(version) {
            self.ledger.put(key.resource, object);
        }
    }

    fn remove(&mut self, key: &Key) {
        let Some(last) = self.state().get(key).cloned() else { return };
        self.versions.remove(key);
        self.tokens.retain(|(pod, _), _| *pod != last.meta.uid);
        self.ledger.remove(&last);
    }
}

fn encode(line: &Line) -> Vec<u8> {
    let mut encoded = serde_json::to_vec(line).unwrap_or_default();
    encoded.push(b'\n');
    encoded
}
