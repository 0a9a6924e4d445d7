//! Who wrote what, and when: one JSON line for each write, exec, attach and port-forward. No line has a body.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use http::header::USER_AGENT;
use muster_kinds::Kind;
use muster_model::{Ref, Text, Time, User};
use parking_lot::Mutex;
use serde::Serialize;

use crate::call::Call;
use crate::reviews;

const FILE_BYTES: u64 = 16 << 20;
/// Kept beside the current file, as `audit.log.1` and so on.
const OLD_FILES: u32 = 3;
const MOST_WAITING: usize = 32 * 1024;
/// Entries gather for this long, so that a busy server writes seldom.
const GATHERING: Duration = Duration::from_millis(100);
/// No valid name is longer, and a client must not be able to flush out the log with a few requests.
const LONGEST_TEXT: usize = 256;
/// Stands for the reply to a client that left before it came. The write may still have happened.
const CLIENT_LEFT: u16 = 499;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    #[serde(serialize_with = "with_micros")]
    time: Time,
    user: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    impersonating: Option<Text>,
    source: IpAddr,
    user_agent: Text,
    verb: &'static str,
    group: Text,
    resource: Text,
    #[serde(skip_serializing_if = "str::is_empty")]
    subresource: Text,
    namespace: Text,
    name: Text,
    code: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    replicas: Option<Replicas>,
    /// The object before and after, kept until the writing thread reads the replicas from them.
    #[serde(skip)]
    scalable: Option<(Arc<Kind>, Option<Ref>, Ref)>,
}

#[derive(Serialize)]
struct Replicas {
    from: Option<i64>,
    to: Option<i64>,
}

fn with_micros<S: serde::Serializer>(time: &Time, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&time.with_micros())
}

/// The entry of a request that is under way. It is logged when dropped, so also if the client leaves.
pub(crate) struct Pending(Arc<AuditLog>, Option<Entry>);

impl Pending {
    /// `None` for reads, reviews, and what machines write all day: leases, events and the status of pods and nodes.
    pub fn start(call: &Call, actor: Arc<User>) -> Option<Self> {
        let route = &call.route;
        let is_session = matches!(route.subresource.as_str(), "exec" | "attach" | "portforward");
        let is_routine = match (route.group.as_str(), route.plural.as_str()) {
            ("coordination.k8s.io", "leases") | ("" | "events.k8s.io", "events") => !call.verb.starts_with("delete"),
            ("", "pods" | "nodes") => route.subresource == "status",
            (group, _) => reviews::GROUPS.contains(&group),
        };
        if is_routine || (matches!(call.verb, "get" | "list" | "watch") && !is_session) {
            return None;
        }
        let short = |text: &str| Text::new(&text[..text.floor_char_boundary(LONGEST_TEXT)]);
        let entry = Entry {
            time: call.now,
            user: actor.username.clone(),
            impersonating: (!Arc::ptr_eq(&actor, &call.user)).then(|| short(&call.user.username)),
            source: call.peer.address.ip(),
            user_agent: short(call.header(USER_AGENT)),
            verb: call.verb,
            group: short(&route.group),
            resource: short(&route.plural),
            subresource: short(&route.subresource),
            namespace: short(&route.namespace),
            name: short(&route.name),
            code: CLIENT_LEFT,
            replicas: None,
            scalable: None,
        };
        Some(Self(call.server.audit.clone(), Some(entry)))
    }

    pub fn set_code(&mut self, code: u16) {
        if let Some(entry) = &mut self.1 {
            entry.code = code;
        }
    }

    pub fn set_written(&mut self, kind: &Arc<Kind>, before: Option<&Ref>, after: &Ref) {
        if let Some(entry) = &mut self.1 {
            entry.name = after.key.name.clone();
            entry.scalable = kind.scale.is_some().then(|| (kind.clone(), before.cloned(), after.clone()));
        }
    }

    pub fn discard(mut self) {
        self.1 = None;
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if let Some(entry) = self.1.take() {
            self.0.push(entry);
        }
    }
}

pub(crate) struct AuditLog {
    waiting: Mutex<Vec<Entry>>,
    /// Held while writing, which keeps the lines in order.
    path: Mutex<PathBuf>,
    lost: AtomicUsize,
}

impl AuditLog {
    pub fn new(path: PathBuf) -> Self {
        Self { waiting: Mutex::default(), path: Mutex::new(path), lost: AtomicUsize::new(0) }
    }

    pub fn lost(&self) -> usize {
        self.lost.load(Ordering::Relaxed)
    }

    fn push(self: &Arc<Self>, entry: Entry) {
        let mut waiting = self.waiting.lock();
        if waiting.len() >= MOST_WAITING {
            self.lost.fetch_add(1, Ordering::Relaxed);
            return;
        }
        waiting.push(entry);
        let is_first = waiting.len() == 1;
        drop(waiting);
        if is_first && let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let log = self.clone();
            runtime.spawn_blocking(move || {
                std::thread::sleep(GATHERING);
                log.flush();
            });
        }
    }

    pub fn flush(&self) {
        let path = self.path.lock();
        let entries = std::mem::take(&mut *self.waiting.lock());
        let count = entries.len();
        if let Err(error) = lines(entries).and_then(|lines| append(&path, &lines, FILE_BYTES))
            && self.lost.fetch_add(count, Ordering::Relaxed) == 0
        {
            tracing::warn!(path = %path.display(), %error, "cannot write the audit log");
        }
    }
}

fn lines(entries: Vec<Entry>) -> io::Result<Vec<u8>> {
    let mut lines = Vec::new();
    for mut entry in entries {
        if let Some((kind, before, after)) = entry.scalable.take() {
            let count = |object: Ref| {
                kind.read_scale(&kind.from_stored(&object))
                    .ok()
                    .map(|scale| scale["spec"]["replicas"].as_i64().unwrap_or(0))
            };
            let (from, to) = (before.and_then(count), count(after));
            entry.replicas = (from != to).then_some(Replicas { from, to });
        }
        serde_json::to_writer(&mut lines, &entry)?;
        lines.push(b'\n');
    }
    Ok(lines)
}

fn append(path: &std::path::Path, lines: &[u8], file_bytes: u64) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|file| file.len() + lines.len() as u64 > file_bytes) {
        let numbered =
            |number| if number == 0 { path.to_owned() } else { path.with_added_extension(format!("{number}")) };
        for number in (0..OLD_FILES).rev().filter(|number| numbered(*number).exists()) {
            fs::rename(numbered(number), numbered(number + 1))?;
        }
    }
    OpenOptions::new().create(true).append(true).mode(0o600).open(path)?.write_all(lines)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_newest_files_are_kept() {
        let folder = tempfile::tempdir().unwrap();
        for line in 0..10 {
            append(&folder.path().join("audit.log"), format!("{line}\n").as_bytes(), 4).unwrap();
        }
        let read = |name| fs::read_to_string(folder.path().join(name)).ok();
        let kept = ["audit.log", "audit.log.3", "audit.log.4"].map(read);
        assert_eq!(kept, [Some("8\n9\n".into()), Some("2\n3\n".into()), None]);
    }
}
