//! A TLS Secret's certificate and key, checked once for each version of the Secret.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use muster_model::Object;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Encoded", into = "Encoded")]
pub struct Certificate {
    encoded: Encoded,
    pub key: Arc<CertifiedKey>,
}

/// PEM in base64, as a Secret holds it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Encoded {
    #[serde(rename = "tls.crt")]
    chain: Arc<str>,
    #[serde(rename = "tls.key")]
    key: Arc<str>,
}

pub fn crypto_provider() -> rustls::crypto::CryptoProvider {
    #[expect(deprecated, reason = "ring is the workspace's only provider")]
    rustls::crypto::ring::default_provider()
}

impl TryFrom<Encoded> for Certificate {
    /// Never quotes the Secret.
    type Error = &'static str;

    fn try_from(encoded: Encoded) -> Result<Self, Self::Error> {
        let decode = |text: &str| BASE64_STANDARD.decode(text).unwrap_or_default();
        let chain = CertificateDer::pem_slice_iter(&decode(&encoded.chain)).collect::<Result<Vec<_>, _>>();
        let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or("its tls.crt holds no certificate in PEM")?;
        let key = PrivateKeyDer::from_pem_slice(&decode(&encoded.key)).or(Err("its tls.key holds no key in PEM"))?;
        let key = CertifiedKey::from_der(chain, key, &crypto_provider());
        let key = key.map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => "its tls.key is not the key of its tls.crt",
            rustls::Error::InvalidCertificate(_) => "its tls.crt is not an X.509 version 3 certificate",
            _ => "its tls.key is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519",
        })?;
        Ok(Self { encoded, key: key.into() })
    }
}

impl From<Certificate> for Encoded {
    fn from(certificate: Certificate) -> Self {
        certificate.encoded
    }
}

impl PartialEq for Certificate {
    fn eq(&self, other: &Self) -> bool {
        self.encoded == other.encoded
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Secret {
    data: Encoded,
}

#[derive(Deserialize)]
#[serde(from = "Secret")]
struct Checked(Result<Certificate, &'static str>);

impl From<Secret> for Checked {
    fn from(secret: Secret) -> Self {
        Self(secret.data.try_into())
    }
}

impl Default for Checked {
    fn default() -> Self {
        Secret::default().into()
    }
}

impl Certificate {
    pub(crate) fn of(secret: &Object) -> Result<Self, &'static str> {
        secret.view::<Checked>().0.clone()
    }
}
