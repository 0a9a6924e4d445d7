//! The probes and hooks that go over the network. An error is the text of an event.

use std::error::Error;
use std::sync::LazyLock;

use muster_node::spec::HttpGet;
use reqwest::header::{ACCEPT, CONNECTION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, TE, USER_AGENT};
use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{Client, ClientBuilder, Response};
use tokio::net::TcpStream;

/// Apps filter probes out of their logs by this.
const AGENT: &str = "kube-probe/1.34";
pub const BAD_STATUS: &str = "HTTP probe failed with statuscode: ";
const MOST_BODY_BYTES: usize = 10 << 10;
const MOST_REDIRECTS: usize = 10;

static HTTP: LazyLock<reqwest::Result<Client>> =
    LazyLock::new(|| client().http1_only().http1_title_case_headers().redirect(Policy::custom(redirect)).build());
static GRPC: LazyLock<reqwest::Result<Client>> =
    LazyLock::new(|| client().http2_prior_knowledge().redirect(Policy::none()).build());

/// As in Kubernetes, a probe takes any certificate: a pod's address is in none.
fn client() -> ClientBuilder {
    // Fails only if it is installed already.
    #[expect(deprecated, reason = "ring is the workspace's only provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder().no_proxy().referer(false).pool_max_idle_per_host(0).tls_danger_accept_invalid_certs(true)
}

/// A redirect to another host is not followed, and counts as a pass.
fn redirect(attempt: Attempt) -> Action {
    match attempt.previous() {
        [first, ..] if first.host_str() != attempt.url().host_str() => attempt.stop(),
        previous if previous.len() >= MOST_REDIRECTS => attempt.error("stopped after 10 redirects"),
        _ => attempt.follow(),
    }
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string()
}

fn authority(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

pub async fn tcp(host: &str, port: u16) -> Result<(), String> {
    let connected = TcpStream::connect((host, port)).await;
    connected.map(drop).map_err(|error| format!("dial tcp {}: {error}", authority(host, port)))
}

pub async fn http(get: &HttpGet, host: &str, port: u16) -> Result<(), String> {
    let scheme = if get.scheme == "HTTPS" { "https" } else { "http" };
    let url = format!("{scheme}://{}/{}", authority(host, port), get.path.strip_prefix('/').unwrap_or(&get.path));
    let failed = |error: &(dyn Error + 'static)| format!("Get {url:?}: {}", root_cause(error));
    let mut headers = HeaderMap::new();
    for header in &get.http_headers {
        let name = HeaderName::try_from(header.name.as_str()).map_err(|error| failed(&error))?;
        let value = HeaderValue::from_bytes(header.value.as_bytes()).map_err(|error| failed(&error))?;
        headers.try_append(name, value).map_err(|error| failed(&error))?;
    }
    for (name, value) in [(USER_AGENT, AGENT), (ACCEPT, "*/*"), (CONNECTION, "close")] {
        headers.entry(name).or_insert(HeaderValue::from_static(value));
    }
    let client = HTTP.as_ref().map_err(|error| failed(error))?;
    let response = client.get(&url).headers(headers).send().await.map_err(|error| failed(&error))?;
    let status = response.status().as_u16();
    // Reading the answer spares the app a reset connection.
    body_start(response).await.map_err(|error| failed(&error))?;
    if (200..400).contains(&status) { Ok(()) } else { Err(format!("{BAD_STATUS}{status}")) }
}

async fn body_start(mut response: Response) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() < MOST_BODY_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        body.extend(chunk);
    }
    Ok(body)
}

/// Calls `grpc.health.v1.Health/Check`, whose request and reply each have one field.
pub async fn grpc(service: &str, host: &str, port: u16) -> Result<(), String> {
    let authority = authority(host, port);
    let failed = |error: &reqwest::Error| format!("failed to connect service {authority:?}: {}", root_cause(error));
    let request = GRPC.as_ref().map_err(failed)?.post(format!("http://{authority}/grpc.health.v1.Health/Check"));
    let request = request.header(CONTENT_TYPE, "application/grpc").header(TE, "trailers").header(USER_AGENT, AGENT);
    let response = request.body(health_request(service)).send().await.map_err(|error| failed(&error))?;
    if let Some(code) = response.headers().get("grpc-status").filter(|code| *code != "0") {
        return Err(format!("health rpc probe failed with gRPC status {}", code.to_str().unwrap_or_default()));
    }
    let state = match body_start(response).await.map_err(|error| failed(&error))?.get(5..) {
        Some([0x08, 1, ..]) => return Ok(()),
        Some([0x08, 2, ..]) => "NOT_SERVING",
        Some([0x08, 3, ..]) => "SERVICE_UNKNOWN",
        _ => "UNKNOWN",
    };
    Err(format!("service unhealthy (responded with {state:?})"))
}

/// For `db`: 0 (not compressed), the length 4 in four bytes, then field 1 (0x0a), its length 2, and `db`.
fn health_request(service: &str) -> Vec<u8> {
    let (mut message, mut length) = (vec![0x0a], service.len());
    while length >= 0x80 {
        message.push(length as u8 | 0x80);
        length >>= 7;
    }
    message.push(length as u8);
    message.extend(service.as_bytes());
    [&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat()
}

#[cfg(test)]
mod tests {
    use ::http::{Request, Response};
    use http_body_util::{BodyExt, Full};
    use hyper::body::{Bytes, Incoming};
    use hyper_util::rt::{TokioExecutor, TokioIo};
    use hyper_util::server::conn::auto::Builder;
    use muster_node::spec::Header;
    use tokio::net::TcpListener;

    use super::*;

    const HOST: &str = "127.0.0.1";

    async fn answer(request: Request<Incoming>) -> ::http::Result<Response<Full<Bytes>>> {
        let moved = |to: &str| Response::builder().status(302).header("location", to).body(Full::default());
        let status = |code: u16| Response::builder().status(code).body(Full::default());
        match request.uri().path() {
            "/named" if request.headers()["host"] == "app" && request.headers()[USER_AGENT] == AGENT => status(204),
            "/moved" => moved("/broken"),
            "/loop" => moved("/loop"),
            "/away" => moved("http://localhost/broken"),
            "/grpc.health.v1.Health/Check" => {
                let asked = request.into_body().collect().await.unwrap().to_bytes();
                let state = if asked == b"\0\0\0\0\x04\x0a\x02db"[..] { 1 } else { 2 };
                Response::builder().body(vec![0, 0, 0, 0, 2, 0x08, state].into())
            }
            _ => status(500),
        }
    }

    #[tokio::test]
    async fn probes_pass_and_fail_as_the_app_answers() {
        let listener = TcpListener::bind((HOST, 0)).await.unwrap();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (server, service) = (Builder::new(TokioExecutor::new()), hyper::service::service_fn(answer));
                tokio::spawn(async move { server.serve_connection(TokioIo::new(stream), service).await });
            }
        });
        let get = async |path: &str| {
            let http_headers = vec![Header { name: "Host".into(), value: "app".into() }];
            http(&HttpGet { path: path.into(), http_headers, ..HttpGet::default() }, HOST, port).await
        };
        assert_eq!((get("named?x=1").await, get("/away").await, tcp(HOST, port).await), (Ok(()), Ok(()), Ok(())));
        assert_eq!(get("/moved").await.unwrap_err(), "HTTP probe failed with statuscode: 500");
        assert!(get("/loop").await.unwrap_err().ends_with("stopped after 10 redirects"));
        assert_eq!(grpc("db", HOST, port).await, Ok(()));
        assert!(grpc("cache", HOST, port).await.unwrap_err().contains("NOT_SERVING"));
    }
}
