//! What Ingresses and HTTPRoutes do to a request before it goes to a pod.

use std::borrow::Cow;

use http::header::{FORWARDED, HOST};
use http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode, Uri};
use muster_gateway::table::{Filter, HeaderChanges, Matcher, Target};

use crate::headers::{BAD_TARGET, Refusal};

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");

/// In lower case, without the port or a final dot.
pub fn host_of<B>(request: &Request<B>) -> Result<Cow<'_, str>, Refusal> {
    let host = request.headers().get(HOST).and_then(|host| host.to_str().ok()).ok_or(BAD_TARGET)?;
    let host = host
        .rsplit_once(':')
        .filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()))
        .map_or(host, |own| own.0);
    if host.len() > 254 || !host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte)) {
        return Err(BAD_TARGET);
    }
    let host = host.trim_end_matches('.');
    Ok(if host.bytes().any(|byte| byte.is_ascii_uppercase()) { host.to_ascii_lowercase().into() } else { host.into() })
}

fn with_query(path: String, old: &Uri) -> String {
    old.query().into_iter().fold(path, |path, query| format!("{path}?{query}"))
}

fn set_path<B>(request: &mut Request<B>, path: String) -> Result<(), Refusal> {
    *request.uri_mut() = http::uri::PathAndQuery::try_from(with_query(path, request.uri())).or(Err(BAD_TARGET))?.into();
    Ok(())
}

/// Resolves `.` and `..`, so that `/public/../admin` is routed as the `/admin` that the app would take it for. Dots
/// beside an escaped slash are refused, since apps disagree on those.
pub fn normalize_path<B>(request: &mut Request<B>) -> Result<(), Refusal> {
    let path = request.uri().path();
    if !path.starts_with('/') || !(path.contains("/.") || path.contains(['%', '\\'])) {
        return Ok(());
    }
    let (mut kept, mut ends_in_dots) = (Vec::new(), false);
    for segment in path.split('/').skip(1) {
        let plain = segment.to_ascii_lowercase().replace("%2e", ".").replace("%2f", "/").replace("%5c", "/");
        ends_in_dots = matches!(&*plain, "." | "..");
        match &*plain {
            "." => {}
            ".." => _ = kept.pop(),
            _ if plain.split(['/', '\\', ';']).any(|part| part == "..") => return Err(BAD_TARGET),
            _ => kept.push(segment),
        }
    }
    kept.extend(ends_in_dots.then_some(""));
    set_path(request, format!("/{}", kept.join("/")))
}

/// Whatever the client claims about itself is dropped.
pub fn mark_forwarded(headers: &mut HeaderMap, client: &HeaderValue, is_tls: bool) {
    let is_claim = |name: &&HeaderName| {
        *name == FORWARDED || *name == FORWARDED_HOST || matches!(name.as_str(), "x-real-ip" | "x-forwarded-port")
    };
    while let Some(name) = headers.keys().find(is_claim).cloned() {
        headers.remove(name);
    }
    headers.insert(FORWARDED_FOR, client.clone());
    headers.insert(FORWARDED_PROTO, HeaderValue::from_static(if is_tls { "https" } else { "http" }));
}

pub fn change_headers(headers: &mut HeaderMap, changes: &HeaderChanges) {
    let replaced = changes.set.iter().map(|pair| &pair.name);
    changes.remove.iter().chain(replaced).for_each(|name| _ = headers.remove(&**name));
    for pair in changes.set.iter().chain(&changes.add) {
        if let (Ok(name), Ok(value)) = (pair.name.parse::<HeaderName>(), pair.value.parse()) {
            headers.append(name, value);
        }
    }
}

/// Where the request came in.
#[derive(Clone, Copy)]
pub struct Entrance {
    pub port: u16,
    pub is_tls: bool,
}

fn location<B>(
    request: &Request<B>,
    target: &Target,
    matcher: &Matcher,
    entrance: Entrance,
) -> Result<HeaderValue, Refusal> {
    let scheme = target.scheme.as_deref().unwrap_or(if entrance.is_tls { "https" } else { "http" });
    let usual = if scheme == "https" { 443 } else { 80 };
    let port = target.port.unwrap_or(if target.scheme.is_some() { usual } else { entrance.port });
    let port = if port == usual { String::new() } else { format!(":{port}") };
    let host = target.hostname.as_deref().map_or_else(|| host_of(request), |host| Ok(host.into()))?;
    let path = with_query(target.path.apply(matcher, request.uri().path()), request.uri());
    format!("{scheme}://{host}{port}{path}").try_into().or(Err(BAD_TARGET))
}

/// Returns the status and location of a redirect, if a filter makes one.
pub fn apply<'a, B>(
    request: &mut Request<B>,
    filters: impl Iterator<Item = &'a Filter>,
    matcher: &Matcher,
    entrance: Entrance,
) -> Result<Option<(StatusCode, HeaderValue)>, Refusal> {
    for filter in filters {
        match filter {
            Filter::RequestHeaders(changes) => change_headers(request.headers_mut(), changes),
            Filter::ResponseHeaders(_) => {}
            Filter::Redirect(target) => {
                let status = target.status_code.and_then(|code| code.try_into().ok()).unwrap_or(StatusCode::FOUND);
                return Ok(Some((status, location(request, target, matcher, entrance)?)));
            }
            Filter::Rewrite(target) => {
                if let Some(host) = &target.hostname {
                    let old = request.headers_mut().insert(HOST, host.parse().or(Err(BAD_TARGET))?);
                    request.headers_mut().extend(old.map(|old| (FORWARDED_HOST, old)));
                }
                set_path(request, target.path.apply(matcher, request.uri().path()))?;
            }
        }
    }
    Ok(None)
}
