//! The read side of the OCI distribution protocol.

use std::str::FromStr;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, LOCATION, WWW_AUTHENTICATE};
use reqwest::{Client, Response, StatusCode, Url};
use serde::Deserialize;

use crate::manifest::{MAX_DOCUMENT_BYTES, MEDIA_TYPES};
use crate::name::{DOCKER_HUB, Name};
use crate::{Credentials, digest};

/// How long a registry may stay silent.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 10;

/// Stands in for a registry, as in `docker.io=http://127.0.0.1:5000`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mirror {
    registry: String,
    url: Url,
}

impl FromStr for Mirror {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text.split_once('=').and_then(|(registry, url)| Some((registry, Url::parse(url).ok()?)));
        match parsed.filter(|(registry, url)| !registry.is_empty() && ["http", "https"].contains(&url.scheme())) {
            Some((_, url)) if !url.username().is_empty() => Err("put a mirror's credentials in a pull secret".into()),
            Some((registry, url)) => Ok(Self { registry: registry.into(), url }),
            None => Err("expected REGISTRY=URL, such as docker.io=https://mirror.example.com".into()),
        }
    }
}

/// Where to look for the repository, in order. Each ends in `/v2/REPOSITORY`.
pub fn endpoints(name: &Name, mirrors: &[Mirror]) -> Vec<String> {
    let mut bases: Vec<_> =
        mirrors.iter().filter(|it| it.registry == name.registry).map(|it| it.url.to_string()).collect();
    if bases.is_empty() {
        let host = if name.registry == DOCKER_HUB { "registry-1.docker.io" } else { &name.registry };
        if Url::parse(&format!("http://{host}")).is_ok_and(|url| is_local(&url)) {
            bases.push(format!("http://{host}"));
        }
        bases.push(format!("https://{host}"));
    }
    let endpoint = |base: &String| {
        let base = base.trim_end_matches('/');
        let version = if format!("{base}/").contains("/v2/") { "" } else { "/v2" };
        format!("{base}{version}/{}", name.repository)
    };
    bases.iter().map(endpoint).collect()
}

fn is_local(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// The connections of one pull. Reading the machine's certificates is left until a URL needs them.
#[derive(Default)]
pub struct Clients {
    /// By whether the URL is secure, and whether it is on this machine.
    by_kind: [[OnceLock<Client>; 2]; 2],
}

impl Clients {
    fn for_url(&self, url: &Url) -> anyhow::Result<&Client> {
        let (secure, local) = (url.scheme() == "https", is_local(url));
        let cell = &self.by_kind[usize::from(secure)][usize::from(local)];
        if let Some(client) = cell.get() {
            return Ok(client);
        }
        // Fails only if it is already installed.
        #[expect(deprecated, reason = "ring is the workspace's only provider")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = Client::builder()
            .user_agent(concat!("muster/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(STALL_TIMEOUT)
            .read_timeout(STALL_TIMEOUT);
        if !secure {
            builder = builder.tls_certs_only([]);
        }
        if local {
            builder = builder.no_proxy();
        }
        let client = builder.build().context("cannot set up TLS (are the CA certificates installed?)")?;
        Ok(cell.get_or_init(|| client))
    }
}

#[derive(Clone)]
enum Authorization {
    None,
    Basic(Credentials),
    Bearer(String),
}

/// One repository at one endpoint, as one user.
pub struct Repository<'a> {
    clients: &'a Clients,
    endpoint: &'a str,
    credentials: Option<&'a Credentials>,
    authorization: Mutex<Authorization>,
}

impl<'a> Repository<'a> {
    pub fn new(clients: &'a Clients, endpoint: &'a str, credentials: Option<&'a Credentials>) -> Self {
        Self { clients, endpoint, credentials, authorization: Mutex::new(Authorization::None) }
    }

    /// `version` is a checked tag, or a digest.
    pub async fn manifest(&self, version: &str, is_digest: bool) -> anyhow::Result<Vec<u8>> {
        if is_digest {
            self.verified("manifests", version).await
        } else {
            body(self.get("manifests", version).await?).await
        }
    }

    pub async fn configuration(&self, digest: &str) -> anyhow::Result<Vec<u8>> {
        self.verified("blobs", digest).await
    }

    /// The caller verifies it.
    pub async fn layer(&self, digest: &str) -> anyhow::Result<Response> {
        digest::hex_of(digest)?;
        self.get("blobs", digest).await
    }

    async fn verified(&self, collection: &str, expected: &str) -> anyhow::Result<Vec<u8>> {
        digest::hex_of(expected)?;
        let bytes = body(self.get(collection, expected).await?).await?;
        digest::verify(&digest::of(&bytes), expected)?;
        Ok(bytes)
    }

    /// Any request may be challenged, since a token can expire during a long pull.
    async fn get(&self, collection: &str, item: &str) -> anyhow::Result<Response> {
        let url = Url::parse(&format!("{}/{collection}/{item}", self.endpoint))?;
        let known = self.authorization.lock().clone();
        let mut response = self.follow(&url, &known).await?;
        if response.status() == StatusCode::UNAUTHORIZED
            && response.url().origin() == url.origin()
            && let Some(answer) = self.answer_challenge(&response).await?
        {
            *self.authorization.lock() = answer.clone();
            response = self.follow(&url, &answer).await?;
        }
        successful(response).await
    }

    /// Follows redirects, and shows the authorization to no other origin.
    async fn follow(&self, first: &Url, authorization: &Authorization) -> anyhow::Result<Response> {
        let mut url = first.clone();
        for _ in 0..MAX_REDIRECTS {
            let request = self.clients.for_url(&url)?.get(url.clone()).header(ACCEPT, format!("{MEDIA_TYPES}, */*"));
            let request = match authorization {
                _ if url.origin() != first.origin() => request,
                Authorization::None => request,
                Authorization::Basic(user) => request.basic_auth(&user.username, Some(&user.password)),
                Authorization::Bearer(token) => request.bearer_auth(token),
            };
            let response = request.send().await.map_err(explain)?;
            match response.headers().get(LOCATION).filter(|_| response.status().is_redirection()) {
                Some(location) => url = url.join(location.to_str()?)?,
                None => return Ok(response),
            }
        }
        bail!("more than {MAX_REDIRECTS} redirects")
    }

    async fn answer_challenge(&self, refusal: &Response) -> anyhow::Result<Option<Authorization>> {
        let basic = self.credentials.cloned().map(Authorization::Basic);
        let headers = refusal.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|header| header.to_str().ok());
        let challenges: Vec<_> =
            headers.filter_map(|header| http_auth::parse_challenges(header).ok()).flatten().collect();
        let Some(bearer) = challenges.iter().find(|it| it.scheme.eq_ignore_ascii_case("bearer")) else {
            return Ok(basic);
        };
        let parameter = |name: &str| {
            bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_unescaped())
        };
        let mut url =
            Url::parse(&parameter("realm").unwrap_or_default()).context("the registry names no token service")?;
        ensure!(url.scheme() == "https" || refusal.url().scheme() == "http", "the token service does not use HTTPS");
        let repository = self.endpoint.split_once("/v2/").map_or("", |(_, repository)| repository);
        let scope = parameter("scope").unwrap_or_else(|| format!("repository:{repository}:pull"));
        url.query_pairs_mut().append_pair("scope", &scope).extend_pairs(parameter("service").map(|it| ("service", it)));

        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        let response = self.follow(&url, &basic.unwrap_or(Authorization::None)).await?;
        let bytes = body(successful(response).await.context("cannot get a token")?).await?;
        let token = serde_json::from_slice::<Grant>(&bytes).ok().and_then(|grant| grant.token.or(grant.access_token));
        Ok(Some(Authorization::Bearer(token.context("the token service sent no token")?)))
    }
}

/// Leaves out the URL, whose query may hold a signature.
pub fn explain(error: reqwest::Error) -> anyhow::Error {
    if error.is_timeout() {
        return anyhow!("the registry sent nothing for {} s", STALL_TIMEOUT.as_secs());
    }
    error.without_url().into()
}

async fn body(mut response: Response) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(explain)? {
        bytes.extend_from_slice(&chunk);
        ensure!(bytes.len() as u64 <= MAX_DOCUMENT_BYTES, "the answer is larger than {} MiB", MAX_DOCUMENT_BYTES >> 20);
    }
    Ok(bytes)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Refusal {
    errors: Vec<Complaint>,
    details: Option<String>,
}

#[derive(Deserialize)]
struct Complaint {
    message: Option<String>,
}

async fn successful(response: Response) -> anyhow::Result<Response> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let bytes = body(response).await.unwrap_or_default();
    let Refusal { errors, details } = serde_json::from_slice(&bytes).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let reason = errors.first().and_then(|first| first.message.as_deref()).or(details.as_deref()).unwrap_or(&text);
    let reason: String = reason.chars().take(300).collect();
    bail!("{status}{}{}", if reason.is_empty() { "" } else { ": " }, reason.trim())
}
