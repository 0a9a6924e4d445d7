use muster_runtime::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::node::*;

const PIPES: Stdio = Stdio { stdin: true, stdout: true, stderr: true, tty: false };
const TERMINAL: Stdio = Stdio { tty: true, ..PIPES };

#[test]
fn exec_carries_input_both_outputs_and_the_exit_code() {
    with_node(async |node| {
        let spec = ContainerSpec {
            env: vec![("WORD".into(), "set".into())],
            working_dir: Some("/new/place".into()),
            ..shell("a", IDLE)
        };
        let id = node.start(spec).await.id;
        let session =
            node.runtime.exec(&id, words(&["sh", "-c", "wc -c; echo $WORD $PWD >&2; exit 42"]), PIPES).await.unwrap();
        session.stdin.unwrap().write_all(&vec![b'x'; 1_000_000]).await.unwrap();
        assert_eq!(text(session.stdout.unwrap()).await, "1000000\n");
        assert_eq!(text(session.stderr.unwrap()).await, "set /new/place\n");
        assert_eq!(session.exit.await.unwrap(), 42);

        let missing = node.runtime.exec(&id, words(&["nonesuch"]), PIPES).await.err().unwrap();
        assert!(missing.kind == ErrorKind::Start && missing.message.contains("nonesuch"));
        node.runtime.remove_container(&id).await.unwrap();
        assert_eq!(node.runtime.exec(&id, words(&["true"]), PIPES).await.err().unwrap().kind, ErrorKind::NotFound);
    });
}

#[test]
fn an_abandoned_exec_is_killed_with_its_children() {
    with_node(async |node| {
        let id = node.start(shell("a", IDLE)).await.id;
        let session = node.runtime.exec(&id, words(&["sh", "-c", "sleep 600 & echo; wait"]), PIPES).await.unwrap();
        let mut output = session.stdout.unwrap();
        output.read_u8().await.unwrap();
        drop(session.exit);
        assert_eq!(text(output).await, "");
    });
}

#[test]
fn a_terminal_has_a_name_and_a_size() {
    with_node(async |node| {
        let script = "read line; tty; stty size";
        let id = node
            .start(ContainerSpec { stdin: true, tty: true, ..shell("a", &format!("printf '> '; {script}")) })
            .await
            .id;
        let exec = node.runtime.exec(&id, words(&["sh", "-c", script]), TERMINAL).await.unwrap();
        let attached = node.runtime.attach(&id, TERMINAL).await.unwrap();
        for (mut session, number) in [(exec, 1), (attached, 0)] {
            session.terminal.unwrap().resize(100, 30);
            session.stdin.as_mut().unwrap().write_all(b"go\n").await.unwrap();
            assert_eq!(text(session.stdout.unwrap()).await, format!("go\r\n/dev/pts/{number}\r\n30 100\r\n"));
            assert_eq!(session.exit.await.unwrap(), 0);
        }
    });
}

#[test]
fn input_for_one_attachment_ends_with_it() {
    with_node(async |node| {
        let spec =
            ContainerSpec { stdin: true, stdin_once: true, ..shell("a", "echo before; cat; echo end >&2; exit 5") };
        let id = node.start(spec).await.id;
        let session = node.runtime.attach(&id, PIPES).await.unwrap();
        session.stdin.unwrap().write_all(b"typed").await.unwrap();
        assert_eq!((&*text(session.stdout.unwrap()).await, &*text(session.stderr.unwrap()).await), ("typed", "end\n"));
        assert_eq!(session.exit.await.unwrap(), 5);
    });
}
