//! A local copy of part of a cluster, kept up to date by watches.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::{AsyncBufReadExt, TryStreamExt};
use muster_model::{Change, Key, Ledger, State};
use muster_schema::decode::Decoded;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::{Client, Scope, status_code};

const QUEUE: usize = 1024;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// In a row. It rides out a restart of the server.
const MOST_FAILURES: u32 = 30;
/// Load balancers drop connections that stay quiet for much longer.
const WATCH_SECONDS: &str = "240";
/// A watch that the server has not ended by then has lost its connection without a word.
const LONGEST_WATCH: Duration = Duration::from_secs(300);

/// Its objects carry the mirror's own resource versions, not the cluster's. Dropping it ends the watches.
pub struct Mirror {
    ledger: Ledger,
    /// The keys that each scope has brought.
    known: Vec<(Scope, BTreeSet<Key>)>,
    news: mpsc::Receiver<(usize, News)>,
    watches: JoinSet<()>,
}

enum News {
    Listed(Vec<Value>),
    Put(Value),
    Removed(Value),
    Failed(anyhow::Error),
}

#[derive(Deserialize)]
struct WatchEvent {
    r#type: String,
    object: Decoded<Value>,
}

impl Client {
    /// Returns once every scope is listed. Scopes must not overlap.
    pub async fn follow(&self, scopes: &[Scope]) -> Result<Mirror> {
        let lists = futures_util::future::try_join_all(scopes.iter().map(|scope| self.snapshot(scope))).await?;
        let (sender, news) = mpsc::channel(QUEUE);
        let known = scopes.iter().map(|scope| (scope.clone(), BTreeSet::new())).collect();
        let mut mirror = Mirror { ledger: Ledger::default(), known, news, watches: JoinSet::new() };
        for (index, (scope, (objects, version))) in scopes.iter().zip(lists).enumerate() {
            mirror.take(index, News::Listed(objects))?;
            let watch = Watch { client: self.clone(), scope: scope.clone(), index, sender: sender.clone() };
            if version.is_some() {
                mirror.watches.spawn(watch.run(version));
            }
        }
        mirror.ledger.take_changes();
        Ok(mirror)
    }

    async fn snapshot(&self, scope: &Scope) -> Result<(Vec<Value>, Option<String>)> {
        let mut objects = Vec::new();
        let version = self.each(scope, |object| objects.push(object)).await?;
        Ok((objects, version))
    }
}

impl Mirror {
    pub fn state(&self) -> &State {
        self.ledger.state()
    }

    /// Waits for a change, and takes in all that have arrived. Safe to cancel.
    pub async fn changed(&mut self) -> Result<Vec<Change>> {
        while self.ledger.changes().is_empty() {
            let (index, news) = self.news.recv().await.context("the cluster serves none of these resources")?;
            self.take(index, news)?;
            for _ in 0..self.news.len() {
                let Ok((index, news)) = self.news.try_recv() else { break };
                self.take(index, news)?;
            }
        }
        Ok(self.ledger.take_changes())
    }

    fn take(&mut self, index: usize, news: News) -> Result<()> {
        let (Scope { resource, .. }, known) = &mut self.known[index];
        let key_of = |object: &Value| Key::of(resource.clone(), object);
        let (gone, fresh) = match news {
            News::Failed(error) => return Err(error),
            News::Put(object) => (Vec::new(), vec![object]),
            News::Removed(object) => (vec![key_of(&object)], Vec::new()),
            News::Listed(objects) => {
                (known.difference(&objects.iter().map(key_of).collect()).cloned().collect(), objects)
            }
        };
        for key in gone {
            known.remove(&key);
            if let Some(last) = self.ledger.state().get(&key).cloned() {
                self.ledger.remove(&last);
            }
        }
        for object in fresh.into_iter().filter(|object| object["metadata"].is_object()) {
            known.insert(key_of(&object));
            self.ledger.put(resource.clone(), object);
        }
        Ok(())
    }
}

struct Watch {
    client: Client,
    scope: Scope,
    index: usize,
    sender: mpsc::Sender<(usize, News)>,
}

impl Watch {
    /// Without a `version` to go on from, it lists again.
    async fn run(self, mut version: Option<String>) {
        let mut failures = 0;
        loop {
            let ended = tokio::time::timeout(LONGEST_WATCH, self.stream(&mut version, &mut failures)).await;
            match ended.unwrap_or_else(|_| Err(anyhow!("the server has gone silent"))) {
                Ok(()) => {}
                Err(error) if failures == MOST_FAILURES || matches!(status_code(&error), Some(401 | 403)) => {
                    let error = error.context(format!("cannot follow {}", self.scope.resource));
                    return self.tell(News::Failed(error)).await;
                }
                Err(_) => (version, failures) = (None, failures + 1),
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn stream(&self, version: &mut Option<String>, failures: &mut u32) -> Result<()> {
        if version.is_none() {
            let (objects, listed_at) = self.client.snapshot(&self.scope).await?;
            self.tell(News::Listed(objects)).await;
            *version = listed_at;
        }
        let parameters = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", WATCH_SECONDS),
            ("resourceVersion", version.as_deref().unwrap_or_default()),
        ];
        let body = self.client.inner.request_stream(self.client.query(&self.scope, &parameters).await?).await;
        let mut lines = std::pin::pin!(body.map_err(|error| self.client.explain(error))?.lines());
        *failures = 0;
        while let Some(line) = lines.try_next().await? {
            let WatchEvent { r#type, object: Decoded { value: object, .. } } = serde_json::from_str(&line)?;
            *version = object["metadata"]["resourceVersion"].as_str().map(String::from);
            match r#type.as_str() {
                "ADDED" | "MODIFIED" => self.tell(News::Put(object)).await,
                "DELETED" => self.tell(News::Removed(object)).await,
                "ERROR" => {
                    *version = None;
                    break;
                }
                _ => {}
            }
        }
        Ok(())
    }

    async fn tell(&self, news: News) {
        // The receiver goes only with the mirror, which also ends this task.
        _ = self.sender.send((self.index, news)).await;
    }
}
