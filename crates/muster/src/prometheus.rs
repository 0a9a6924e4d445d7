//! Answers the questions that RolloutPolicies have for Prometheus.
//!
//! A policy gives only the query. The address is the operator's, so nobody can aim the server at another.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use muster_cluster::Cluster;
use muster_delivery::prometheus::{self, Question, Reading};
use muster_model::{Key, Resource, State, Write};
use reqwest::{Client, Url};

const TIMEOUT: Duration = Duration::from_secs(5);
const MOST_REPLY_BYTES: usize = 1 << 20;
const MOST_AT_ONCE: usize = 8;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// The address of instant queries, from the server's own.
pub fn query_url(base: &str) -> Result<Url> {
    let url = Url::parse(&format!("{}/api/v1/query", base.trim_end_matches('/')))?;
    ensure!(["http", "https"].contains(&url.scheme()), "it must start with http:// or https://");
    ensure!(url.query().is_none() && url.fragment().is_none(), "it must end with its path");
    Ok(url)
}

/// Runs until it is dropped, and does nothing while no policy asks.
pub async fn answer_questions(cluster: Cluster, url: Option<Url>) {
    let (mut running, mut busy) = (FuturesUnordered::new(), BTreeSet::new());
    loop {
        let (state, mut watch) = cluster.follow(&[Resource::RolloutPolicies]);
        let mut open = open_questions(&state);
        drop(state);
        loop {
            open.retain(|key, _| !busy.contains(key));
            let mut oldest: Vec<_> = open.iter().collect();
            oldest.sort_by_key(|(_, question)| question.asked_at_micros);
            for (key, question) in oldest.into_iter().take(MOST_AT_ONCE - busy.len()) {
                busy.insert(key.clone());
                running.push(answer(&cluster, url.as_ref(), key.clone(), question.clone()));
            }
            tokio::select! {
                Some(key) = running.next() => { busy.remove(&key); }
                batch = watch.next() => if batch.is_none() { break },
            }
            open = open_questions(&cluster.state());
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

fn open_questions(state: &State) -> BTreeMap<Key, Question> {
    let policies = state.all(Resource::RolloutPolicies);
    policies.filter_map(|policy| Some((policy.key.clone(), Question::unanswered(policy)?.clone()))).collect()
}

async fn answer(cluster: &Cluster, url: Option<&Url>, key: Key, question: Question) -> Key {
    let patch = question.answer(match url {
        Some(url) => ask(url.clone(), &question.query).await,
        None => Err("muster up was started without --prometheus".into()),
    });
    let is_open = |policy: &muster_model::Ref| Question::unanswered(policy) == Some(&question);
    while let Some(object) = cluster.state().get(&key).cloned().filter(is_open) {
        if cluster.submit(Write::Patch { object, patch: patch.clone() }).await.is_err() {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
    key
}

async fn ask(mut url: Url, query: &str) -> Reading {
    // The address may hold a password, and the reading goes into an object that others read.
    let failed = |error: reqwest::Error| anyhow::Error::new(error.without_url()).root_cause().to_string();
    url.query_pairs_mut().append_pair("query", query);
    // Fails only if it is installed already.
    #[expect(deprecated, reason = "ring is the workspace's only provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut client = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).timeout(TIMEOUT);
    if url.scheme() == "http" {
        // Plain HTTP must also work on a machine without certificates.
        client = client.tls_certs_only([]);
    }
    let mut response = client.build().map_err(failed)?.get(url).send().await.map_err(failed)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        body.extend_from_slice(&chunk);
        if body.len() > MOST_REPLY_BYTES {
            return Err("the reply is over 1 MiB".into());
        }
    }
    match response.status() {
        status if status.is_success() => prometheus::read(&body),
        status => Err(format!("{status}: {}", prometheus::read(&body).err().unwrap_or_default())),
    }
}
