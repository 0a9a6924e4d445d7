use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use http::{Request, header};
use kube::config::{KubeConfigOptions, Kubeconfig};
use muster_kinds::Catalog;
use muster_model::{ApiError, Key, Object, Ref, Resource, State, Text};
use muster_schema::decode::Decoded;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

const PAGE_SIZE: &str = "500";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// How to reach a cluster, as kubectl's flags of the same names say it.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Flags {
    /// The kubeconfig to use [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use [default: its current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// The namespace [default: the context's, or `default`]
    #[arg(short, long, value_name = "NAME")]
    pub namespace: Option<String>,
}

/// Which objects of one resource to list or follow.
#[derive(Clone, Debug)]
pub struct Scope {
    pub resource: Resource,
    /// Empty for every namespace. A cluster-wide resource ignores it.
    pub namespace: Text,
    pub label_selector: String,
    pub field_selector: String,
}

impl Scope {
    pub fn all(resource: Resource) -> Self {
        Self::within(resource, "")
    }

    pub fn within(resource: Resource, namespace: &str) -> Self {
        Self { resource, namespace: namespace.into(), label_selector: String::new(), field_selector: String::new() }
    }

    pub fn labels(self, selector: impl ToString) -> Self {
        Self { label_selector: selector.to_string(), ..self }
    }

    pub fn fields(self, selector: impl ToString) -> Self {
        Self { field_selector: selector.to_string(), ..self }
    }
}

/// The HTTP status behind an error of this crate, if the server answered.
pub fn status_code(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<ApiError>().map(|refusal| refusal.code)
}

#[derive(Clone)]
pub struct Client {
    pub(crate) inner: kube::Client,
    server: String,
    namespace: String,
    catalog: Catalog,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Served {
    api_version: Text,
    kind: Text,
    namespaced: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Page {
    metadata: PageMeta,
    items: Option<Vec<Decoded<Value>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMeta {
    resource_version: String,
    r#continue: String,
}

impl Client {
    /// Reads the kubeconfig, and sends nothing yet. Needs a tokio runtime.
    pub async fn connect(flags: &Flags) -> Result<Self> {
        let file = match &flags.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => Kubeconfig::read(),
        };
        let options = KubeConfigOptions { context: flags.context.clone(), ..KubeConfigOptions::default() };
        let config = match file {
            Ok(file) => kube::Config::from_custom_kubeconfig(file, &options).await,
            // In a pod, kubectl too uses the service account.
            Err(error) if flags.kubeconfig.is_none() => kube::Config::incluster().map_err(|_| error),
            Err(error) => Err(error),
        };
        let config = config.map_err(|error| anyhow!("cannot use the kubeconfig: {error}"))?;
        let server = config.cluster_url.to_string();
        let namespace = flags.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let inner = crate::connection::open(&config).map_err(|error| anyhow!("cannot use the kubeconfig: {error}"))?;
        Ok(Self { inner, server, namespace, catalog: Catalog::built_in() })
    }

    /// From `-n`, or else the context.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub async fn is_muster(&self) -> Result<bool> {
        let version = self.read("/version".into()).await?;
        Ok(version["gitVersion"].as_str().is_some_and(|text| text.contains("+muster")))
    }

    pub async fn get(&self, key: &Key) -> Result<Option<Ref>> {
        match self.read(self.object_path(key, "").await?).await {
            Ok(value) => Ok(Some(Object::encode(key.resource.clone(), value, 0))),
            Err(error) if status_code(&error) == Some(404) => Ok(None),
            Err(error) => Err(error.context(format!("cannot read {key}"))),
        }
    }

    /// A resource that the cluster does not serve has no objects.
    pub async fn list(&self, scope: &Scope) -> Result<Vec<Ref>> {
        let mut objects = Vec::new();
        self.each(scope, |value| objects.push(Object::encode(scope.resource.clone(), value, 0))).await?;
        Ok(objects)
    }

    /// Lists every scope, side by side.
    pub async fn state(&self, scopes: &[Scope]) -> Result<State> {
        let lists = futures_util::future::try_join_all(scopes.iter().map(|scope| self.list(scope))).await?;
        Ok(State::restore(0, lists.into_iter().flatten()))
    }

    /// Sends a JSON merge patch to an object, or to a subresource such as `status` if that is not empty.
    pub async fn merge_patch(&self, key: &Key, subresource: &str, patch: &Value) -> Result<Ref> {
        let request = Request::patch(self.object_path(key, subresource).await?)
            .header(header::CONTENT_TYPE, "application/merge-patch+json")
            .body(serde_json::to_vec(patch)?)?;
        let Decoded::<Value> { value, .. } =
            self.send(request).await.with_context(|| format!("cannot change {key}"))?;
        Ok(Object::encode(key.resource.clone(), value, 0))
    }

    /// Hands over each object, and returns the version to watch from; `None` if the resource is not served.
    pub(crate) async fn each(&self, scope: &Scope, take: impl FnMut(Value)) -> Result<Option<String>> {
        match self.pages(scope, take).await {
            Err(error) if status_code(&error) == Some(404) => Ok(None),
            other => other.map(Some).with_context(|| format!("cannot list {}", scope.resource)),
        }
    }

    async fn pages(&self, scope: &Scope, mut take: impl FnMut(Value)) -> Result<String> {
        let kind = self.served(&scope.resource).await?;
        let mut next = String::new();
        loop {
            let page: Page = self.send(self.query(scope, &[("limit", PAGE_SIZE), ("continue", &next)]).await?).await?;
            for mut item in page.items.into_iter().flatten().map(|item| item.value).filter(Value::is_object) {
                // Kubernetes leaves these out of a list's items.
                item["apiVersion"] = kind.api_version.as_str().into();
                item["kind"] = kind.kind.as_str().into();
                take(item);
            }
            next = page.metadata.r#continue;
            if next.is_empty() {
                return Ok(page.metadata.resource_version);
            }
        }
    }

    pub(crate) async fn query(&self, scope: &Scope, parameters: &[(&str, &str)]) -> Result<Request<Vec<u8>>> {
        let path = self.path(&scope.resource, &scope.namespace).await?;
        let selectors = [("labelSelector", scope.label_selector.as_str()), ("fieldSelector", &scope.field_selector)];
        let given = parameters.iter().chain(&selectors).filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
        Ok(Request::get(format!("{path}?{query}")).body(Vec::new())?)
    }

    pub(crate) fn explain(&self, error: kube::Error) -> anyhow::Error {
        match error {
            kube::Error::Api(status) => ApiError::new(status.code, &status.reason, status.message).into(),
            other => anyhow!("cannot reach {}: {}", self.server, anyhow::Error::new(other).root_cause()),
        }
    }

    async fn read(&self, path: String) -> Result<Value> {
        Ok(self.send::<Decoded<Value>>(Request::get(path).body(Vec::new())?).await?.value)
    }

    async fn send<T: DeserializeOwned>(&self, request: Request<Vec<u8>>) -> Result<T> {
        let answer = tokio::time::timeout(REQUEST_TIMEOUT, self.inner.request(request)).await;
        answer.map_err(|_| anyhow!("{} does not answer", self.server))?.map_err(|error| self.explain(error))
    }

    /// A custom resource is looked up in its group's preferred version.
    async fn served(&self, resource: &Resource) -> Result<Served> {
        if let Some(kind) = self.catalog.stored(resource) {
            return Ok(Served {
                api_version: kind.api_version.clone(),
                kind: kind.kind.clone(),
                namespaced: kind.namespaced,
            });
        }
        let group = self.read(format!("/apis/{}", resource.group())).await?;
        let api_version = group["preferredVersion"]["groupVersion"].as_str().unwrap_or_default();
        let list = self.read(format!("/apis/{api_version}")).await?;
        let found = list["resources"].as_array().into_iter().flatten().find(|own| own["name"] == resource.plural());
        let found = found.ok_or_else(|| ApiError::new(404, "NotFound", format!("the cluster has no {resource}")))?;
        Ok(Served { api_version: api_version.into(), ..Served::deserialize(found)? })
    }

    async fn path(&self, resource: &Resource, namespace: &str) -> Result<String> {
        let served = self.served(resource).await?;
        let root = if resource.group().is_empty() { "api" } else { "apis" };
        let within = match served.namespaced && !namespace.is_empty() {
            true => format!("/namespaces/{}", utf8_percent_encode(namespace, SEGMENT)),
            false => String::new(),
        };
        Ok(format!("/{root}/{}{within}/{}", served.api_version, resource.plural()))
    }

    async fn object_path(&self, key: &Key, subresource: &str) -> Result<String> {
        let (collection, name) =
            (self.path(&key.resource, &key.namespace).await?, utf8_percent_encode(&key.name, SEGMENT));
        let slash = if subresource.is_empty() { "" } else { "/" };
        Ok(format!("{collection}/{name}{slash}{subresource}"))
    }
}
