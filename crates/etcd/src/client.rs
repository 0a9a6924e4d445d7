//! Calls to whichever member answers. Every request that muster makes is safe to send twice.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::{StreamExt, future, stream};
use http::uri::PathAndQuery;
use prost::Message;
use tokio::time::{Instant, sleep, timeout};
use tonic::client::Grpc;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Request, Status, Streaming};
use tonic_prost::ProstCodec;

use crate::messages::{Entries, Entry, Lease, Number, Range, StartWatch, Transaction, Verdict, Watched};

/// A member that is silent for this long is passed over. The wait doubles with each round, for a slow disk's sake.
const FIRST_WAIT: Duration = Duration::from_millis(400);
/// When a call gives up.
const PATIENCE: Duration = Duration::from_secs(8);
const PAUSE: Duration = Duration::from_millis(50);
/// etcd takes pings that are less than 5 s apart for abuse.
const PING: Duration = Duration::from_secs(6);
/// etcd bounds a page by its entries alone, and one entry may take 1 MiB.
const MOST_IN_PAGE: usize = 500;
const PAGE_BYTES: usize = 4 << 20;
const RANGE: &str = "/etcdserverpb.KV/Range";

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("--etcd {url}: {cause}")]
    Settings { url: String, cause: String },
    #[error("no etcd member answers ({0}); check --etcd, and that most members are running")]
    Unreachable(String),
    #[error("etcd refused a request: {0}")]
    Refused(String),
    #[error("etcd holds data format {found}, and this muster reads format {known}; upgrade muster")]
    Format { found: String, known: &'static str },
    #[error("the key {0} in etcd is damaged; restore a backup")]
    Damaged(String),
    #[error("this server is no longer the active one")]
    Deposed,
}

/// PEM, for `https` members.
#[derive(Clone, Default)]
pub struct Tls {
    pub ca: Option<Vec<u8>>,
    /// A certificate and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

#[derive(Clone)]
pub struct Etcd(Arc<Members>);

struct Members {
    all: Vec<(String, Channel)>,
    preferred: AtomicUsize,
}

fn channel(url: &str, tls: &Tls) -> Result<Channel, Box<dyn std::error::Error>> {
    let mut endpoint = Endpoint::from_shared(url.to_owned())?.connect_timeout(FIRST_WAIT * 4);
    endpoint = endpoint.http2_keep_alive_interval(PING).keep_alive_timeout(PING / 2);
    match (endpoint.uri().scheme_str(), &tls.ca) {
        (Some("https"), Some(ca)) => {
            let mut config = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca));
            if let Some((certificate, key)) = &tls.identity {
                config = config.identity(Identity::from_pem(certificate, key));
            }
            endpoint = endpoint.tls_config(config)?;
        }
        (Some("https"), None) => return Err("name the CA that signed its certificate with --etcd-ca".into()),
        (Some("http"), None) => {}
        (Some("http"), Some(_)) => return Err("--etcd-ca needs an https:// address".into()),
        _ => return Err("it must start with http:// or https://".into()),
    }
    Ok(endpoint.connect_lazy())
}

fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

/// Opens a stream with one request. A member that has lost its leader fails at once, rather than waiting for one.
async fn open<Q, A>(channel: Channel, path: &'static str, request: Q, stay_open: bool) -> Result<Streaming<A>, Status>
where
    Q: Message + 'static,
    A: Message + Default + 'static,
{
    let mut grpc = Grpc::new(channel).max_decoding_message_size(usize::MAX);
    grpc.ready().await.map_err(|error| Status::unavailable(root_cause(&error)))?;
    let mut request = Request::new(stream::iter([request]).chain(stream::pending().take(stay_open.into())));
    request.metadata_mut().insert("hasleader", tonic::metadata::MetadataValue::from_static("true"));
    Ok(grpc.streaming(request, PathAndQuery::from_static(path), ProstCodec::default()).await?.into_inner())
}

impl Etcd {
    /// Connects on first use.
    pub fn new(urls: &[String], tls: &Tls) -> Result<Self, Error> {
        let member = |url: &String| match channel(url, tls) {
            Ok(channel) => Ok((url.clone(), channel)),
            Err(cause) => Err(Error::Settings { url: url.clone(), cause: root_cause(&*cause) }),
        };
        Ok(Self(Arc::new(Members { all: urls.iter().map(member).collect::<Result<_, _>>()?, preferred: 0.into() })))
    }

    async fn call<Q, A>(&self, path: &'static str, request: Q) -> Result<A, Error>
    where
        Q: Message + Clone + 'static,
        A: Message + Default + 'static,
    {
        self.call_with(path, |_| request.clone()).await
    }

    /// `request` is told how many attempts have gone unanswered.
    async fn call_with<Q, A>(&self, path: &'static str, request: impl Fn(u32) -> Q) -> Result<A, Error>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        let (members, started) = (&self.0, Instant::now());
        let (mut wait, mut failures, mut unanswered) = (FIRST_WAIT, Vec::new(), 0);
        while started.elapsed() < PATIENCE {
            failures.clear();
            let (first, mut silent) = (members.preferred.load(Ordering::Relaxed), false);
            for index in (0..members.all.len()).map(|offset| (first + offset) % members.all.len()) {
                let (url, channel) = &members.all[index];
                let request = request(unanswered);
                let attempt = async { open(channel.clone(), path, request, false).await?.message().await };
                let cause = match timeout(wait, attempt).await {
                    Ok(Ok(Some(answer))) => {
                        members.preferred.store(index, Ordering::Relaxed);
                        return Ok(answer);
                    }
                    Ok(Err(status)) if is_final(&status) => return Err(Error::Refused(status.message().into())),
                    Ok(Err(status)) => std::error::Error::source(&status).map_or(status.message().into(), root_cause),
                    Ok(Ok(None)) => "an empty answer".into(),
                    Err(_) => {
                        (silent, unanswered) = (true, unanswered + 1);
                        "no answer".into()
                    }
                };
                failures.push(format!("{url}: {cause}"));
            }
            wait *= 1 + u32::from(silent);
            sleep(PAUSE).await;
        }
        Err(Error::Unreachable(failures.join("; ")))
    }

    pub(crate) async fn read(&self, range: Range) -> Result<Entries, Error> {
        self.call(RANGE, range).await
    }

    /// Every entry under `folder` at one revision of etcd's, a page at a time.
    pub(crate) async fn scan(&self, folder: &str, revision: i64, mut each: impl FnMut(Entry)) -> Result<(), Error> {
        let (mut range, mut usual_bytes) = (Range { revision, ..Range::under(folder) }, PAGE_BYTES / 4);
        loop {
            let request = |unanswered| Range { bound: page_length(usual_bytes, unanswered), ..range.clone() };
            let page: Entries = self.call_with(RANGE, request).await?;
            usual_bytes = page.entries.iter().map(|entry| entry.value.len()).sum::<usize>() / page.entries.len().max(1);
            let last = page.entries.last().filter(|_| page.more).map(|last| format!("{}\0", last.key));
            page.entries.into_iter().for_each(&mut each);
            match last {
                Some(next) => range.key = next,
                None => return Ok(()),
            }
        }
    }

    pub(crate) async fn transact(&self, transaction: Transaction) -> Result<Verdict, Error> {
        self.call("/etcdserverpb.KV/Txn", transaction).await
    }

    pub(crate) async fn compact(&self, revision: i64) -> Result<(), Error> {
        self.call("/etcdserverpb.KV/Compact", Number { value: revision }).await
    }

    pub(crate) async fn grant(&self, seconds: i64) -> Result<Lease, Error> {
        self.call("/etcdserverpb.Lease/LeaseGrant", Number { value: seconds }).await
    }

    pub(crate) async fn renew(&self, lease: i64) -> Result<Lease, Error> {
        self.call("/etcdserverpb.Lease/LeaseKeepAlive", Number { value: lease }).await
    }

    pub(crate) async fn revoke(&self, lease: i64) -> Result<(), Error> {
        self.call("/etcdserverpb.Lease/LeaseRevoke", Number { value: lease }).await
    }

    /// Returns once `range` may have changed after `revision`. It asks every member, as any one may be cut off.
    pub(crate) async fn changed(&self, range: Range, revision: i64) {
        let request = StartWatch { range: Range { bound: revision + 1, ..range } };
        let watch = async |channel: &Channel| {
            loop {
                let opened =
                    open::<_, Watched>(channel.clone(), "/etcdserverpb.Watch/Watch", request.clone(), true).await;
                if let Ok(mut answers) = opened {
                    while let Ok(Some(answer)) = answers.message().await {
                        // A watch is cancelled when its revision has been compacted away.
                        if answer.canceled || !answer.events.is_empty() {
                            return;
                        }
                    }
                }
                sleep(FIRST_WAIT).await;
            }
        };
        future::select_all(self.0.all.iter().map(|(_, channel)| Box::pin(watch(channel)))).await;
    }
}

/// How many entries to ask for, if they are like those of the last page. Silence may mean that they are far larger and
/// the page cannot arrive in time: 500 entries become 62, then 7, then 1.
fn page_length(usual_bytes: usize, unanswered: u32) -> i64 {
    let fitting = (PAGE_BYTES / usual_bytes.max(1)).min(MOST_IN_PAGE);
    (fitting / 8_usize.saturating_pow(unanswered)).max(1) as i64
}

/// Whether another member would say the same.
fn is_final(status: &Status) -> bool {
    match status.code() {
        Code::InvalidArgument | Code::NotFound | Code::OutOfRange | Code::PermissionDenied | Code::Unauthenticated => {
            true
        }
        // The other cause, too many requests, passes.
        Code::ResourceExhausted => status.message().contains("space exceeded"),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_shrinks_for_large_entries_and_after_silence() {
        assert_eq!([0, 2000, 1 << 20, 8 << 20].map(|bytes| page_length(bytes, 0)), [500, 500, 4, 1]);
        assert_eq!([1, 2, 3, 100].map(|unanswered| page_length(2000, unanswered)), [62, 7, 1, 1]);
    }
}
