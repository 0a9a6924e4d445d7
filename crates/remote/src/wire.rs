//! What goes over a link. Each message is JSON, after its length as four bytes in network order.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;

use bytes::{Bytes, BytesMut};
use ipnet::Ipv4Net;
use muster_model::{ApiError, DeleteOptions, Key, Labels, Object, Ref, Resource, Revision, State, Text};
use muster_placement::usage::Reading;
use muster_schema::decode::Decoded;
use muster_server::Link;
use muster_streams::{LogOptions, Stdio};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

/// Above the largest object, even if JSON spells each of its bytes with six.
const LONGEST_MESSAGE: usize = 32 << 20;
/// Anyone may send a greeting.
const LONGEST_GREETING: u64 = 64 << 10;

/// The first message, which says what a connection is for.
#[derive(Serialize, Deserialize)]
pub enum Greeting {
    /// An admin asks for an [`Invitation`].
    Invite { seconds: u32 },
    /// A machine asks for a certificate.
    Join(Application),
    /// A node starts to exchange [`Up`] and [`Down`]. The answer is its certificate, renewed. It sends its public key,
    /// in base64.
    Follow { key: String },
    /// A node calls back for the stream that it was asked to open.
    Stream(u64),
}

#[derive(Serialize, Deserialize)]
pub struct Invitation {
    pub token: String,
    pub server: SocketAddr,
}

#[derive(Serialize, Deserialize)]
pub struct Application {
    pub token: String,
    pub name: Text,
    pub labels: Labels,
    /// The public key, in base64.
    pub key: String,
    /// The share of the pods' range that it would like.
    pub share: Option<Ipv4Net>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Refusal {
    code: u16,
    reason: Text,
    message: String,
}

impl From<ApiError> for Refusal {
    fn from(ApiError { code, reason, message, .. }: ApiError) -> Self {
        Self { code, reason, message }
    }
}

impl From<Refusal> for ApiError {
    fn from(Refusal { code, reason, message }: Refusal) -> Self {
        Self::new(code, &reason, message)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Name {
    resource: Text,
    namespace: Text,
    name: Text,
}

impl From<&Key> for Name {
    fn from(key: &Key) -> Self {
        Self { resource: key.resource.as_str().into(), namespace: key.namespace.clone(), name: key.name.clone() }
    }
}

impl Name {
    pub fn key(&self) -> Key {
        Key::new(Resource::named(&self.resource), self.namespace.clone(), self.name.clone())
    }
}

/// One object, and not its successor of the same name.
#[derive(Serialize, Deserialize)]
pub struct Target {
    pub name: Name,
    pub uid: Text,
}

impl Target {
    pub fn of(object: &Object) -> Self {
        Self { name: (&object.key).into(), uid: object.meta.uid.clone() }
    }

    pub fn find<'a>(&self, state: &'a State) -> Result<&'a Ref, ApiError> {
        let key = self.name.key();
        let found = state.get(&key).filter(|stored| stored.meta.uid == self.uid);
        found.ok_or_else(|| ApiError::not_found(&key.resource, &key.name))
    }
}

/// What a node is to have under a name from now on.
#[derive(Serialize, Deserialize)]
pub struct Item {
    pub name: Name,
    pub version: Revision,
    pub object: Option<Box<RawValue>>,
}

impl Item {
    pub fn new(key: &Key, version: Revision, json: Option<&[u8]>) -> Self {
        Self { name: key.into(), version, object: json.and_then(|json| serde_json::from_slice(json).ok()) }
    }
}

/// From the server to a node.
#[derive(Serialize, Deserialize)]
pub enum Down {
    Item(Item),
    /// The items since the last commit take effect together. If they are the `whole` view, all else is gone.
    Commit {
        whole: bool,
    },
    /// It follows the changes that the request made. The text is a token's.
    Answer(u64, Result<String, Refusal>),
    /// Asks for [`Up::Fenced`], once all that came before is in force.
    Fence(u64),
    Open(u64, Target, Stream),
    Pong,
}

#[derive(Serialize, Deserialize)]
pub enum Stream {
    Logs(LogOptions),
    Exec { container: Text, command: Vec<String>, stdio: Stdio },
    Attach { container: Text, stdio: Stdio },
    Port(u16),
}

/// From a node to the server.
#[derive(Serialize, Deserialize)]
pub enum Up {
    Request(u64, Request),
    Event { about: Target, field_path: String, warning: bool, reason: String, message: String },
    Fenced(u64),
    Usage(Usage),
    Ping,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Create {
        resource: Text,
        #[serde(deserialize_with = "guarded")]
        object: Value,
    },
    /// `version` is the one that the edit builds on.
    Edit {
        target: Target,
        version: Revision,
        edit: Edit,
    },
    Token {
        pod: Target,
        audiences: Vec<Text>,
        lifetime_seconds: i64,
    },
    /// Answered once the other nodes send the pod nothing new.
    Withdraw(Target),
}

#[derive(Serialize, Deserialize)]
pub enum Edit {
    Update(#[serde(deserialize_with = "guarded")] Value),
    Patch(#[serde(deserialize_with = "guarded")] Value),
    Status(#[serde(deserialize_with = "guarded")] Value),
    Delete(DeleteOptions),
}

/// What a node sends is read with the same care as a client's body.
fn guarded<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    Decoded::deserialize(deserializer).map(|decoded| decoded.value)
}

#[derive(Default, Serialize, Deserialize)]
pub struct Usage {
    pub node: Option<Reading>,
    /// By uid.
    pub pods: BTreeMap<Text, Vec<(Text, Reading)>>,
}

pub type Frames = Framed<Link, LengthDelimitedCodec>;

pub fn frames(link: Link) -> Frames {
    LengthDelimitedCodec::builder().max_frame_length(LONGEST_MESSAGE).new_framed(link)
}

pub fn encode(message: &impl Serialize) -> io::Result<Bytes> {
    Ok(serde_json::to_vec(message)?.into())
}

/// The error never quotes the message, which may hold a Secret.
pub fn decode<T: DeserializeOwned>(frame: Option<io::Result<BytesMut>>) -> io::Result<T> {
    let frame = frame.ok_or(io::ErrorKind::UnexpectedEof)??;
    serde_json::from_slice(&frame).map_err(|_| io::Error::other("a message makes no sense to this version of muster"))
}

pub async fn say(link: &mut Link, message: &impl Serialize) -> io::Result<()> {
    let message = encode(message)?;
    link.write_all(&[&(message.len() as u32).to_be_bytes()[..], &message].concat()).await?;
    link.flush().await
}

/// Reads a short message and not a byte more, since what follows may be a stream.
pub async fn hear<T: DeserializeOwned>(link: &mut Link) -> io::Result<T> {
    let (length, mut message) = (link.read_u32().await?, Vec::new());
    link.take(LONGEST_GREETING.min(length.into())).read_to_end(&mut message).await?;
    decode(Some(Ok(message[..].into())))
}

pub async fn answer<T: Serialize>(link: &mut Link, result: Result<T, ApiError>) -> io::Result<()> {
    say(link, &result.map_err(Refusal::from)).await
}

/// A link that fails gives 503.
pub async fn hear_answer<T: DeserializeOwned>(link: &mut Link) -> Result<T, ApiError> {
    Ok(hear::<Result<T, Refusal>>(link).await.map_err(unavailable)??)
}

pub fn unavailable(cause: impl ToString) -> ApiError {
    ApiError::new(503, "ServiceUnavailable", cause.to_string())
}

pub fn unauthorized(why: impl Into<String>) -> ApiError {
    ApiError::new(401, "Unauthorized", why)
}
