//! OpenAPI documents, built when first asked for and kept compressed.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use http::HeaderValue;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, ETAG, IF_NONE_MATCH, VARY};
use http::request::Parts;
use muster_kinds::{Catalog, Kind};
use muster_model::{ApiError, Resource, State, stable_hash};
use muster_schema::openapi::{self, Served, ServedSubresource};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::Server;
use crate::reply::{self, Answer, JSON, no_such_resource};

const PROTOBUF: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";
const MOST_DOCUMENTS: usize = 256;

/// By path and content type. The lock is held during a build, so that a crowd of clients causes one.
#[derive(Default)]
pub(crate) struct Documents(Mutex<BTreeMap<(String, &'static str), Document>>);

#[derive(Clone)]
struct Document {
    fingerprint: u64,
    etag: HeaderValue,
    gzip: Bytes,
}

fn path_of(kind: &Kind) -> String {
    format!("{}/{}", if kind.group.is_empty() { "api" } else { "apis" }, kind.api_version)
}

/// Changes whenever the document of these kinds may have.
fn fingerprint(kinds: &[Arc<Kind>], state: &State) -> u64 {
    let custom = kinds.iter().filter(|kind| kind.is_custom());
    let definitions =
        custom.filter_map(|kind| state.find(Resource::CustomResourceDefinitions, "", kind.resource.as_str()));
    let versions: Vec<_> = definitions.map(|definition| (&definition.meta.uid, definition.meta.generation)).collect();
    stable_hash((env!("CARGO_PKG_VERSION"), versions))
}

/// `path` is what follows `/openapi/`.
pub(crate) async fn serve(server: &Server, catalog: &Catalog, head: &Parts, path: &str) -> Answer {
    let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let state = server.cluster.state();
    let kinds: Vec<_> = match path.split_once('/') {
        None if path == "v3" => return Ok(reply::whole(200, JSON, index(catalog, &state).to_string())),
        None if path == "v2" => catalog.all().cloned().collect(),
        Some(("v3", version)) => catalog.all().filter(|kind| path_of(kind) == version).cloned().collect(),
        _ => Vec::new(),
    };
    if kinds.is_empty() {
        return Err(no_such_resource());
    }
    let (is_v2, fingerprint) = (path == "v2", fingerprint(&kinds, &state));
    let content_type = if is_v2 && header(ACCEPT).contains("protobuf") { PROTOBUF } else { JSON };
    let key = (path.to_owned(), content_type);
    let mut documents = server.openapi.0.lock().await;
    let document = match documents.get(&key).filter(|document| document.fingerprint == fingerprint) {
        Some(document) => document.clone(),
        None => {
            let building = tokio::task::spawn_blocking(move || build(&kinds, is_v2, content_type, fingerprint));
            let document = building.await.map_err(ApiError::internal)?.map_err(ApiError::internal)?;
            if documents.len() >= MOST_DOCUMENTS {
                documents.clear();
            }
            documents.insert(key, document.clone());
            document
        }
    };
    drop(documents);

    let mut reply = if document.etag == header(IF_NONE_MATCH) {
        reply::whole(304, content_type, "")
    } else if header(ACCEPT_ENCODING).contains("gzip") {
        let mut reply = reply::whole(200, content_type, document.gzip);
        reply.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        reply
    } else {
        reply::whole(200, content_type, read_all(GzDecoder::new(&document.gzip[..])).map_err(ApiError::internal)?)
    };
    reply.headers_mut().extend([(ETAG, document.etag), (VARY, HeaderValue::from_static("Accept, Accept-Encoding"))]);
    Ok(reply)
}

fn index(catalog: &Catalog, state: &State) -> Value {
    let mut versions: BTreeMap<String, Vec<Arc<Kind>>> = BTreeMap::new();
    for kind in catalog.all() {
        versions.entry(path_of(kind)).or_default().push(kind.clone());
    }
    let entry = |(path, kinds): (String, Vec<_>)| {
        let url = format!("/openapi/v3/{path}?hash={:016X}", fingerprint(&kinds, state));
        (path, json!({"serverRelativeURL": url}))
    };
    json!({"paths": versions.into_iter().map(entry).collect::<Value>()})
}

fn served(kind: &Arc<Kind>) -> Served<'_> {
    let subresources = kind.subresources.iter();
    Served {
        api_version: &kind.api_version,
        kind: &kind.kind,
        list_kind: &kind.list_kind,
        plural: &kind.plural,
        namespaced: kind.namespaced,
        verbs: kind.verbs,
        subresources: subresources
            .map(|it| ServedSubresource { name: it.name, body: it.body, verbs: it.verbs })
            .collect(),
        custom: kind.custom_schema(),
    }
}

fn build(kinds: &[Arc<Kind>], is_v2: bool, content_type: &str, fingerprint: u64) -> io::Result<Document> {
    let (kinds, descriptions) = (kinds.iter().map(served), muster_descriptions::descriptions());
    let document = if is_v2 { openapi::v2(kinds, &descriptions) } else { openapi::v3(kinds, &descriptions) };
    let bytes = if content_type == PROTOBUF { openapi::v2_protobuf(&document) } else { serde_json::to_vec(&document)? };
    let gzip = read_all(GzEncoder::new(&bytes[..], Compression::new(3)))?;
    let etag = format!("\"{:016X}\"", stable_hash(&gzip)).try_into().map_err(io::Error::other)?;
    Ok(Document { fingerprint, etag, gzip })
}

fn read_all(mut reader: impl Read) -> io::Result<Bytes> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes)?;
    Ok(bytes.into_boxed_slice().into())
}
