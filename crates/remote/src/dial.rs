//! Connects to a server whose CA is known by its hash.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use muster_model::ApiError;
use muster_server::{LINK_PROTOCOL, Link, crypto_provider};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::token::{fingerprint, pin_of};
use crate::wire::{Greeting, Invitation, hear_answer, say, unavailable};

/// Every server's certificate has this name, at whatever address it is reached.
const SERVER_NAME: &str = "kubernetes";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Dialer(TlsConnector);

impl Dialer {
    /// `identity` is a certificate and its key, in PEM.
    pub fn new(pin: &str, identity: Option<(&[u8], &[u8])>) -> anyhow::Result<Self> {
        let provider = crypto_provider();
        let verifier = Arc::new(Pinned { pin: pin.into(), algorithms: provider.signature_verification_algorithms });
        let builder =
            ClientConfig::builder_with_provider(provider).with_protocol_versions(&[&rustls::version::TLS13])?;
        let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
        let mut config = match identity {
            Some((certificate, key)) => builder.with_client_auth_cert(
                vec![CertificateDer::from_pem_slice(certificate)?],
                PrivateKeyDer::from_pem_slice(key)?,
            )?,
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![LINK_PROTOCOL.into()];
        Ok(Self(Arc::new(config).into()))
    }

    /// `server` is a host and a port.
    pub async fn greet(&self, server: &str, greeting: &Greeting) -> io::Result<Link> {
        let connect = async {
            let socket = TcpStream::connect(server).await?;
            socket.set_nodelay(true)?;
            rustix::net::sockopt::set_socket_keepalive(&socket, true)?;
            let name = ServerName::try_from(SERVER_NAME).map_err(io::Error::other)?;
            let mut link = Link::from(self.0.connect(name, socket).await?);
            say(&mut link, greeting).await.map(|()| link)
        };
        timeout(CONNECT_TIMEOUT, connect).await.map_err(|_| io::Error::other("it does not answer"))?
    }

    /// A server that cannot be reached gives 503.
    pub async fn ask<T: DeserializeOwned>(&self, server: &str, greeting: &Greeting) -> Result<(T, Link), ApiError> {
        let greeted = self.greet(server, greeting).await;
        let mut link = greeted.map_err(|error| unavailable(format!("cannot reach {server}: {}", explain(&error))))?;
        let answer = timeout(ANSWER_TIMEOUT, hear_answer(&mut link)).await;
        Ok((answer.map_err(|_| unavailable(format!("{server} does not answer")))??, link))
    }
}

fn explain(error: &io::Error) -> String {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::General(why)) => why.clone(),
        Some(rustls::Error::AlertReceived(rustls::AlertDescription::NoApplicationProtocol)) => {
            "it is no muster server, or one of another version".into()
        }
        _ => error.to_string(),
    }
}

/// Asks a server for a token, as its admin. Also gives the address at which the server says that it is reached.
pub async fn invite(
    server: &str,
    [ca, certificate, key]: [&[u8]; 3],
    seconds: u32,
) -> anyhow::Result<(String, SocketAddr)> {
    let dialer = Dialer::new(&pin_of(ca), Some((certificate, key)))?;
    let (Invitation { token, server }, _) = dialer.ask(server, &Greeting::Invite { seconds }).await?;
    Ok((token, server))
}

#[derive(Debug)]
struct Pinned {
    pin: String,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let stranger = || rustls::Error::General("its CA is not the one that the token names".into());
        let ca = chain.iter().find(|ca| fingerprint(ca) == self.pin).ok_or_else(stranger)?;
        let (mut roots, certificate) = (RootCertStore::empty(), ParsedCertificate::try_from(certificate)?);
        roots.add(ca.clone())?;
        verify_server_cert_signed_by_trust_anchor(&certificate, &roots, &[], now, self.algorithms.all)?;
        verify_server_name(&certificate, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
