//! Logs, exec, attach and port-forward for this node's pods.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::{FutureExt, TryFutureExt};
use muster_model::{ApiError, Ref, Text, Time};
use muster_runtime::{ContainerId, ErrorKind, Session};
use muster_streams::{Duplex, LogOptions, Opened, PodStreams, Process, Reader, Stdio, TerminalSize};

use crate::host::Host;
use crate::pod::Pod;

impl Host {
    fn local(&self, pod: &Ref) -> Result<Arc<Pod>, ApiError> {
        self.pod(&pod.meta.uid).ok_or_else(|| {
            let why = if pod.node == self.machine.name {
                "has not started"
            } else {
                "is on a node that runs no containers here"
            };
            ApiError::bad_request(format!("pod {:?} {why}", pod.name()))
        })
    }

    fn running(&self, pod: &Ref, container: &str) -> Result<ContainerId, ApiError> {
        let pod = self.local(pod)?;
        let run = {
            let lifecycle = pod.lifecycle.lock();
            let index = lifecycle.spec().position(container);
            lifecycle.running().find(|run| Some(run.container) == index)
        };
        run.map(|run| pod.container_id(run))
            .ok_or_else(|| ApiError::bad_request(format!("container not found ({container:?})")))
    }
}

impl PodStreams for Host {
    fn logs(&self, pod: Ref, options: LogOptions) -> Opened<'_, Reader> {
        Box::pin(async move {
            let LogOptions { container, follow, previous, timestamps, since, tail_lines } = options;
            let pod = self.local(&pod)?;
            let run = pod.lifecycle.lock().logged_run(&container, previous).map_err(ApiError::bad_request)?;
            let since = since.map(|since| {
                SystemTime::UNIX_EPOCH + Duration::min(since.since(Time::EPOCH), Duration::from_secs(1 << 40))
            });
            let options = muster_runtime::LogOptions { follow, tail_lines, since, timestamps };
            match self.runtime.logs(&pod.container_id(run), options).await {
                // A command that could not be started has written nothing.
                Err(error) if error.kind == ErrorKind::NotFound => Ok(Box::pin(tokio::io::empty()) as Reader),
                opened => opened.map_err(ApiError::internal),
            }
        })
    }

    fn exec(&self, pod: Ref, container: Text, command: Vec<String>, stdio: Stdio) -> Opened<'_, Process> {
        Box::pin(async move {
            Ok(process(self.runtime.exec(&self.running(&pod, &container)?, command, carried(stdio)).await))
        })
    }

    fn attach(&self, pod: Ref, container: Text, stdio: Stdio) -> Opened<'_, Process> {
        Box::pin(async move {
            let attached = process(self.runtime.attach(&self.running(&pod, &container)?, carried(stdio)).await);
            // kubectl takes any other code for a failed attach, and reads the real one from the pod's status.
            Ok(Process { exit: attached.exit.map_ok(|_| 0).boxed(), ..attached })
        })
    }

    fn port_forward(&self, pod: Ref, port: u16) -> Opened<'_, Duplex> {
        Box::pin(async move {
            let connected = self.runtime.connect(&self.local(&pod)?.uid, port).await;
            let (reader, writer) = connected.map_err(ApiError::internal)?.into_split();
            Ok(Duplex { reader: Box::pin(reader), writer: Box::pin(writer) })
        })
    }
}

fn carried(Stdio { stdin, stdout, stderr, tty }: Stdio) -> muster_runtime::Stdio {
    muster_runtime::Stdio { stdin, stdout, stderr, tty }
}

/// A command that cannot run says so in place of an exit code, which is where kubectl looks.
fn process(session: muster_runtime::Result<Session>) -> Process {
    let Session { stdin, stdout, stderr, terminal, exit } = session.unwrap_or_else(|error| Session {
        stdin: None,
        stdout: None,
        stderr: None,
        terminal: None,
        exit: std::future::ready(Err(error)).boxed(),
    });
    let resize =
        move |size: TerminalSize| terminal.iter().for_each(|terminal| terminal.resize(size.width, size.height));
    Process { stdin, stdout, stderr, resize: Box::new(resize), exit: exit.map_err(|error| error.message).boxed() }
}
