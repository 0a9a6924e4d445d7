//! A pod's `log`, `exec`, `attach` and `portforward`.

use std::sync::Arc;

use bytes::BytesMut;
use http_body_util::{Either, Full};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use muster_model::{ApiError, FieldError, Ref, Resource, Text};
use muster_streams::{LogOptions, PodStreams, Purpose, Stdio, connect_process, forward_ports, handshake};
use serde::Deserialize;
use tokio::io::AsyncReadExt;

use crate::call::Call;
use crate::reply::{self, Answer, CHUNK_BYTES, Cut, Reply, TEXT};
use crate::route::Route;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    spec: Spec,
}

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

pub(crate) fn is_stream(route: &Route) -> bool {
    matches!(route.subresource.as_str(), "log" | "exec" | "attach" | "portforward" | "proxy")
}

pub(crate) async fn serve(call: Call) -> Answer {
    let pod = call.object(&Resource::Pods)?.clone();
    match call.route.subresource.as_str() {
        "log" => log(call, pod).await,
        "portforward" => forward(call, pod),
        _ => process(call, pod).await,
    }
}

fn node_of(call: &Call, pod: &Ref) -> Result<Arc<dyn PodStreams>, ApiError> {
    if pod.node.is_empty() {
        return Err(ApiError::bad_request(format!("pod {} does not have a host assigned", pod.name())));
    }
    Ok(call.server.pods.clone())
}

fn container_of(call: &Call, pod: &Ref) -> Result<Text, ApiError> {
    let (spec, pod) = (pod.parse::<Pod>().spec, pod.name());
    let all = spec.init_containers.iter().chain(&spec.containers).chain(&spec.ephemeral_containers);
    let names: Vec<&str> = all.map(|container| container.name.as_str()).collect();
    match (call.query.text("container"), &spec.containers[..]) {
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
        container: container_of(&call, &pod)?,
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

async fn process(call: Call, pod: Ref) -> Answer {
    let (container, node) = (container_of(&call, &pod)?, node_of(&call, &pod)?);
    let [stdin, stdout, stderr, tty] = ["stdin", "stdout", "stderr", "tty"].map(|name| call.query.flag(name));
    let stdio = Stdio { stdin, stdout, stderr: stderr && !tty, tty };
    if !(stdin || stdout || stdio.stderr) {
        return Err(ApiError::bad_request("you must specify at least 1 of stdin, stdout, stderr"));
    }
    let (protocol, switch) = handshake(&call.head.headers, Purpose::Process)?;
    let command: Vec<String> = call.query.all("command").map(String::from).collect();
    let process = match call.route.subresource.as_str() {
        "attach" => node.attach(pod, container, stdio).await?,
        _ if command.is_empty() => {
            return Err(ApiError::bad_request("you must specify at least one command for the container"));
        }
        _ => node.exec(pod, container, command, stdio).await?,
    };
    Ok(upgrade(call, switch, move |connection| connect_process(connection, protocol, stdio, process)))
}

fn forward(call: Call, pod: Ref) -> Answer {
    let node = node_of(&call, &pod)?;
    let (protocol, switch) = handshake(&call.head.headers, Purpose::Ports)?;
    let ports = call.query.all("ports").flat_map(|ports| ports.split(',')).filter(|port| !port.is_empty());
    let parse = |port: &str| port.parse().map_err(|_| ApiError::bad_request(format!("ports: {port:?} is not a port")));
    let ports = ports.map(parse).collect::<Result<Vec<u16>, _>>()?;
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
