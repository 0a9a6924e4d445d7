use http::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, UPGRADE};
use http::{HeaderMap, Response, StatusCode};
use muster_model::ApiError;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

const SPDY_PROTOCOL: &str = "x-stream-protocol-version";
const SPDY_TUNNEL: &str = "SPDY/3.1+portforward.k8s.io";
const CHANNELS_V4: &str = "v4.channel.k8s.io";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Process,
    Ports,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    /// Each WebSocket message starts with the number of its channel.
    Channels,
    Spdy,
    SpdyInWebSocket,
}

/// Picks the protocol that the client prefers among those served, and makes the reply that switches to it.
pub fn handshake(headers: &HeaderMap, purpose: Purpose) -> Result<(Protocol, Response<()>), ApiError> {
    let choose = |header: &str, served: &[&'static str]| {
        let offered = headers.get_all(header).iter().filter_map(|value| value.to_str().ok());
        let mut offered = offered.flat_map(|value| value.split(',')).map(str::trim);
        offered.find_map(|offer| served.iter().copied().find(|served| *served == offer)).ok_or_else(|| {
            ApiError::bad_request(format!("unable to upgrade: unable to negotiate protocol: server accepts {served:?}"))
        })
    };
    let upgrades_to =
        |name: &str| headers.get(UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(name.as_bytes()));
    let (on_websocket, on_spdy) = match purpose {
        Purpose::Process => (["v5.channel.k8s.io", CHANNELS_V4], [CHANNELS_V4]),
        Purpose::Ports => ([SPDY_TUNNEL, CHANNELS_V4], ["portforward.k8s.io"]),
    };
    let reply = Response::builder().status(StatusCode::SWITCHING_PROTOCOLS).header(CONNECTION, "Upgrade");
    let (protocol, reply) = match headers.get(SEC_WEBSOCKET_KEY) {
        Some(key) if upgrades_to("websocket") => {
            let name = choose(SEC_WEBSOCKET_PROTOCOL.as_str(), &on_websocket)?;
            let reply = reply.header(UPGRADE, "websocket").header(SEC_WEBSOCKET_PROTOCOL, name);
            let protocol = if name == SPDY_TUNNEL { Protocol::SpdyInWebSocket } else { Protocol::Channels };
            (protocol, reply.header(SEC_WEBSOCKET_ACCEPT, derive_accept_key(key.as_bytes())))
        }
        _ if upgrades_to("SPDY/3.1") => {
            (Protocol::Spdy, reply.header(UPGRADE, "SPDY/3.1").header(SPDY_PROTOCOL, choose(SPDY_PROTOCOL, &on_spdy)?))
        }
        _ => return Err(ApiError::bad_request("Upgrade request required")),
    };
    Ok((protocol, reply.body(()).map_err(ApiError::internal)?))
}
