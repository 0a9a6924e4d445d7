//! The default back end: one SQLite file in write-ahead mode, which syncs once for each commit.

use std::collections::HashSet;
use std::fmt::Display;
use std::fs::{File, OpenOptions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use muster_model::{Change, Object, Resource, State};
use rusqlite::{Connection, params};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

use crate::{Backend, DataFolder, StoreError};

const FORMAT: i64 = 1;
const FILE: &str = "state.db";
/// Held beyond what the database uses, and as much again for its log.
const RESERVE: u64 = 16 << 20;

/// Rows are keyed by revision, so that a commit appends to the tree and needs no second index.
const TABLES: &str = "
    CREATE TABLE objects (revision INTEGER PRIMARY KEY, resource TEXT NOT NULL, json BLOB NOT NULL);
    CREATE TABLE last_deletion (revision INTEGER NOT NULL);
    INSERT INTO last_deletion VALUES (0);";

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

    fn failed(&self, action: &'static str, cause: impl Display) -> StoreError {
        StoreError::Disk { action, path: self.path.clone(), cause: cause.to_string() }
    }
}

impl Backend for Embedded {
    fn load(&mut self) -> Result<State, StoreError> {
        self.open = None;
        let (connection, database, found) = connect(&self.path).map_err(|cause| self.failed("open", cause))?;
        if found > FORMAT {
            return Err(StoreError::NewerFormat { path: self.path.clone(), found, known: FORMAT });
        }
        let log = prepare(&connection, &self.path, found).map_err(|cause| self.failed("open", cause))?;
        let state = read(&connection).map_err(|cause| self.failed("read", cause))?;
        self.open = Some(Open { connection, database, log });
        Ok(state)
    }

    fn commit(&mut self, changes: &[Change]) -> Result<(), StoreError> {
        let mut open = self.open.take().ok_or_else(|| self.failed("write", "it is not open"))?;
        write(&mut open.connection, changes).map_err(|cause| self.failed("write", cause))?;
        self.open = Some(open);
        Ok(())
    }

    /// The reserve is blocks allocated past the files' ends, where nothing else on the disk can take them.
    fn keep_reserve(&mut self) -> bool {
        let Some(open) = &self.open else { return false };
        let holds = |file: &File, bytes: u64| {
            file.metadata().is_ok_and(|meta| meta.blocks() * 512 >= bytes)
                || !matches!(fallocate(file, FallocateFlags::KEEP_SIZE, 0, bytes), Err(Errno::NOSPC | Errno::DQUOT))
        };
        let size = open.database.metadata().map_or(0, |meta| meta.len());
        let used = || used_bytes(&open.connection).unwrap_or(size);
        holds(&open.log, RESERVE)
            && (holds(&open.database, (size + RESERVE).next_multiple_of(RESERVE / 4))
                || holds(&open.database, used() + RESERVE))
    }
}

fn connect(path: &Path) -> Result<(Connection, File, i64), Failure> {
    // It holds Secrets, and SQLite would let everyone read it.
    let database = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)?;
    let connection = Connection::open(path)?;
    // With the file to itself, SQLite needs no shared memory. All reads are served from memory, so it needs little cache.
    connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_size = -512;")?;
    let format = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    Ok((connection, database, format))
}

fn prepare(connection: &Connection, path: &Path, format: i64) -> Result<File, Failure> {
    connection.execute_batch(&format!(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = {RESERVE};"
    ))?;
    if format == 0 {
        connection.execute_batch(&format!("BEGIN; {TABLES} PRAGMA user_version = {FORMAT}; COMMIT;"))?;
    }
    Ok(OpenOptions::new().write(true).open(path.with_file_name(format!("{FILE}-wal")))?)
}

fn read(connection: &Connection) -> Result<State, Failure> {
    let last_deletion: i64 = connection.query_row("SELECT revision FROM last_deletion", [], |row| row.get(0))?;
    let mut statement = connection.prepare("SELECT revision, resource, json FROM objects")?;
    let mut rows = statement.query([])?;
    let mut objects = Vec::new();
    while let Some(row) = rows.next()? {
        let (revision, json): (i64, Vec<u8>) = (row.get(0)?, row.get(2)?);
        let object = Object::decode(Resource::named(row.get_ref(1)?.as_str()?), json.into());
        objects.push(object.map_err(|cause| format!("the object at revision {revision} is damaged: {cause}"))?);
    }
    Ok(State::restore(last_deletion.try_into()?, objects))
}

fn write(connection: &mut Connection, changes: &[Change]) -> rusqlite::Result<()> {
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
        // Otherwise the newest row says how far the counter got.
        if let Some(deletion) = changes.last().filter(|change| change.after().is_none()) {
            let mut count = transaction.prepare_cached("UPDATE last_deletion SET revision = ?")?;
            count.execute([deletion.revision().cast_signed()])?;
        }
    }
    transaction.commit()
}

fn used_bytes(connection: &Connection) -> rusqlite::Result<u64> {
    let query = "SELECT (page_count - freelist_count) * page_size \
                 FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    connection.query_row(query, [], |row| row.get(0)).map(i64::unsigned_abs)
}
