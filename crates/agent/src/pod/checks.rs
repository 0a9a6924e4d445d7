//! Runs a container's probes and hooks.

use std::time::Duration;

use muster_model::{IntOrString, Text};
use muster_node::RunId;
use muster_node::launch::expand_literals;
use muster_node::spec::Handler;
use muster_runtime::{ErrorKind, Output, Session, Stdio};
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use super::{Pod, RETRY};
use crate::probes;

/// How much of a failed command's output goes into its event.
const MOST_OUTPUT_BYTES: u64 = 1024;

impl Pod {
    /// `None` if the container ended first.
    pub(super) async fn probe(&self, run: RunId, handler: &Handler, limit: Duration) -> Option<Result<(), String>> {
        let Some(exec) = &handler.exec else {
            let answer = timeout(limit, self.call(run, handler)).await;
            return Some(
                answer.unwrap_or_else(|_| Err(format!("no answer within {limit:?} (context deadline exceeded)"))),
            );
        };
        let command = match expand_literals(&self.object(), run.container, &exec.command) {
            Ok(command) => command,
            Err(why) => return Some(Err(why)),
        };
        let session = match self.open(run, command.clone()).await? {
            Ok(session) => session,
            Err(why) => return Some(Err(why)),
        };
        let timed_out = |_| Err(format!("command timed out: {:?} timed out after {limit:?}", command.join(" ")));
        Some(timeout(limit, finish(session)).await.unwrap_or_else(timed_out))
    }

    pub(super) async fn hook(&self, run: RunId, handler: &Handler) -> Result<(), String> {
        let Some(exec) = &handler.exec else {
            // As in Kubernetes, any answer will do for a hook.
            return match self.call(run, handler).await {
                Err(why) if !why.starts_with(probes::BAD_STATUS) => Err(why),
                _ => Ok(()),
            };
        };
        finish(self.open(run, exec.command.clone()).await.ok_or("the container has ended")??).await
    }

    /// A failure of the node is not the container's, so it is waited out. `None` if the container ends meanwhile.
    async fn open(&self, run: RunId, command: Vec<String>) -> Option<Result<Session, String>> {
        let stdio = Stdio { stdout: true, stderr: true, ..Stdio::default() };
        while self.lifecycle.lock().running().any(|own| own == run) {
            match self.host.runtime.exec(&self.container_id(run), command.clone(), stdio).await {
                Err(error) if matches!(error.kind, ErrorKind::System | ErrorKind::NotFound) => {
                    tokio::time::sleep(RETRY).await
                }
                opened => return Some(opened.map_err(|error| error.message)),
            }
        }
        None
    }

    async fn call(&self, run: RunId, handler: &Handler) -> Result<(), String> {
        let spec = self.spec();
        let ip = self.lifecycle.lock().ip().clone();
        let host = |own: &Text| if own.is_empty() { ip.clone() } else { own.clone() };
        let port = |port: &IntOrString| {
            spec.containers[run.container]
                .port_number(port)
                .ok_or_else(|| format!("the container has no port named {port}"))
        };
        match handler {
            Handler { http_get: Some(get), .. } => probes::http(get, &host(&get.host), port(&get.port)?).await,
            Handler { tcp_socket: Some(socket), .. } => probes::tcp(&host(&socket.host), port(&socket.port)?).await,
            Handler { grpc: Some(grpc), .. } => probes::grpc(&grpc.service, &ip, port(&grpc.port)?).await,
            _ => Err("the handler names no action".into()),
        }
    }
}

/// A command that leaves a daemon behind never closes its output, so only its exit is waited for.
async fn finish(Session { stdout, stderr, mut exit, .. }: Session) -> Result<(), String> {
    let (mut out, mut err) = (Vec::new(), Vec::new());
    let code = {
        let mut reading =
            Box::pin(futures_util::future::join(keep_start(stdout, &mut out), keep_start(stderr, &mut err)));
        tokio::select! {
            biased;
            _ = &mut reading => exit.await,
            code = &mut exit => code,
        }
    };
    match code.map_err(|error| error.message)? {
        0 => Ok(()),
        _ => Err(String::from_utf8_lossy(&[out, err].concat()).trim_end().into()),
    }
}

async fn keep_start(output: Option<Output>, kept: &mut Vec<u8>) -> std::io::Result<()> {
    let Some(mut output) = output else { return Ok(()) };
    (&mut output).take(MOST_OUTPUT_BYTES).read_to_end(kept).await?;
    tokio::io::copy(&mut output, &mut tokio::io::sink()).await.map(drop)
}
