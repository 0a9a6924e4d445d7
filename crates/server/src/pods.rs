//! A pod's `log`, `exec`, `attach` and `portforward`.

use std::ops::Not;
use std::sync::Arc;

use bytes::BytesMut;
use http_body_util::{Either, Full};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use muster_kinds::Kind;
use muster_model::{ApiError, FieldError, Ref, Resource, Text};
use muster_streams::{LogOptions, PodStreams, Purpose, Stdio, connect_process, forward_ports, handshake};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;

use crate::admission::admit_connection;
use crate::call::Call;
use crate::reply::{self, Answer, CHUNK_BYTES, Cut, Reply, TEXT, with_warnings};
use crate::route::{Query, Route};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    ephemeral_containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    name: Text,
}

/// A `PodExecOptions` or a `PodAttachOptions`, as admission sees it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct ProcessOptions {
    #[serde(skip_serializing_if = "str::is_empty")]
    container: Text,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    command: Vec<String>,
    #[serde(skip_serializing_if = "Not::not")]
    stdin: bool,
    #[serde(skip_serializing_if = "Not::not")]
    stdout: bool,
    #[serde(skip_serializing_if = "Not::not")]
    stderr: bool,
    #[serde(skip_serializing_if = "Not::not")]
    tty: bool,
}

impl ProcessOptions {
    fn of(Call { query, route, .. }: &Call) -> Self {
        let [stdin, stdout, stderr, tty] = ["stdin", "stdout", "stderr", "tty"].map(|name| query.flag(name));
        let command = query.all("command").filter(|_| route.subresource == "exec").map(String::from).collect();
        Self { container: query.text("container").into(), command, stdin, stdout, stderr, tty }
    }
}

/// A `PodPortForwardOptions`. kubectl names its ports only within the session.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct ForwardOptions {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ports: Vec<u16>,
}

impl ForwardOptions {
    fn of(query: &Query) -> Result<Self, ApiError> {
        let ports = query.all("ports").flat_map(|ports| ports.split(',')).filter(|port| !port.is_empty());
        let parse =
            |port: &str| port.parse().map_err(|_| ApiError::bad_request(format!("ports: {port:?} is not a port")));
        Ok(Self { ports: ports.map(parse).collect::<Result<_, _>>()? })
    }
}

pub(crate) fn is_stream(route: &Route) -> bool {
    matches!(route.subresource.as_str(), "log" | "exec" | "attach" | "portforward" | "proxy")
}

pub(crate) async fn serve(call: Call, kind: &Arc<Kind>) -> Answer {
    let pod = call.object(&Resource::Pods)?.clone();
    match call.route.subresource.as_str() {
        "log" => log(call, pod).await,
        "portforward" => {
            let (options, warnings) = admit_connection(&call, kind, ForwardOptions::of(&call.query)?).await?;
            Ok(with_warnings(forward(call, pod, options)?, &warnings))
        }
        _ => {
            let (options, warnings) = admit_connection(&call, kind, ProcessOptions::of(&call)).await?;
            Ok(with_warnings(process(call, pod, options).await?, &warnings))
        }
    }
}

fn node_of(call: &Call, pod: &Ref) -> Result<Arc<dyn PodStreams>, ApiError> {
    if pod.node.is_empty() {
        return Err(ApiError::bad_request(format!("pod {} does not have a host assigned", pod.name())));
    }
    Ok(call.server.pods.clone())
}

fn container_of(pod: &Ref, asked: &str) -> Result<Text, ApiError> {
    let (spec, pod) = (pod.parse_spec::<Spec>(), pod.name());
    let all = spec.init_containers.iter().chain(&spec.containers).chain(&spec.ephemeral_containers);
    let names: Vec<&str> = all.map(|container| container.name.as_str()).collect();
    match (asked, &spec.containers[..]) {
        ("", [only]) => Ok(only.name.clone()),
        ("", _) => {
            Err(format!("a container name must be specified for pod {pod}, choose one of: [{}]", names.join(" ")))
        }
        (name, _) if names.contains(&name) => Ok(name.into()),
        (name, _) => Err(format!("container {name} is not valid for pod {pod}")),
    }
    .map_err(ApiError::bad_request)
}

async fn log(call: Call, pod: Ref) -> Answer {
    let (query, mut errors) = (&call.query, Vec::new());
    let mut number = |name: &str, least: i64| {
        let value = query.value::<i64>(name)?;
        let why = if least == 0 { "must be greater than or equal to 0" } else { "must be greater than 0" };
        errors.extend(value.filter(|value| *value < least).map(|value| FieldError::invalid(name, value, why)));
        Ok::<_, ApiError>(value)
    };
    let (tail_lines, limit, since_seconds) =
        (number("tailLines", 0)?, number("limitBytes", 1)?, number("sinceSeconds", 1)?);
    let since_time = query.value("sinceTime")?;
    if since_seconds.is_some() && since_time.is_some() {
        errors
            .push(FieldError::forbidden("sinceTime", "at most one of `sinceTime` or `sinceSeconds` may be specified"));
    }
    if !errors.is_empty() {
        return Err(ApiError::invalid("", "PodLogOptions", pod.name(), &errors));
    }
    let options = LogOptions {
        container: container_of(&pod, query.text("container"))?,
        follow: query.flag("follow"),
        previous: query.flag("previous"),
        timestamps: query.flag("timestamps"),
        since: since_seconds.map(|seconds| call.now.plus_seconds(-seconds)).or(since_time),
        tail_lines: tail_lines.map(i64::unsigned_abs),
    };
    if pod.node.is_empty() {
        return Ok(reply::whole(204, TEXT, ""));
    }
    let mut log = node_of(&call, &pod)?.logs(pod, options).await?.take(limit.map_or(u64::MAX, i64::unsigned_abs));
    let seat = call.seat;
    Ok(reply::streamed(TEXT, call.peer, async move |outlet| {
        let (_seat, mut buffer) = (seat, BytesMut::new());
        loop {
            buffer.reserve(CHUNK_BYTES / 4);
            if log.read_buf(&mut buffer).await.map_err(|_| Cut)? == 0 {
                return Ok(());
            }
            outlet.send_patiently(buffer.split().freeze()).await?;
        }
    }))
}

async fn process(call: Call, pod: Ref, options: ProcessOptions) -> Answer {
    let ProcessOptions { container, command, stdin, stdout, stderr, tty } = options;
    let (container, node) = (container_of(&pod, &container)?, node_of(&call, &pod)?);
    let stdio = Stdio { stdin, stdout, stderr: stderr && !tty, tty };
    if !(stdin || stdout || stdio.stderr) {
        return Err(ApiError::bad_request("you must specify at least 1 of stdin, stdout, stderr"));
    }
    let (protocol, switch) = handshake(&call.head.headers, Purpose::Process)?;
    let process = match call.route.subresource.as_str() {
        "attach" => node.attach(pod, container, stdio).await?,
        _ if command.is_empty() => {
            return Err(ApiError::bad_request("you must specify at least one command for the container"));
        }
        _ => node.exec(pod, container, command, stdio).await?,
    };
    Ok(upgrade(call, switch, move |connection| connect_process(connection, protocol, stdio, process)))
}

fn forward(call: Call, pod: Ref, ForwardOptions { ports }: ForwardOptions) -> Answer {
    let node = node_of(&call, &pod)?;
    let (protocol, switch) = handshake(&call.head.headers, Purpose::Ports)?;
    Ok(upgrade(call, switch, async move |connection| {
        forward_ports(connection, protocol, &ports, |port| node.port_forward(pod.clone(), port)).await;
    }))
}

/// Runs `session` on the bare connection, once the client has the reply.
fn upgrade<F: Future<Output = ()> + Send>(
    mut call: Call,
    switch: http::Response<()>,
    session: impl FnOnce(TokioIo<Upgraded>) -> F + Send + 'static,
) -> Reply {
    let (upgrading, seat) = (call.head.extensions.remove::<OnUpgrade>(), call.seat);
    tokio::spawn(async move {
        if let Some(upgrading) = upgrading
            && let Ok(connection) = upgrading.await
        {
            session(TokioIo::new(connection)).await;
        }
        drop(seat);
    });
    switch.map(|()| Either::Left(Full::default()))
}
