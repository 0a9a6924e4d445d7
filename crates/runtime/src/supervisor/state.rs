//! What the supervisor knows. An upgrade hands over all of it; only records and exits also go to disk.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::cgroup::Placement;
use crate::kernel::Held;
use crate::launch::Program;
use crate::layout::Layout;
use crate::log::Position;
use crate::protocol::SandboxEntry;
use crate::{Container, ContainerId, ErrorKind, Exit, Processes, Result};

pub const SANDBOX_FILE: &str = "record";
pub const CONTAINER_FILE: &str = "status.json";

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    pub sandboxes: BTreeMap<String, SandboxState>,
    /// Children other than containers that are yet to be reaped.
    pub strays: BTreeSet<i32>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct SandboxState {
    pub record: String,
    pub shared: Option<Shared>,
    pub containers: BTreeMap<String, ContainerState>,
}

/// What makes a sandbox alive.
#[derive(Clone, Serialize, Deserialize)]
pub struct Shared {
    pub hostname: String,
    pub network: Option<Held>,
    pub host_name: Option<Held>,
    pub ipc: Option<Held>,
    pub processes: Processes,
    /// The pid and pidfd of the process that keeps a shared PID namespace.
    pub holder: Option<(i32, Held)>,
}

#[derive(Serialize, Deserialize)]
pub struct ContainerState {
    pub status: Container,
    pub run: Option<Arc<Run>>,
    /// Where its standard input is written, while that is open.
    pub input: Option<Held>,
}

/// A container while it runs.
#[derive(Serialize, Deserialize)]
pub struct Run {
    pub process: Held,
    pub program: Program,
    pub placement: Placement,
    pub oom_score_adjust: i32,
    pub layers: Vec<String>,
    /// The terminal, or the pipes of standard output and error.
    pub outputs: Vec<Held>,
    pub stdin_once: bool,
    #[serde(skip)]
    pub progress: watch::Sender<Progress>,
}

#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub logged: Position,
    pub exit_code: Option<i32>,
}

impl State {
    /// After a start without a handover, when nothing runs.
    pub fn load(layout: &Layout) -> Self {
        let mut state = Self::default();
        for id in names_in(&layout.pods()) {
            let folder = layout.pods().join(&id);
            let mut sandbox = SandboxState {
                record: fs::read_to_string(folder.join(SANDBOX_FILE)).unwrap_or_default(),
                ..Default::default()
            };
            for name in names_in(&folder.join("containers")) {
                let file = folder.join("containers").join(&name).join(CONTAINER_FILE);
                let Ok(mut status) = serde_json::from_slice::<Container>(&fs::read(&file).unwrap_or_default()) else {
                    continue;
                };
                if status.exit.is_none() {
                    let at = SystemTime::now();
                    status.exit =
                        Some(Exit { code: 137, at, out_of_memory: false, lost: true, message: String::new() });
                    save_status(layout, &status);
                }
                sandbox.containers.insert(name, ContainerState { status, run: None, input: None });
            }
            state.sandboxes.insert(id, sandbox);
        }
        state
    }

    pub fn running(&self) -> impl Iterator<Item = (&ContainerId, &Arc<Run>)> {
        let containers = self.sandboxes.values().flat_map(|sandbox| sandbox.containers.values());
        containers.filter_map(|container| Some((&container.status.id, container.run.as_ref()?)))
    }

    pub fn shared(&mut self, sandbox: &str) -> Result<&mut Shared> {
        let shared = self.sandboxes.get_mut(sandbox).and_then(|sandbox| sandbox.shared.as_mut());
        shared.ok_or_else(|| ErrorKind::NotFound.because("the pod's sandbox is not running"))
    }

    pub fn container(&mut self, id: &ContainerId) -> Result<&mut ContainerState> {
        let container = self.sandboxes.get_mut(&id.sandbox).and_then(|sandbox| sandbox.containers.get_mut(&id.name));
        container.ok_or_else(|| ErrorKind::NotFound.because(format!("container {} does not exist", id.name)))
    }

    pub fn run(&mut self, id: &ContainerId) -> Result<Arc<Run>> {
        let run = self.container(id)?.run.clone();
        run.ok_or_else(|| ErrorKind::NotFound.because(format!("container {} is not running", id.name)))
    }

    pub fn entry(&self, id: &str) -> SandboxEntry {
        let absent = SandboxState::default();
        let SandboxState { record, shared, containers } = self.sandboxes.get(id).unwrap_or(&absent);
        let containers = containers.values().map(|container| container.status.clone()).collect();
        SandboxEntry { id: id.into(), record: record.clone(), alive: shared.is_some(), containers }
    }
}

pub fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok())
}

pub fn save_status(layout: &Layout, status: &Container) {
    if let (Ok(folder), Ok(bytes)) = (layout.container(&status.id), serde_json::to_vec(status)) {
        save(&folder.join(CONTAINER_FILE), &bytes);
    }
}

/// The copy on disk matters only after the supervisor's end, so a full disk fails no request.
pub fn save(file: &Path, bytes: &[u8]) {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    // An exchange, since ext4 writes a file out at once when it is renamed over another.
    let staged = file.with_extension("new");
    if fs::write(&staged, bytes).is_ok() {
        let _ = match renameat_with(CWD, &staged, CWD, file, RenameFlags::EXCHANGE) {
            Ok(()) => fs::remove_file(&staged),
            Err(_) => fs::rename(&staged, file),
        };
    }
}
