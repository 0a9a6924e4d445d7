use std::fs;
use std::path::{Path, PathBuf};

use muster_runtime::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::mount::MountFlags;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};
use tokio::io::AsyncWriteExt;

use crate::node::*;

fn parent_of(pid: i32) -> i32 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap().trim().parse().unwrap()
}

fn runs(pid: i32) -> bool {
    fs::read_link(format!("/proc/{pid}/exe")).is_ok()
}

/// Those of its groups that belong to the node, from the top one down.
fn cgroups_of(pid: i32) -> Vec<PathBuf> {
    let table = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let own = table
        .lines()
        .filter_map(|line| line.split_once(':')?.1.split_once(":/"))
        .filter(|it| it.1.starts_with("muster-"));
    own.map(|(controller, path)| Path::new("/sys/fs/cgroup").join(controller).join(path.split('/').next().unwrap()))
        .collect()
}

#[test]
fn the_built_in_image_answers_with_its_tag_and_ends_on_sigterm() {
    with_node(async |node| {
        let image = node.runtime.images().pull("localhost/muster-hello:v7", Vec::new()).await.unwrap();
        let id = node.start(ContainerSpec { id: shell("hello", "").id, image, ..ContainerSpec::default() }).await.id;
        let mut connection = node.runtime.connect("pod", 8080).await.unwrap();
        connection.write_all(b"GET /slow?0.01 HTTP/1.0\r\n\r\n").await.unwrap();
        assert!(text(Box::pin(connection)).await.ends_with("\r\n\r\nv7\n"));
        assert!(node.runtime.connect("pod", 81).await.unwrap_err().message.contains("refused"));
        assert!(node.runtime.usage(&id).unwrap().cpu_nanos > 0);

        node.runtime.signal(&id, signal_number("SIGTERM").unwrap()).await.unwrap();
        assert!(matches!(node.next_event().await, Event::Exited(ended, Exit { code: 0, .. }) if ended == id));
        assert_eq!(node.finish(&id).await.1, "hello v7 is listening on port 8080\n");
        node.runtime.signal(&id, 9).await.unwrap();
    });
}

#[test]
fn a_failed_start_says_why_and_leaves_nothing() {
    with_node(async |node| {
        let (kind, message) = node.refusal(ContainerSpec { command: words(&["nonesuch"]), ..shell("a", "") }).await;
        assert_eq!((kind, &*message), (ErrorKind::Start, "exec: \"nonesuch\": executable file not found in $PATH"));
        assert_eq!(node.refusal(ContainerSpec { command: Vec::new(), ..shell("a", "") }).await.0, ErrorKind::Config);
        assert_eq!(node.refusal(shell("../a", "true")).await.0, ErrorKind::Config);
        let security = Security { non_root: true, ..Security::default() };
        assert_eq!(node.refusal(ContainerSpec { security, ..shell("a", "true") }).await.0, ErrorKind::Config);
        assert_eq!(fs::read_dir(node.data_dir.join("runtime/pods/pod/containers")).unwrap().count(), 0);
        assert_eq!(node.output_of(shell("a", "echo fine")).await, "fine\n");
    });
}

#[test]
fn exits_and_logs_outlast_the_client_and_an_upgrade() {
    with_node(async |node| {
        let script = "trap 'echo bye >&2; printf why >/reason; exit 7' TERM; echo up; sleep 600 & wait";
        let spec = |name| ContainerSpec {
            termination_message_path: Some("/reason".into()),
            record: "r".into(),
            ..shell(name, script)
        };
        let (early, late) = (node.start(spec("early")).await, node.start(spec("late")).await);
        let supervisor = parent_of(late.pid);
        node.events = None;
        kill_process(Pid::from_raw(early.pid).unwrap(), Signal::TERM).unwrap();

        let next_version = node.scratch.join("muster");
        assert!(std::process::Command::new("cp").arg(MUSTER).arg(&next_version).status().unwrap().success());
        node.reopen(&next_version).await;
        let inode = |path: &Path| std::os::unix::fs::MetadataExt::ino(&fs::metadata(path).unwrap());
        assert_eq!(inode(Path::new(&format!("/proc/{supervisor}/exe"))), inode(&next_version));
        assert_eq!(node.status(&late.id).await, late);
        assert_eq!(node.exec(&late.id, "uname -n").await, "pod-host\n");
        assert_eq!(node.output_of(shell("new", "uname -n")).await, "pod-host\n");
        node.runtime.signal(&late.id, 15).await.unwrap();
        for container in [early, late] {
            let (exit, output) = node.finish(&container.id).await;
            assert_eq!((exit.code, &*exit.message, &*output), (7, "why", "up\nbye\n"));
        }
    });
}

#[test]
fn the_death_of_the_supervisor_leaves_no_container_unmanaged() {
    with_node(async |node| {
        let done = node.start(shell("done", "echo up; exit 3")).await;
        node.next_event().await;
        let running = node.start(shell("running", IDLE)).await;
        fs::write(node.data_dir.join("runtime/supervisor.log"), "last words").unwrap();
        kill_process(Pid::from_raw(parent_of(running.pid)).unwrap(), Signal::KILL).unwrap();
        assert!(matches!(node.next_event().await, Event::Reset));
        assert_eq!(fs::read_to_string(node.data_dir.join("runtime/supervisor.log.1")).unwrap(), "last words");
        assert!(!runs(running.pid));
        let listed = node.runtime.list().await.unwrap().remove(0);
        assert_eq!((listed.alive, &*listed.record), (false, "pod-record"));
        assert!(matches!(node.finish(&done.id).await.0, Exit { code: 3, lost: false, .. }));
        assert!(matches!(node.finish(&running.id).await.0, Exit { code: 137, lost: true, .. }));

        assert_eq!(node.refusal(shell("next", "true")).await.0, ErrorKind::NotFound);
        node.runtime.create_sandbox(sandbox("pod")).await.unwrap();
        assert_eq!(node.output_of(shell("next", "echo again")).await, "again\n");
    });
}

#[test]
fn a_dead_spawner_is_replaced_under_running_containers() {
    with_node(async |node| {
        let running = node.start(shell("running", IDLE)).await;
        let supervisor = parent_of(running.pid);
        let children = fs::read_to_string(format!("/proc/{supervisor}/task/{supervisor}/children")).unwrap();
        let spawner = children.split_whitespace().map(|pid| pid.parse().unwrap()).find(|&pid| pid != running.pid);
        kill_process(Pid::from_raw(spawner.unwrap()).unwrap(), Signal::KILL).unwrap();
        assert!(matches!(node.next_event().await, Event::Reset));
        assert_eq!(node.exec(&running.id, "echo still here").await, "still here\n");
    });
}

#[test]
fn limits_are_seen_changed_and_enforced() {
    with_node(async |node| {
        let sized = |mebibytes: u64| Resources {
            cpu_request_millis: 100,
            cpu_limit_millis: Some(mebibytes * 20),
            memory_limit_bytes: Some(mebibytes << 20),
        };
        node.runtime.resize("pod", sized(32), Vec::new()).await.unwrap();
        let id = node.start(ContainerSpec { resources: sized(32), ..shell("sized", IDLE) }).await.id;
        for mebibytes in [64, 24] {
            node.runtime.resize("pod", sized(mebibytes), vec![("sized".into(), sized(mebibytes))]).await.unwrap();
            let seen = node
                .exec(&id, "cd /sys/fs/cgroup; cat memory.max 2>/dev/null || cat memory/memory.limit_in_bytes")
                .await;
            assert_eq!(seen, format!("{}\n", mebibytes << 20));
        }
        node.runtime.remove_container(&id).await.unwrap();
        let hog =
            ContainerSpec { resources: sized(16), ..shell("hog", "exec dd if=/dev/zero of=/dev/null bs=64M count=1") };
        let id = node.runtime.start_container(hog).await.unwrap().id;
        assert!(matches!(node.finish(&id).await.0, Exit { code: 137, out_of_memory: true, .. }));
    });
}

#[test]
fn a_flood_of_output_is_bounded_on_disk() {
    with_node(async |node| {
        let flood = shell("flood", "head -c 40000000 /dev/zero; echo; echo last");
        let id = node.runtime.start_container(flood).await.unwrap().id;
        node.next_event().await;
        let files = fs::read_dir(node.data_dir.join("runtime/pods/pod/containers/flood")).unwrap();
        assert!(files.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>() < 21 << 20);
        let tail = LogOptions { tail_lines: Some(1), ..LogOptions::default() };
        assert_eq!(text(node.runtime.logs(&id, tail).await.unwrap()).await, "last\n");
    });
}

#[test]
fn shutting_down_leaves_no_process_mount_or_cgroup() {
    with_node(async |node| {
        node.runtime.create_sandbox(SandboxSpec { processes: Processes::Pod, ..sandbox("gone") }).await.unwrap();
        node.runtime.volumes().empty_dir("gone", "v", Medium::Memory { size_bytes: None }, None).await.unwrap();
        let mut spec = shell("a", IDLE);
        let kept = node.start(spec.clone()).await;
        spec.id.sandbox = "gone".into();
        let gone = node.start(spec).await;
        let (supervisor, cgroups) = (parent_of(kept.pid), cgroups_of(kept.pid));
        assert!(!cgroups.is_empty() && cgroups.iter().all(|top| top.exists()), "{cgroups:?}");

        node.runtime.remove_sandbox("gone").await.unwrap();
        assert!(!runs(gone.pid) && cgroups.iter().all(|top| !top.join("pod-gone").exists()));
        assert_eq!(Vec::from_iter(node.runtime.list().await.unwrap().into_iter().map(|it| it.id)), ["pod"]);

        node.events = None;
        Runtime::shut_down(&node.data_dir).await.unwrap();
        assert!(!runs(kept.pid) && cgroups.iter().all(|top| !top.exists()));
        assert!(!runs(supervisor));
        assert!(!fs::read_to_string("/proc/thread-self/mountinfo").unwrap().contains("xxxxx/runtime"));
    });
}

#[test]
fn deleting_the_data_folder_ends_its_containers() {
    with_node(async |node| {
        let running = node.start(shell("a", IDLE)).await;
        let cgroups = cgroups_of(running.pid);
        let supervisor = pidfd_open(Pid::from_raw(parent_of(running.pid)).unwrap(), PidfdFlags::empty()).unwrap();
        node.events = None;
        fs::remove_file(node.data_dir.join("runtime/socket")).unwrap();
        let ended =
            move || poll(&mut [PollFd::new(&supervisor, PollFlags::IN)], Some(&Timespec { tv_sec: 120, tv_nsec: 0 }));
        assert_eq!(tokio::task::spawn_blocking(ended).await.unwrap(), Ok(1));
        assert!(!runs(running.pid) && cgroups.iter().all(|top| !top.exists()));
    });
}

#[test]
fn on_a_full_disk_containers_go_on_and_can_be_removed() {
    let small_disk =
        |folder: &Path| rustix::mount::mount("tmpfs", folder, "tmpfs", MountFlags::empty(), c"size=1m").unwrap();
    with_node(async |node| {
        let id = node.start(shell("a", IDLE)).await.id;
        node.runtime.create_sandbox(sandbox("full")).await.unwrap();
        small_disk(&node.data_dir.join("runtime/pods/full"));
        let mut spec = shell("b", "seq 1000000; exit 4");
        spec.id.sandbox = "full".into();
        let flooding = node.runtime.start_container(spec).await.unwrap().id;
        let (exit, output) = node.finish(&flooding).await;
        assert!(exit.code == 4 && output.starts_with("1\n2\n"));
        node.runtime.remove_sandbox("full").await.unwrap();
        assert_eq!(node.status(&id).await.exit, None);
    });
}
