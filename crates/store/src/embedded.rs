//! The default back end: one SQLite file in write-ahead mode, which syncs once for each commit.

use std::collections::HashSet;
use std::fmt::Display;
use std::fs::{File, OpenOptions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use muster_model::{Change, Object, Resource, Revision, State};
use rusqlite::{Connection, OpenFlags, params};

use crate::{Backend, DataFolder, StoreError};

const FORMAT: i64 = 1;
const FILE: &str = "state.db";
/// Held beyond what the database uses, and as much again for its log.
const RESERVE: u64 = 16 << 20;

/// Rows are keyed by revision, so that a commit appends to the tree and needs no second index.
const TABLES: &str = "
    CREATE TABLE objects (revision INTEGER PRIMARY KEY, resource TEXT NOT NULL, json BLOB NOT NULL);
    CREATE TABLE counter (revision INTEGER NOT NULL);
    INSERT INTO counter VALUES (0);";

pub struct Embedded {
    /// `None` after a failed commit: a connection that has seen a failed sync is never used again.
    open: Option<Open>,
    path: PathBuf,
    _folder: DataFolder,
}

struct Open {
    connection: Connection,
    database: File,
    log: File,
}

type Failure = Box<dyn std::error::Error>;

impl Embedded {
    pub fn new(folder: DataFolder) -> Self {
        Self { open: None, path: folder.path().join(FILE), _folder: folder }
    }

    /// Whether a data folder has an embedded store.
    pub fn exists_in(folder: &Path) -> bool {
        folder.join(FILE).exists()
    }

    /// The state at one moment, whether or not a muster is using the folder.
    pub fn snapshot(folder: &Path) -> Result<State, StoreError> {
        let path = folder.join(FILE);
        let connection = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_WRITE);
        let connection = connection.map_err(|cause| failed(&path, "open", cause))?;
        format(&connection, &path)?;
        read(&connection).map_err(|cause| failed(&path, "read", cause))
    }

    /// Whether nothing has ever been written.
    pub fn is_unused(&mut self) -> Result<bool, StoreError> {
        Ok(self.load()?.revision() == 0)
    }

    /// Fills an unused store, in one transaction.
    pub fn restore(&mut self, state: &State) -> Result<(), StoreError> {
        let changes: Vec<_> = state.everything().cloned().map(Change::added).collect();
        self.write(&changes, Some(state.revision()))
    }

    fn write(&mut self, changes: &[Change], counter: Option<Revision>) -> Result<(), StoreError> {
        let mut open = self.open.take().ok_or_else(|| failed(&self.path, "write", "it is not open"))?;
        write(&mut open.connection, changes, counter).map_err(|cause| failed(&self.path, "write", cause))?;
        // SQLite's own sync at each commit would be an fsync, which also writes the file's times.
        open.log.sync_data().map_err(|cause| failed(&self.path, "sync", cause))?;
        self.open = Some(open);
        Ok(())
    }
}

impl Backend for Embedded {
    fn load(&mut self) -> Result<State, StoreError> {
        self.open = None;
        let (connection, database) = connect(&self.path).map_err(|cause| failed(&self.path, "open", cause))?;
        let found = format(&connection, &self.path)?;
        let log = prepare(&connection, &self.path, found).map_err(|cause| failed(&self.path, "open", cause))?;
        let state = read(&connection).map_err(|cause| failed(&self.path, "read", cause))?;
        self.open = Some(Open { connection, database, log });
        Ok(state)
    }

    fn commit(&mut self, changes: &[Change]) -> Result<(), StoreError> {
        // Otherwise the newest row says how far the counter got.
        let deletion = changes.last().filter(|change| change.after().is_none());
        self.write(changes, deletion.map(Change::revision))
    }

    /// The reserve is blocks allocated past the files' ends, where nothing else on the disk can take them.
    fn keep_reserve(&mut self) -> bool {
        let Some(open) = &self.open else { return false };
        let holds = |file: &File, bytes: u64| {
            file.metadata().is_ok_and(|meta| meta.blocks() * 512 >= bytes) || can_allocate(file, bytes)
        };
        let size = open.database.metadata().map_or(0, |meta| meta.len());
        let used = || used_bytes(&open.connection).unwrap_or(size);
        holds(&open.log, RESERVE)
            && (holds(&open.database, (size + RESERVE).next_multiple_of(RESERVE / 4))
                || holds(&open.database, used() + RESERVE))
    }
}

#[cfg(target_os = "linux")]
fn can_allocate(file: &File, bytes: u64) -> bool {
    use rustix::fs::{FallocateFlags, fallocate};
    use rustix::io::Errno;
    !matches!(fallocate(file, FallocateFlags::KEEP_SIZE, 0, bytes), Err(Errno::NOSPC | Errno::DQUOT))
}

/// Elsewhere allocating would change the file's size, so there is no reserve.
#[cfg(not(target_os = "linux"))]
fn can_allocate(_: &File, _: u64) -> bool {
    true
}

fn connect(path: &Path) -> Result<(Connection, File), Failure> {
    // It holds Secrets, and SQLite would let everyone read it.
    let database = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)?;
    let connection = Connection::open(path)?;
    // All reads are served from memory, so SQLite needs little cache.
    connection.execute_batch("PRAGMA cache_size = -512;")?;
    Ok((connection, database))
}

fn format(connection: &Connection, path: &Path) -> Result<i64, StoreError> {
    match connection.pragma_query_value(None, "user_version", |row| row.get(0)) {
        Ok(found) if found > FORMAT => Err(StoreError::NewerFormat { path: path.into(), found, known: FORMAT }),
        found => found.map_err(|cause| failed(path, "open", cause)),
    }
}

fn failed(path: &Path, action: &'static str, cause: impl Display) -> StoreError {
    StoreError::Disk { action, path: path.into(), cause: cause.to_string() }
}

fn prepare(connection: &Connection, path: &Path, format: i64) -> Result<File, Failure> {
    connection.execute_batch(&format!(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = {RESERVE};"
    ))?;
    if format == 0 {
        connection.execute_batch(&format!("BEGIN; {TABLES} PRAGMA user_version = {FORMAT}; COMMIT;"))?;
    } else {
        // The log may end in a commit that was written and never synced. Copying it makes all that is read durable.
        connection.execute_batch("PRAGMA wal_checkpoint(RESTART);")?;
    }
    Ok(OpenOptions::new().write(true).open(path.with_file_name(format!("{FILE}-wal")))?)
}

fn read(connection: &Connection) -> Result<State, Failure> {
    let _one_moment = connection.unchecked_transaction()?;
    let counter: i64 = connection.query_row("SELECT revision FROM counter", [], |row| row.get(0))?;
    let mut statement = connection.prepare("SELECT revision, resource, json FROM objects")?;
    let mut rows = statement.query([])?;
    let mut objects = Vec::new();
    while let Some(row) = rows.next()? {
        let (revision, json): (i64, _) = (row.get(0)?, row.get_ref(2)?.as_blob()?);
        let object = Object::decode(Resource::named(row.get_ref(1)?.as_str()?), json);
        objects.push(object.map_err(|cause| format!("the object at revision {revision} is damaged: {cause}"))?);
    }
    Ok(State::restore(counter.try_into()?, objects))
}

fn write(connection: &mut Connection, changes: &[Change], counter: Option<Revision>) -> rusqlite::Result<()> {
    let first = changes.first().map_or(0, Change::revision);
    let replaced = || changes.iter().filter_map(|change| Some(change.before.as_ref()?.meta.resource_version));
    let superseded: HashSet<_> = replaced().filter(|revision| *revision >= first).collect();
    let transaction = connection.transaction()?;
    {
        let mut delete = transaction.prepare_cached("DELETE FROM objects WHERE revision = ?")?;
        for revision in replaced().filter(|revision| *revision < first) {
            delete.execute([revision.cast_signed()])?;
        }
        let mut insert = transaction.prepare_cached("INSERT INTO objects VALUES (?, ?, ?)")?;
        for change in changes.iter().filter(|change| !superseded.contains(&change.revision())) {
            if let Some(object) = change.after() {
                insert.execute(params![
                    change.revision().cast_signed(),
                    change.resource().as_str(),
                    &object.json()[..]
                ])?;
            }
        }
        if let Some(counter) = counter {
            let mut count = transaction.prepare_cached("UPDATE counter SET revision = ?")?;
            count.execute([counter.cast_signed()])?;
        }
    }
    transaction.commit()
}

fn used_bytes(connection: &Connection) -> rusqlite::Result<u64> {
    let query = "SELECT (page_count - freelist_count) * page_size \
                 FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    connection.query_row(query, [], |row| row.get(0)).map(i64::unsigned_abs)
}
