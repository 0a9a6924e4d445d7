//! The `proxy` subresource of pods and Services: one HTTP request, passed on to a pod.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use http::header::{AUTHORIZATION, CONNECTION, EXPECT, HOST, TE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use muster_kinds::Kind;
use muster_model::pod::Health;
use muster_model::{ApiError, Ref, Resource, State, stable_hash};
use muster_services::addresses::{GATEWAY, POD_RANGE};
use muster_services::{ReadyEndpoint, pick_endpoint, tcp_port_name};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::admission::admit_connection;
use crate::call::Call;
use crate::reply::{self, Answer, Cut, TEXT};

const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

fn unavailable(message: String) -> ApiError {
    ApiError::new(503, "ServiceUnavailable", message)
}

/// A `PodProxyOptions` or a `ServiceProxyOptions`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct ProxyOptions {
    #[serde(skip_serializing_if = "String::is_empty")]
    path: String,
}

/// The path and query to ask the pod for, and admission's warnings.
async fn admitted_target(call: &Call, kind: &Arc<Kind>) -> Result<(String, Vec<String>), ApiError> {
    // The path is /api/v1/namespaces/NAMESPACE/PLURAL/NAME/proxy/REST.
    let asked = call.head.uri.path().splitn(9, '/').nth(8).map(|rest| format!("/{rest}")).unwrap_or_default();
    let decoded = percent_decode_str(&asked).decode_utf8_lossy().into_owned();
    let (ProxyOptions { path }, warnings) =
        admit_connection(call, kind, ProxyOptions { path: decoded.clone() }).await?;
    let path = if path == decoded { asked } else { utf8_percent_encode(&path, ESCAPED_IN_PATHS).to_string() };
    let query = call.head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    Ok((format!("/{}{query}", path.strip_prefix('/').unwrap_or(&path)), warnings))
}

pub(crate) async fn serve(mut call: Call, kind: &Arc<Kind>) -> Answer {
    let (resource, (target, warnings)) = (&kind.resource, admitted_target(&call, kind).await?);
    let (name, port) = match call.route.name.split(':').collect::<Vec<_>>()[..] {
        [name] => (name, ""),
        [name, port] | ["http", name, port] => (name, port),
        _ => return Err(ApiError::bad_request("only http is proxied, as in NAME:PORT; use kubectl port-forward")),
    };
    let found = call.state.find(resource.clone(), &call.route.namespace, name);
    let object = found.ok_or_else(|| ApiError::not_found(resource, name))?;
    let (pod, port) = match resource {
        Resource::Pods => (object, pod_port(object, port)?),
        _ => endpoint(&call.state, object, port, stable_hash(call.now))?,
    };
    // A pod's status is written by clients too, so it must not lead the server to any other host.
    let address = Health::of(pod).ip.parse::<Ipv4Addr>().ok();
    let address = address.filter(|address| call.server.has_node && POD_RANGE.contains(address) && *address != GATEWAY);
    let address =
        address.ok_or_else(|| unavailable(format!("pod {} has no address on the pod network", pod.name())))?;

    let request =
        Request::builder().method(call.head.method.clone()).uri(target).header(HOST, format!("{address}:{port}"));
    let mut request = request.body(Full::new(call.body.read().await?)).map_err(ApiError::internal)?;
    copy_headers(&call.head.headers, request.headers_mut());

    let exchange = async {
        let socket = TcpStream::connect((address, port)).await?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        Ok::<_, Box<dyn std::error::Error + Send + Sync>>(sender.send_request(request).await?)
    };
    let response = timeout(REPLY_TIMEOUT, exchange).await.unwrap_or_else(|late| Err(late.into()));
    let (head, mut body) =
        response.map_err(|cause| unavailable(format!("error trying to reach service: {cause}")))?.into_parts();
    let seat = call.seat;
    let mut reply = reply::streamed(TEXT, call.peer, async move |outlet| {
        let _seat = seat;
        while let Some(frame) = body.frame().await {
            if let Ok(data) = frame.map_err(|_| Cut)?.into_data() {
                outlet.send_patiently(data).await?;
            }
        }
        Ok(())
    });
    *reply.status_mut() = head.status;
    reply.headers_mut().clear();
    copy_headers(&head.headers, reply.headers_mut());
    Ok(reply::with_warnings(reply, &warnings))
}

/// All but the caller's credentials, and what concerns one connection only.
fn copy_headers(from: &HeaderMap, to: &mut HeaderMap) {
    let withheld = [AUTHORIZATION, CONNECTION, EXPECT, HOST, TE, TRANSFER_ENCODING, UPGRADE];
    for (name, value) in from {
        if !withheld.contains(name) && name != "keep-alive" && !name.as_str().starts_with("impersonate-") {
            to.append(name, value.clone());
        }
    }
}

/// Without a number: the first port that the pod declares, or 80.
fn pod_port(pod: &Ref, asked: &str) -> Result<u16, ApiError> {
    if !asked.is_empty() {
        return asked.parse().map_err(|_| ApiError::bad_request(format!("{asked:?} is not a port number")));
    }
    let pod = pod.to_value();
    let mut containers = pod["spec"]["containers"].as_array().into_iter().flatten();
    Ok(containers.find_map(|container| container["ports"][0]["containerPort"].as_u64()?.try_into().ok()).unwrap_or(80))
}

/// One of the ready pods behind a Service's port, which is given by name or number.
fn endpoint<'a>(state: &'a State, service: &Ref, asked: &str, choice: u64) -> Result<(&'a Ref, u16), ApiError> {
    let name = asked.parse().ok().and_then(|number| tcp_port_name(service, number)).unwrap_or(asked);
    let pod = |ready: ReadyEndpoint| Some((state.find(Resource::Pods, service.namespace(), ready.pod)?, ready.port));
    pick_endpoint(state, service, name, choice, pod).map_err(unavailable)
}
