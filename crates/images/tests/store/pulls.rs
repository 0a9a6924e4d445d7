use std::collections::BTreeMap;
use std::sync::Arc;

use muster_images::{Credentials, Image, ImageError, Mirror};
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use crate::fixtures::*;

/// Serves `lab/app` to the user `me` with the password `pw`, by token, and redirects for blobs.
#[derive(Default)]
struct Registry {
    items: Mutex<BTreeMap<String, Vec<u8>>>,
    served: Mutex<Vec<String>>,
    stall_on: Mutex<String>,
    stalled: Notify,
}

impl Registry {
    async fn start() -> (Arc<Self>, Store) {
        let (registry, listener) = (Arc::new(Self::default()), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let mirror: Mirror = format!("docker.io=http://{}", listener.local_addr().unwrap()).parse().unwrap();
        let serving = registry.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serving.clone().answer(stream));
            }
        });
        (registry, Store::new(vec![mirror]))
    }

    /// Behind an index, in which another platform comes first.
    fn publish(&self, tag: &str, layers: &[Vec<u8>]) -> Vec<String> {
        let blobs = blobs(layers);
        let (mut other, mut ours) = (descriptor(b"absent"), descriptor(&blobs[0]));
        other["platform"] = json!({"os": "linux", "architecture": "s390x"});
        ours["platform"] =
            json!({"os": "linux", "architecture": if cfg!(target_arch = "x86_64") { "amd64" } else { "arm64" }});
        let mut items = self.items.lock();
        items.insert(tag.into(), json!({"manifests": [other, ours]}).to_string().into());
        items.extend(blobs.iter().map(|blob| (digest(blob), blob.clone())));
        blobs.iter().map(|blob| digest(blob)).collect()
    }

    async fn answer(self: Arc<Self>, stream: TcpStream) -> std::io::Result<()> {
        let (address, mut stream, mut head) = (stream.local_addr()?, BufReader::new(stream), String::new());
        while stream.read_line(&mut head).await? > 2 {}
        let path = head.split(' ').nth(1).unwrap_or_default();
        let item = path.rsplit('/').next().unwrap_or_default();
        let refusal = |reason: &str| json!({"errors": [{"message": reason}]}).to_string().into_bytes();
        let (status, body) = match self.items.lock().get(item) {
            _ if path.starts_with("/token?scope=repository%3Alab%2Fapp%3Apull") && head.contains("Basic bWU6cHc=") => {
                ("200 OK".into(), br#"{"token": "granted"}"#.into())
            }
            _ if path.starts_with("/token") => ("403 Forbidden".into(), refusal("wrong password")),
            _ if !head.contains("Bearer granted") => {
                (format!("401 No\r\nwww-authenticate: Bearer realm=\"http://{address}/token\""), vec![])
            }
            _ if path.contains("/blobs/") => (format!("307 Moved\r\nlocation: /storage/{item}"), vec![]),
            Some(bytes) => {
                self.served.lock().push(item.into());
                ("200 OK".into(), bytes.clone())
            }
            None => ("404 Not Found".into(), refusal("manifest unknown")),
        };
        stream
            .write_all(
                format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n", body.len()).as_bytes(),
            )
            .await?;
        if !body.is_empty() && *self.stall_on.lock() == item {
            stream.write_all(&body[..10]).await?;
            self.stalled.notify_one();
            return std::future::pending().await;
        }
        stream.write_all(&body).await
    }
}

fn login(passwords: &[&str]) -> Vec<Credentials> {
    passwords.iter().map(|&password| Credentials { username: "me".into(), password: password.into() }).collect()
}

#[tokio::test]
async fn many_pulls_fetch_each_blob_once() {
    let (registry, store) = Registry::start().await;
    registry.publish("v1", &[layer("base"), layer("one")]);
    registry.publish("v2", &[layer("base"), layer("two")]);
    let pull = |name| store.images.pull(name, login(&["stale", "pw"]));
    let images =
        futures_util::future::try_join_all(["lab/app:v1", "lab/app:v2", "lab/app:v1"].map(pull)).await.unwrap();
    assert!(store.folders(&images[1])[0].join("two").exists());
    let mut served = std::mem::take(&mut *registry.served.lock());
    served.sort();
    assert_eq!(served, Vec::from_iter(registry.items.lock().keys().cloned()));

    assert_eq!(pull("lab/app:v1").await.unwrap(), images[0]);
    assert_eq!(*registry.served.lock(), ["v1"]);
    registry.publish("v1", &[layer("moved")]);
    assert_ne!(pull("lab/app:v1").await.unwrap().id, images[0].id);
    assert_eq!(store.images.list().await.unwrap().len(), 2);
}

#[tokio::test]
async fn a_refusal_carries_the_registrys_reason() {
    let (_registry, store) = Registry::start().await;
    for (password, reason) in [("pw", "404 Not Found: manifest unknown"), ("secret", "403 Forbidden: wrong password")] {
        let message = store.images.pull("lab/app:v1", login(&[password])).await.unwrap_err().to_string();
        assert!(message.ends_with(reason) && !message.contains("secret"), "{message}");
    }
}

#[tokio::test]
async fn a_wrong_or_cut_blob_leaves_nothing() {
    let (registry, store) = Registry::start().await;
    for key in registry.publish("v1", &[layer("a")]) {
        let right = registry.items.lock()[&key].clone();
        for wrong in [gzip(&layer("b")), right[..right.len() / 2].into()] {
            registry.items.lock().insert(key.clone(), wrong);
            assert!(store.images.pull("lab/app:v1", login(&["pw"])).await.is_err());
            assert_eq!(["names", "layers", "staging"].map(|folder| store.count(folder)), [0; 3]);
        }
        registry.items.lock().insert(key, right);
    }
    store.images.pull("lab/app:v1", login(&["pw"])).await.unwrap();
}

async fn stalled_pull(registry: &Registry, store: &Store) -> JoinHandle<Result<Image, ImageError>> {
    *registry.stall_on.lock() = registry.publish("slow", &[layer("slow")]).remove(2);
    let images = store.images.clone();
    let pull = tokio::spawn(async move { images.pull("lab/app:slow", login(&["pw"])).await });
    registry.stalled.notified().await;
    pull
}

#[tokio::test]
async fn a_stalled_pull_holds_up_no_other_and_can_be_given_up() {
    let (registry, store) = Registry::start().await;
    let slow = stalled_pull(&registry, &store).await;
    registry.publish("quick", &[layer("quick")]);
    store.images.pull("lab/app:quick", login(&["pw"])).await.unwrap();
    slow.abort();
    assert!(slow.await.unwrap_err().is_cancelled());
    assert_eq!(store.images.find("lab/app:slow").await.unwrap(), None);
    registry.stall_on.lock().clear();
    store.images.pull("lab/app:slow", login(&["pw"])).await.unwrap();
}

#[tokio::test]
#[ignore = "takes 30 s"]
async fn a_stalled_pull_times_out() {
    let (registry, store) = Registry::start().await;
    let failure = stalled_pull(&registry, &store).await.await.unwrap().unwrap_err();
    assert!(failure.to_string().contains("sent nothing for 30 s"), "{failure}");
}
