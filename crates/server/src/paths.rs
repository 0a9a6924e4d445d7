//! The paths that name no objects: health, version, discovery, OpenAPI and metrics.

use std::collections::BTreeSet;

use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderValue, Method};
use serde_json::{Value, json};

use crate::discovery::Discovery;
use crate::format::{Format, Shape};
use crate::listener::Peer;
use crate::reply::{self, Answer, TEXT, method_not_allowed, no_such_resource};
use crate::route::Query;
use crate::tokens::ISSUER;
use crate::{Server, metrics, openapi};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const STANDING_PATHS: &str = "/.well-known/openid-configuration /api /api/v1 /apis /healthz /livez /metrics \
    /openapi/v2 /openapi/v3 /openid/v1/jwks /readyz /version";

/// What anyone may ask, without credentials.
pub(crate) fn public(head: &Parts, path: &str, query: &Query) -> Option<Answer> {
    let path = path.trim_matches('/');
    let reply = match path.strip_suffix("/ping").unwrap_or(path) {
        // The server listens only once the store is loaded, so to answer is to be ready.
        check @ ("healthz" | "livez" | "readyz") => {
            let verbose = query.flag("verbose").then(|| format!("[+]ping ok\n{check} check passed\n"));
            Ok(reply::whole(200, TEXT, verbose.unwrap_or_else(|| "ok".into())))
        }
        "version" => Format::default().reply_value(200, &version()),
        _ => return None,
    };
    Some(if matches!(head.method, Method::GET | Method::HEAD) { reply } else { Err(method_not_allowed()) })
}

/// Clients decide by it which features to use, so it names the Kubernetes release that muster follows.
fn version() -> Value {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    json!({
        "major": "1", "minor": "34", "gitVersion": concat!("v1.34.3+muster", env!("CARGO_PKG_VERSION")),
        "gitCommit": "", "gitTreeState": "", "buildDate": "", "goVersion": "", "compiler": "rustc",
        "platform": format!("{}/{architecture}", std::env::consts::OS),
    })
}

/// `path` has no slash at either end.
pub(crate) async fn private(server: &Server, peer: &Peer, head: &Parts, path: &str, query: &Query) -> Answer {
    if head.method != Method::GET {
        return Err(method_not_allowed());
    }
    let catalog = server.cluster.catalog();
    if let Some(document) = path.strip_prefix("openapi/") {
        return openapi::serve(server, &catalog, head, document).await;
    }
    if path == "metrics" {
        return Ok(reply::whole(200, "text/plain; version=0.0.4; charset=utf-8", metrics::render(server)));
    }
    let format = Format::negotiate(&head.headers, query, &[Shape::AggregatedDiscovery])?;
    let discovery = Discovery::of(&catalog);
    let document = match path.split('/').collect::<Vec<_>>()[..] {
        [root @ ("api" | "apis")] if format.shape == Shape::AggregatedDiscovery && format.is_compact_json() => {
            let mut reply = format.reply_value(200, &discovery.aggregated(root == "api"))?;
            reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(AGGREGATED));
            return Ok(reply);
        }
        ["api"] => {
            let addresses = json!([{"clientCIDR": "0.0.0.0/0", "serverAddress": peer.local}]);
            Some(json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": addresses}))
        }
        ["api", version] => discovery.resource_list("", version),
        ["apis"] => Some(discovery.group_list()),
        ["apis", group] => discovery.group(group),
        ["apis", group, version] if !group.is_empty() => discovery.resource_list(group, version),
        [".well-known", "openid-configuration"] => Some(json!({
            "issuer": ISSUER, "jwks_uri": format!("https://{}/openid/v1/jwks", peer.local),
            "response_types_supported": ["id_token"], "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["ES256"],
        })),
        ["openid", "v1", "jwks"] => Some(server.credentials.tokens().key_set()),
        [""] => {
            let paths: BTreeSet<_> = STANDING_PATHS.split(' ').map(String::from).chain(discovery.paths()).collect();
            Some(json!({"paths": paths}))
        }
        _ => None,
    };
    format.reply_value(200, &document.ok_or_else(no_such_resource)?)
}
