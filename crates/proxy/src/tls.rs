//! Ends TLS with the certificate of the name that the client asks for.

use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::sync::Arc;

use muster_gateway::table::{Listener, Listeners};
use rustls::ServerConfig;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

struct ByName(Arc<Listener>);

impl Debug for ByName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.certificates.keys()).finish()
    }
}

impl ResolvesServerCert for ByName {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(self.0.certificate(hello.server_name().unwrap_or_default())?.key.clone())
    }
}

pub fn acceptors(listeners: &Listeners) -> BTreeMap<u16, TlsAcceptor> {
    let acceptors = listeners.iter().filter(|(_, listener)| listener.is_tls).filter_map(|(port, listener)| {
        let builder = ServerConfig::builder_with_provider(muster_gateway::crypto_provider().into());
        let builder = builder.with_safe_default_protocol_versions().ok()?.with_no_client_auth();
        let mut config = builder.with_cert_resolver(Arc::new(ByName(listener.clone())));
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Some((*port, Arc::new(config).into()))
    });
    acceptors.collect()
}
