//! A node for one test, with a pod named `pod`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use muster_runtime::*;
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::thread::UnshareFlags;
use tempfile::TempDir;
use tokio::io::AsyncReadExt;

pub const MUSTER: &str = env!("CARGO_BIN_EXE_muster");
pub const IDLE: &str = "trap 'exit 0' TERM; echo up; sleep 600 & wait";

pub struct Node {
    pub runtime: Runtime,
    pub events: Option<Events>,
    pub data_dir: PathBuf,
    pub scratch: PathBuf,
}

/// Shuts the node down even when the test fails.
struct Folder(TempDir);

impl Folder {
    /// Too long for a socket address, and with what mount options and tables give a meaning.
    fn data_dir(&self) -> PathBuf {
        self.0.path().join(format!("a:b,c \\{}", "x".repeat(100)))
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let result = threads().block_on(Runtime::shut_down(&self.data_dir()));
        assert!(result.is_ok() || std::thread::panicking(), "{result:?}");
    }
}

fn threads() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

pub fn with_node(test: impl AsyncFnOnce(&mut Node) + Send) {
    with_prepared_node(|| {}, test);
}

/// `prepare` runs in the new namespaces, before the node starts.
#[allow(unsafe_code)]
pub fn with_prepared_node(prepare: impl FnOnce() + Send, test: impl AsyncFnOnce(&mut Node) + Send) {
    let run = || {
        // SAFETY: the descriptor table stays shared.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET | UnshareFlags::NEWNS) }
            .expect("these tests need root");
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
        prepare();
        let folder = Folder(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        let scratch = folder.0.path().join("scratch");
        std::fs::create_dir(&scratch).unwrap();
        let whole = async {
            let (runtime, events) = open(&folder.data_dir(), Path::new(MUSTER)).await;
            runtime.create_sandbox(sandbox("pod")).await.unwrap();
            test(&mut Node { runtime, events, data_dir: folder.data_dir(), scratch }).await;
        };
        threads()
            .block_on(async { tokio::time::timeout(Duration::from_secs(180), whole).await.expect("the test hangs") });
    };
    std::thread::scope(|scope| drop(scope.spawn(run)));
}

async fn open(data_dir: &Path, executable: &Path) -> (Runtime, Option<Events>) {
    let settings = Settings { data_dir: data_dir.into(), executable: Some(executable.into()), ..Settings::default() };
    let (runtime, events) = Runtime::open(settings).await.unwrap();
    (runtime, Some(events))
}

pub fn sandbox(id: &str) -> SandboxSpec {
    SandboxSpec { id: id.into(), hostname: format!("{id}-host"), record: format!("{id}-record"), ..Default::default() }
}

pub fn mount(source: impl Into<PathBuf>, target: &str) -> Mount {
    Mount { source: source.into(), target: target.into(), ..Mount::default() }
}

pub fn words(text: &[&str]) -> Vec<String> {
    text.iter().map(ToString::to_string).collect()
}

/// An empty image with this machine's programs mounted into it.
pub fn shell(name: &str, script: &str) -> ContainerSpec {
    let folders = ["/bin", "/sbin", "/lib", "/lib64", "/usr"].into_iter().filter(|folder| Path::new(folder).exists());
    ContainerSpec {
        id: ContainerId { sandbox: "pod".into(), name: name.into() },
        command: words(&["sh", "-c", script]),
        mounts: folders.map(|folder| Mount { read_only: true, ..mount(folder, folder) }).collect(),
        ..ContainerSpec::default()
    }
}

pub async fn text(mut output: Output) -> String {
    let mut text = String::new();
    output.read_to_string(&mut text).await.unwrap();
    text
}

impl Node {
    pub async fn reopen(&mut self, executable: &Path) {
        self.events = None;
        (self.runtime, self.events) = open(&self.data_dir, executable).await;
    }

    pub async fn next_event(&mut self) -> Event {
        self.events.as_mut().unwrap().next().await
    }

    /// Returns once it has written something.
    pub async fn start(&self, spec: ContainerSpec) -> Container {
        let container = self.runtime.start_container(spec).await.unwrap();
        self.follow(&container.id).await.read_u8().await.unwrap();
        container
    }

    pub async fn follow(&self, id: &ContainerId) -> Output {
        self.runtime.logs(id, LogOptions { follow: true, ..LogOptions::default() }).await.unwrap()
    }

    pub async fn status(&self, id: &ContainerId) -> Container {
        let sandboxes = self.runtime.list().await.unwrap();
        sandboxes.into_iter().flat_map(|sandbox| sandbox.containers).find(|container| container.id == *id).unwrap()
    }

    pub async fn finish(&self, id: &ContainerId) -> (Exit, String) {
        let output = text(self.follow(id).await).await;
        (self.status(id).await.exit.unwrap(), output)
    }

    /// Runs a container that must succeed, and removes it.
    pub async fn output_of(&self, spec: ContainerSpec) -> String {
        let id = self.runtime.start_container(spec).await.unwrap().id;
        let (exit, output) = self.finish(&id).await;
        assert_eq!(exit.code, 0, "{output}");
        self.runtime.remove_container(&id).await.unwrap();
        output
    }

    pub async fn exec(&self, id: &ContainerId, script: &str) -> String {
        let stdio = Stdio { stdout: true, ..Stdio::default() };
        let session =
            self.runtime.exec(id, words(&["sh", "-c", &format!("exec 2>&1; {script}")]), stdio).await.unwrap();
        let output = text(session.stdout.unwrap()).await;
        assert_eq!(session.exit.await.unwrap(), 0, "{output}");
        output
    }

    pub async fn refusal(&self, spec: ContainerSpec) -> (ErrorKind, String) {
        let error = self.runtime.start_container(spec).await.unwrap_err();
        (error.kind, error.message)
    }
}
