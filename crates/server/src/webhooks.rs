//! The HTTPS client that calls admission webhooks.

use std::error::Error;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, HOST};
use http::{Request, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use muster_cluster::Webhooks;
use muster_registry::{Answer, Call};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use x509_parser::time::ASN1Time;

/// Room for a patch, in base64, that replaces the largest object.
const MAX_REPLY_BYTES: usize = 5 << 20;

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// Each call has a connection of its own, so none can be stale and none is kept while idle.
pub struct WebhookClient;

impl Webhooks for WebhookClient {
    fn call(&self, call: Call) -> Pin<Box<dyn Future<Output = Answer> + Send>> {
        Box::pin(async move {
            let outcome = tokio::time::timeout(call.timeout, post(&call)).await;
            let outcome = outcome.unwrap_or_else(|_| Err("context deadline exceeded".into()));
            outcome.map_err(|why| format!("Post {:?}: {why}", call.url))
        })
    }
}

async fn post(call: &Call) -> Outcome<Value> {
    let url: Uri = call.url.parse()?;
    let authority = url.authority().ok_or("the URL has no host")?;
    let host = authority.host().trim_matches(['[', ']']);
    let connector = connector(&call.ca_bundle)?;
    let stream = match call.address {
        Some(address) => TcpStream::connect(address).await?,
        None => TcpStream::connect((host, authority.port_u16().unwrap_or(443))).await?,
    };
    stream.set_nodelay(true)?;
    let stream = connector.connect(ServerName::try_from(host.to_owned())?, stream).await?;

    let request = Request::post(format!("{}?{}", url.path(), url.query().unwrap_or_default()))
        .header(HOST, authority.as_str())
        .header(CONTENT_TYPE, "application/json")
        .header(ACCEPT, "application/json")
        .body(Full::new(Bytes::from(serde_json::to_vec(&call.body)?)))?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let exchange = async move {
        let reply = sender.send_request(request).await?;
        if !reply.status().is_success() {
            return Err(format!("the webhook answered {}", reply.status()).into());
        }
        let body = Limited::new(reply.into_body(), MAX_REPLY_BYTES).collect().await?;
        Ok(muster_schema::decode::json(body.to_bytes())?)
    };
    // The connection ends when the exchange drops its sender.
    tokio::join!(exchange, connection).0
}

fn connector(ca_bundle: &[u8]) -> Outcome<TlsConnector> {
    let bundle = match ca_bundle {
        [] => rustls_native_certs::load_native_certs().certs,
        pem => CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(bundle.iter().cloned());
    let provider = crate::credentials::crypto_provider();
    let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build();
    let chains = chains.map_err(|why| format!("unable to load root certificates: {why}"))?;
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { bundle, chains }))
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

/// Trusts what Go trusts: a chain to the bundle, or a certificate that is itself in the bundle. WebPKI refuses the
/// latter if it is marked as a CA, as those from `openssl req -x509` are.
#[derive(Debug)]
struct Verifier {
    bundle: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if !self.bundle.iter().any(|trusted| trusted == leaf) {
            return self.chains.verify_server_cert(leaf, intermediates, name, ocsp, now);
        }
        let (_, parsed) = x509_parser::parse_x509_certificate(leaf).map_err(|_| CertificateError::BadEncoding)?;
        if !ASN1Time::from_timestamp(now.as_secs().cast_signed()).is_ok_and(|now| parsed.validity().is_valid_at(now)) {
            return Err(CertificateError::Expired.into());
        }
        verify_server_name(&leaf.try_into()?, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
