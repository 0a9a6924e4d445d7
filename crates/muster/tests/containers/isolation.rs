use std::fs;
use std::path::Path;

use muster_runtime::*;
use rustix::mount::{MountFlags, UnmountFlags};

use crate::node::*;

/// `/dev/kmsg`, which every kernel has. Opening it for writing needs no capability, and writes nothing.
const OPEN_A_DEVICE: &str =
    "mknod /dev/probe c 1 11 && if (: >/dev/probe) 2>/dev/null; then echo opened; else echo denied; fi";

fn secured(script: &str, security: Security) -> ContainerSpec {
    ContainerSpec { security, ..shell("a", script) }
}

#[test]
fn by_default_a_container_reaches_nothing_of_the_host() {
    with_node(async |node| {
        let id = node.start(shell("a", IDLE)).await.id;
        let fails = |command: &str| format!("if ({command}) 2>/dev/null; then echo allowed; else echo refused; fi");
        let has_huge_pages = u8::from(std::fs::exists("/sys/kernel/mm/transparent_hugepage").unwrap());
        for (script, expected) in [
            (
                "cat /proc/1/comm; uname -n; cat /etc/hostname; ls /sys/class/net | grep -x lo",
                "sh\npod-host\npod-host\nlo\n",
            ),
            ("ls /proc/1/fd /proc/self/fd/ | grep -c '^[0-9]'", "7\n"),
            (
                "grep -E '^(CapEff|CapBnd|SigBlk)' /proc/1/status | cut -f2",
                "0000000000000000\n00000000a80425fb\n00000000a80425fb\n",
            ),
            // The shell itself ignores some of the ordinary ones.
            ("grep -h SigIgn /proc/1/status /proc/self/status | cut -f2 | cut -c1-9", "000000000\n000000000\n"),
            (
                "grep -h THP_enabled /proc/1/status /proc/self/status | cut -f2",
                &format!("{has_huge_pages}\n").repeat(2),
            ),
            (
                "cat /proc/kcore /proc/keys /proc/timer_list 2>/dev/null | wc -c; ls /sys/firmware 2>/dev/null | wc -l",
                "0\n0\n",
            ),
            ("cut -d: -f3 /proc/self/cgroup | sort -u", "/\n"),
            (OPEN_A_DEVICE, "denied\n"),
            ("stat -Lc %d:%i /dev/null /dev/stdin /proc/1/fd/0 | uniq | wc -l", "1\n"),
            (&fails("echo other >/proc/sys/kernel/hostname"), "refused\n"),
            (&fails("mkdir /sys/fs/cgroup/mine || mkdir /sys/fs/cgroup/memory/mine"), "refused\n"),
            (&fails(&format!("ls {:?}", node.scratch)), "refused\n"),
        ] {
            assert_eq!(node.exec(&id, script).await, expected, "{script}");
        }
        let (_, message) =
            node.refusal(ContainerSpec { command: words(&["/proc/self/exe", "--help"]), ..shell("b", "") }).await;
        assert!(message.contains("permission denied"), "{message}");
    });
}

#[test]
fn security_settings_are_enforced() {
    with_node(async |node| {
        let strict = Security {
            user: Some(1000),
            group: Some(2000),
            extra_groups: vec![3000],
            no_new_privileges: true,
            read_only_root: true,
            seccomp: true,
            ..Security::default()
        };
        let script = "id -u >/dev/stdout; id -G; grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2
            touch /file 2>&1 | grep -c Read-only; unshare -U true 2>&1 | grep -c 'not permitted'";
        let expected = "1000\n2000 3000\n0000000000000000\n1\n2\n1\n1\n";
        assert_eq!(node.output_of(secured(script, strict.clone())).await, expected);
        let id = node.start(secured(IDLE, strict)).await.id;
        assert_eq!(node.exec(&id, script).await, expected);
        node.runtime.remove_container(&id).await.unwrap();

        let privileged = Security { privileged: true, ..Security::default() };
        assert_eq!(node.output_of(secured(OPEN_A_DEVICE, privileged)).await, "opened\n");
    });
}

#[test]
fn containers_share_what_their_sandbox_says() {
    with_node(async |node| {
        let kinds = ["net", "ipc", "uts", "pid", "mnt"];
        let namespaces = |process: &str| kinds.map(|kind| fs::read_link(format!("/proc/{process}/ns/{kind}")).unwrap());
        let shared = |left: &str, right: &str| {
            let pairs = kinds.into_iter().zip(namespaces(left).into_iter().zip(namespaces(right)));
            Vec::from_iter(pairs.filter(|(_, (left, right))| left == right).map(|(kind, _)| kind)).join(" ")
        };
        let host = SandboxSpec { host_network: true, host_ipc: true, processes: Processes::Host, ..sandbox("host") };
        for (spec, with_each_other, with_host) in [
            (sandbox("pod"), "net ipc uts", ""),
            (SandboxSpec { processes: Processes::Pod, ..sandbox("shared") }, "net ipc uts pid", ""),
            (host, "net ipc uts pid", "net ipc uts pid"),
        ] {
            let sandbox = node.runtime.create_sandbox(spec).await.unwrap();
            assert_eq!(sandbox.network.is_some(), with_host.is_empty());
            let spec = |name: &str| ContainerSpec {
                id: ContainerId { sandbox: sandbox.id.clone(), name: name.into() },
                ..shell(name, IDLE)
            };
            let (first, second) =
                (node.start(spec("a")).await.pid.to_string(), node.start(spec("b")).await.pid.to_string());
            assert_eq!((&*shared(&first, &second), &*shared(&first, "thread-self")), (with_each_other, with_host));
            let seen = node.exec(&spec("a").id, &format!("cd /proc/self/ns; readlink {}", kinds.join(" "))).await;
            assert_eq!(Vec::from_iter(seen.lines().map(Path::new)), namespaces(&first));
        }
        let debugger =
            ContainerSpec { target: Some("a".into()), ..shell("debug", "cat /proc/1/cmdline | grep -ac 'echo up'") };
        assert_eq!(node.output_of(debugger).await, "1\n");
    });
}

#[test]
fn only_safe_sysctls_are_set_and_only_in_the_pod() {
    with_node(async |node| {
        let with = |name: &str| SandboxSpec { sysctls: vec![(name.into(), "77".into())], ..sandbox("pod") };
        for refused in
            [with("net.core.somaxconn"), SandboxSpec { host_network: true, ..with("net.ipv4.tcp_fin_timeout") }]
        {
            assert_eq!(node.runtime.create_sandbox(refused).await.unwrap_err().kind, ErrorKind::Forbidden);
        }
        node.runtime.stop_sandbox("pod").await.unwrap();
        node.runtime.create_sandbox(with("net.ipv4.tcp_fin_timeout")).await.unwrap();
        let file = "/proc/sys/net/ipv4/tcp_fin_timeout";
        assert_eq!(node.output_of(shell("a", &format!("cat {file}"))).await, "77\n");
        assert_ne!(fs::read_to_string(file).unwrap(), "77\n");
    });
}

/// A machine that uses version 1 still has the version 2 hierarchy, without controllers, where a filter can be tried.
#[test]
fn devices_are_filtered_under_cgroup_version_2() {
    let use_version_2 = || {
        if !Path::new("/sys/fs/cgroup/cgroup.controllers").exists() {
            rustix::mount::unmount("/sys/fs/cgroup", UnmountFlags::DETACH).unwrap();
            rustix::mount::mount("cgroup2", "/sys/fs/cgroup", "cgroup2", MountFlags::empty(), None).unwrap();
        }
    };
    with_prepared_node(use_version_2, async |node| {
        let id = node.start(shell("idle", IDLE)).await.id;
        let script = format!("{OPEN_A_DEVICE}; head -c3 /dev/zero | wc -c; grep -x 1 /sys/fs/cgroup/cgroup.procs");
        assert_eq!(node.exec(&id, &script).await, "denied\n3\n1\n");
        assert_eq!(
            node.output_of(secured(OPEN_A_DEVICE, Security { privileged: true, ..Security::default() })).await,
            "opened\n"
        );
    });
}
