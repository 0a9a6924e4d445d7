//! What a message must lose or gain to pass from one connection to the next.

use http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, Entry, HOST, TE, TRANSFER_ENCODING, UPGRADE};
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, Version};

pub const LARGEST_HEAD: usize = 64 * 1024;

/// An answer of the proxy's own.
#[derive(Clone, Copy)]
pub struct Refusal(pub StatusCode, pub &'static str);

pub const BAD_TARGET: Refusal = Refusal(StatusCode::BAD_REQUEST, "The request's host or path is not valid.\n");
const AMBIGUOUS: Refusal = Refusal(StatusCode::BAD_REQUEST, "The request's length is ambiguous.\n");
const TOO_LARGE: Refusal = Refusal(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "The request's head is too large.\n");
const NO_TUNNELS: Refusal = Refusal(StatusCode::METHOD_NOT_ALLOWED, "CONNECT is not served.\n");

fn tokens(value: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    value.as_bytes().split(|byte| *byte == b',').map(<[u8]>::trim_ascii)
}

/// Removes the headers that concern only one connection. Hyper frames a body anew by `Transfer-Encoding`.
fn remove_hop_headers(headers: &mut HeaderMap) {
    let is_hop =
        |name: &&HeaderName| matches!(name.as_str(), "connection" | "keep-alive" | "proxy-connection" | "upgrade");
    while let Some(name) = headers.keys().find(is_hop).cloned() {
        let Entry::Occupied(entry) = headers.entry(&name) else { break };
        if name != CONNECTION || entry.iter().all(|value| value == "keep-alive") {
            entry.remove();
            continue;
        }
        let values: Vec<_> = entry.remove_entry_mult().1.collect();
        for named in values.iter().flat_map(tokens).filter_map(|token| HeaderName::from_bytes(token).ok()) {
            if ![HOST, TE, CONTENT_LENGTH, TRANSFER_ENCODING].contains(&named) {
                headers.remove(named);
            }
        }
    }
}

fn ask_for_upgrade(headers: &mut HeaderMap, protocol: HeaderValue) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, protocol);
}

/// Checks a client's request, and leaves it with only a path in its URI and its host in the `Host` header.
/// Returns whether it asks for another protocol.
pub fn admit<B>(request: &mut Request<B>, had_length: bool) -> Result<bool, Refusal> {
    if request.method() == Method::CONNECT {
        return Err(NO_TUNNELS);
    }
    let (mut hosts, mut codings, mut upgrade) = (0, 0, None);
    // Hyper lets a larger head through if it came in few reads.
    let mut size = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    for (name, value) in request.headers() {
        size += name.as_str().len() + value.len();
        match *name {
            HOST => hosts += 1,
            TRANSFER_ENCODING if value.as_bytes().eq_ignore_ascii_case(b"chunked") => codings += 1,
            TRANSFER_ENCODING => return Err(AMBIGUOUS),
            // A tunnel of HTTP/2 would carry requests past every rule.
            UPGRADE if !tokens(value).any(|token| token.eq_ignore_ascii_case(b"h2c")) => upgrade = Some(value.clone()),
            _ => {}
        }
    }
    if size > LARGEST_HEAD {
        return Err(TOO_LARGE);
    }
    if codings > 1 || (codings == 1 && had_length) {
        return Err(AMBIGUOUS);
    }
    if hosts > 1 {
        return Err(BAD_TARGET);
    }
    if let Some(authority) = request.uri().authority() {
        let host = HeaderValue::from_str(authority.as_str()).or(Err(BAD_TARGET))?;
        request.headers_mut().insert(HOST, host);
        *request.uri_mut() = request.uri().path_and_query().cloned().map_or_else(Uri::default, Uri::from);
    } else if hosts == 0 {
        // HTTP/1.0 may go without a host, and the pod is spoken to in a later version.
        if request.version() != Version::HTTP_10 {
            return Err(BAD_TARGET);
        }
        request.headers_mut().insert(HOST, HeaderValue::from_static("localhost"));
    }
    remove_hop_headers(request.headers_mut());
    let upgrade = upgrade.filter(|_| request.version() == Version::HTTP_11);
    Ok(upgrade.map(|protocol| ask_for_upgrade(request.headers_mut(), protocol)).is_some())
}

pub fn is_grpc<B>(request: &Request<B>) -> bool {
    let is_grpc =
        |kind: &HeaderValue| matches!(kind.as_bytes().strip_prefix(b"application/grpc"), Some([] | [b'+' | b';', ..]));
    request.version() == Version::HTTP_2 && request.headers().get(CONTENT_TYPE).is_some_and(is_grpc)
}

/// Gives an admitted request the form of the version that its backend speaks.
pub fn translate<B>(request: &mut Request<B>, to_http2: bool) -> Result<(), Refusal> {
    if to_http2 {
        let host = request.headers_mut().remove(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let path = request.uri().path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
        let uri = Uri::builder().scheme(Scheme::HTTP).authority(host.ok_or(BAD_TARGET)?).path_and_query(path);
        *request.uri_mut() = uri.build().or(Err(BAD_TARGET))?;
    } else if request.version() == Version::HTTP_2 && request.headers().get_all(COOKIE).iter().nth(1).is_some() {
        let cookies: Vec<_> = request.headers().get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        let joined = HeaderValue::from_bytes(&cookies.join(&b"; "[..])).or(Err(BAD_TARGET))?;
        request.headers_mut().insert(COOKIE, joined);
    }
    *request.version_mut() = if to_http2 { Version::HTTP_2 } else { Version::HTTP_11 };
    Ok(())
}

/// Prepares a pod's answer for the client's connection, which lives on whatever the pod's does.
pub fn pass_back<B>(response: &mut Response<B>) {
    *response.version_mut() = Version::HTTP_11;
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        let headers = response.headers_mut();
        remove_hop_headers(headers);
        if headers.contains_key(TRANSFER_ENCODING) {
            headers.remove(CONTENT_LENGTH);
        }
    }
}
