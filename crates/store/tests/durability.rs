use std::path::Path;
use std::sync::mpsc::{Receiver, Sender, channel};

use muster_model::{Change, ChangeKind, Ledger, Ref, Resource, State};
use muster_store::{Backend, DataFolder, Embedded, Expired, Hooks, Journal, Store, StoreError};
use serde_json::json;

/// The embedded back end, with each sync announced and then held until the test lets it pass or fail.
struct Gated {
    disk: Embedded,
    syncing: Sender<usize>,
    verdicts: Receiver<bool>,
}

impl Backend for Gated {
    fn load(&mut self) -> Result<State, StoreError> {
        self.disk.load()
    }

    fn commit(&mut self, changes: &[Change]) -> Result<(), StoreError> {
        self.syncing.send(changes.len()).unwrap();
        if self.verdicts.recv().unwrap() {
            return self.disk.commit(changes);
        }
        Err(StoreError::Disk { action: "write", path: "state.db".into(), cause: "fsync failed".into() })
    }

    fn keep_reserve(&mut self) -> bool {
        self.disk.keep_reserve()
    }
}

fn disk(folder: &Path) -> Embedded {
    Embedded::new(DataFolder::lock(folder).unwrap())
}

struct Writer {
    journal: Journal,
    store: Store,
    ledger: Ledger,
    reloads: Receiver<()>,
}

impl Writer {
    fn open(backend: impl Backend) -> Self {
        let (reloaded, reloads) = channel();
        let (journal, store) = Journal::open(
            backend,
            Hooks { on_reload: Box::new(move || reloaded.send(()).unwrap()), on_churn: Box::new(|| ()) },
        )
        .unwrap();
        Self { ledger: Ledger::new(store.state()), journal, store, reloads }
    }

    fn gated(folder: &Path) -> (Self, Receiver<usize>, Sender<bool>) {
        let ((syncing, syncs), (verdict, verdicts)) = (channel(), channel());
        (Self::open(Gated { disk: disk(folder), syncing, verdicts }), syncs, verdict)
    }

    fn put(&mut self, resource: Resource, name: &str, data: &str) -> Ref {
        self.ledger.put(resource, json!({"metadata": {"name": name}, "data": data}))
    }

    fn append(&mut self) -> Receiver<bool> {
        let (answer, answered) = channel();
        let waiter = Box::new(move |result: Result<(), StoreError>| _ = answer.send(result.is_ok()));
        self.journal.append(self.ledger.take_changes(), self.ledger.state(), vec![waiter]);
        answered
    }

    fn write(&mut self, name: &str) -> Receiver<bool> {
        self.put(Resource::ConfigMaps, name, "");
        self.append()
    }

    fn visible(&self) -> Vec<String> {
        self.store.state().everything().map(|object| object.name().to_owned()).collect()
    }
}

#[test]
fn writes_made_during_a_sync_share_the_next_and_none_shows_before_it() {
    let folder = tempfile::tempdir().unwrap();
    let (mut writer, syncs, verdict) = Writer::gated(folder.path());
    let first = writer.write("first");
    assert_eq!(syncs.recv(), Ok(1));
    let later: Vec<_> = (0..100).map(|n| writer.write(&format!("later-{n}"))).collect();
    assert!(writer.visible().is_empty() && first.try_recv().is_err());

    verdict.send(true).unwrap();
    assert_eq!((first.recv(), syncs.recv()), (Ok(true), Ok(100)));
    assert_eq!(writer.visible(), ["first"]);
    verdict.send(true).unwrap();
    assert!(later.iter().all(|answer| answer.recv() == Ok(true)));
    drop(writer);
    assert_eq!(syncs.iter().count(), 0, "101 writes took two syncs");
}

#[tokio::test]
async fn a_failed_sync_fails_all_that_built_on_it_and_is_not_retried() {
    let folder = tempfile::tempdir().unwrap();
    let (mut writer, syncs, verdict) = Writer::gated(folder.path());
    verdict.send(true).unwrap();
    assert_eq!((writer.write("kept").recv(), syncs.recv()), (Ok(true), Ok(1)));
    let (_, mut watch) = writer.store.follow(&[Resource::ConfigMaps]);

    let lost = writer.write("lost");
    syncs.recv().unwrap();
    let (queued, refusal) = (writer.write("queued"), writer.append());
    verdict.send(false).unwrap();
    writer.reloads.recv().unwrap();
    let unaware = writer.write("unaware");
    assert_eq!([lost, queued, refusal, unaware].map(|answer| answer.recv().unwrap()), [false; 4]);
    assert!(watch.next().await.is_none());

    writer.ledger = Ledger::new(writer.journal.take_reloaded().unwrap());
    verdict.send(true).unwrap();
    assert_eq!((writer.write("next").recv(), syncs.recv()), (Ok(true), Ok(1)));
    assert_eq!(writer.visible(), ["kept", "next"]);
}

#[test]
fn objects_and_the_revision_survive_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = Writer::open(disk(folder.path()));
    writer.put(Resource::Secrets, "a", "old");
    let gone = writer.put(Resource::named("widgets.example.com"), "gone", "");
    writer.append().recv().unwrap();
    writer.put(Resource::Secrets, "a", "passing");
    let kept = writer.put(Resource::Secrets, "a", "new");
    writer.ledger.remove(&gone);
    writer.append().recv().unwrap();
    drop(writer);

    let state = Writer::open(disk(folder.path())).store.state();
    assert_eq!(state.everything().map(|object| object.json()).collect::<Vec<_>>(), [kept.json()]);
    assert_eq!(state.revision(), 5);
}

#[tokio::test]
async fn a_watch_resumes_from_history_until_its_own_resource_has_lost_some() {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = Writer::open(disk(folder.path()));
    let (_, mut stalled) = writer.store.follow(&[Resource::ConfigMaps]);
    let megabyte = "x".repeat(1 << 20);
    for _ in 0..14 {
        (0..5).for_each(|_| _ = writer.put(Resource::ConfigMaps, "busy", &megabyte));
        writer.append().recv().unwrap();
    }
    let quiet = writer.put(Resource::Secrets, "quiet", "");
    writer.ledger.remove(&quiet);
    writer.append().recv().unwrap();

    assert!(stalled.next().await.is_none());
    assert!(matches!(writer.store.watch(Resource::ConfigMaps, None, 1), Err(Expired { asked: 1, .. })));
    let mut watch = writer.store.watch(Resource::Secrets, None, 1).unwrap();
    assert_eq!(watch.caught_up_to(), None);
    let seen: Vec<_> =
        watch.next().await.unwrap().changes.iter().map(|change| (change.kind, change.revision())).collect();
    assert_eq!(seen, [(ChangeKind::Added, 71), (ChangeKind::Deleted, 72)]);
    assert_eq!(watch.caught_up_to(), Some(72));
}

#[test]
fn a_folder_in_use_or_from_a_newer_format_is_refused_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let writer = Writer::open(disk(folder.path()));
    assert!(matches!(DataFolder::lock(folder.path()), Err(StoreError::InUse(_))));
    drop(writer);

    let file = folder.path().join("state.db");
    rusqlite::Connection::open(&file).unwrap().pragma_update(None, "user_version", 2).unwrap();
    let before = std::fs::read(&file).unwrap();
    assert!(matches!(disk(folder.path()).load(), Err(StoreError::NewerFormat { found: 2, known: 1, .. })));
    assert_eq!(std::fs::read(&file).unwrap(), before);
}
