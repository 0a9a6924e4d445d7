//! `muster up` as the README has it. Each test has its own network and mount namespaces, and needs root.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use muster_model::{Ref, Resource, State};
use muster_store::Embedded;
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::thread::UnshareFlags;
use tempfile::TempDir;

const HELLO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/hello.yaml");
const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1/state.db");

/// Moves the test's thread into new namespaces, and takes muster down at the end even if the test fails.
struct Machine {
    folder: TempDir,
    server: Option<Child>,
}

impl Machine {
    #[allow(unsafe_code)]
    fn new() -> Self {
        // SAFETY: the descriptor table stays shared.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET | UnshareFlags::NEWNS) }
            .expect("these tests need root");
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
        muster_runtime::bring_loopback_up().unwrap();
        Self { folder: TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap(), server: None }
    }

    fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    fn muster(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_muster"));
        command.args(arguments).arg("--data-dir").arg(self.data());
        command
    }

    /// What `up` prints, up to the line that holds `last`.
    fn up(&mut self, flags: &[&str], last: &str) -> String {
        let server = self.muster(&["up"]).args(flags).stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(self.server.insert(server).stdout.as_mut().unwrap());
        let mut printed = String::new();
        while !printed.contains(last) {
            assert!(output.read_line(&mut printed).unwrap() > 0, "it ended after: {printed}");
        }
        printed
    }

    fn kill(&mut self) {
        if let Some(mut server) = self.server.take() {
            _ = server.kill();
            server.wait().unwrap();
        }
    }

    fn refusal(&self, flags: &[&str]) -> String {
        let output = self.muster(&["up"]).args(flags).output().unwrap();
        let complaint = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), complaint.lines().count()), (Some(1), 1), "{complaint}");
        complaint
    }

    fn stored(&self) -> State {
        Embedded::snapshot(&self.data()).unwrap()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.kill();
        _ = self.muster(&["down"]).output();
    }
}

fn fetch(address: &str) -> std::io::Result<String> {
    let mut connection = TcpStream::connect_timeout(&address.parse().unwrap(), Duration::from_secs(1))?;
    connection.set_read_timeout(Some(Duration::from_secs(10)))?;
    connection.write_all(b"GET / HTTP/1.1\r\nHost: hello\r\nConnection: close\r\n\r\n")?;
    let mut answer = String::new();
    connection.read_to_string(&mut answer)?;
    Ok(answer.lines().last().unwrap_or_default().into())
}

fn until_it_answers(address: &str) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !fetch(address).is_ok_and(|answer| answer == "v1") {
        assert!(Instant::now() < deadline, "{:?}", fetch(address));
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[test]
fn the_example_answers_at_the_printed_address_until_muster_is_down() {
    let mut machine = Machine::new();
    let printed = machine.up(&["--apply", HELLO], "answers at");
    assert!(
        printed.contains(&format!("export KUBECONFIG={}/kubeconfig", machine.data().canonicalize().unwrap().display()))
    );
    let address = printed.rsplit("http://").next().unwrap().trim();
    until_it_answers(address);

    machine.kill();
    assert_eq!(fetch(address).unwrap(), "v1");
    assert!(machine.muster(&["down"]).output().unwrap().status.success());
    assert!(fetch(address).is_err());
    machine.up(&[], "KUBECONFIG");
    until_it_answers(address);
}

#[test]
fn a_start_that_cannot_work_says_why_in_one_line() {
    let mut machine = Machine::new();
    let holder = TcpListener::bind("127.0.0.1:6443").unwrap();
    assert!(machine.refusal(&[]).contains("--listen"));
    drop(holder);
    assert!(machine.refusal(&["--apply", "absent.yaml"]).contains("absent.yaml"));
    assert!(!machine.data().exists());

    let file = machine.folder.path().join("bad.yaml");
    let manifests = std::fs::read_to_string(HELLO).unwrap().replace("port: 80\n", "port: 70000\n");
    let line = 1 + manifests.lines().position(|line| line.contains("70000")).unwrap();
    std::fs::write(&file, manifests).unwrap();
    assert!(machine.refusal(&["--apply", file.to_str().unwrap()]).contains(&format!("bad.yaml:{line}: ")));
    assert_eq!(machine.stored().count(Resource::Deployments), 0, "the manifest before the bad one was applied");

    machine.up(&["--no-node", "--listen=127.0.0.1:0"], "KUBECONFIG");
    assert!(machine.refusal(&["--no-node", "--listen=127.0.0.1:0"]).contains("another muster is using"));
}

/// The fixture is what version 0.1.0 stored for a few of each kind of object. Never make it anew.
#[test]
fn a_data_folder_of_format_1_opens_whole() {
    let mut machine = Machine::new();
    std::fs::create_dir(machine.data()).unwrap();
    std::fs::copy(Path::new(FORMAT_1), machine.data().join("state.db")).unwrap();
    let before = machine.stored();
    let secret = before.find(Resource::Secrets, "shop", "login").unwrap();
    assert_eq!(secret.to_value()["data"]["password"], "c2VzYW1l");
    assert_eq!((before.count(Resource::Pods), before.count(Resource::named("widgets.example.com"))), (5, 1));

    machine.up(&["--no-node", "--simulated-nodes=2", "--apply", HELLO], "service/hello");
    machine.kill();
    let after = machine.stored();
    assert!(after.revision() > before.revision());
    // Events expire, and a workload whose template hashed differently would have got new pods.
    assert_eq!(after.in_namespace(Resource::Pods, "shop").count(), 5);
    // The fixture has no keys, so the cluster has a new CA.
    let lasts = |object: &&Ref| object.key.resource != Resource::Events && object.name() != "kube-root-ca.crt";
    for object in before.everything().filter(|object| object.namespace() == "shop").filter(lasts) {
        let (old, new) =
            (object.to_value(), after.get(&object.key).unwrap_or_else(|| panic!("{object:?} is gone")).to_value());
        assert_eq!(
            (&old["metadata"]["uid"], &old["spec"], &old["data"]),
            (&new["metadata"]["uid"], &new["spec"], &new["data"])
        );
    }
}
