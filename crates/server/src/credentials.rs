//! The cluster's keys, and the certificates and kubeconfig made from them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_model::{Time, User};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, SubjectPublicKeyInfo,
};
use ring::hmac;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::LINK_PROTOCOL;
use crate::tokens::Tokens;

const FILE_NAME: &str = "credentials.json";
const ADMIN: &str = "admin";
const DAY: Duration = Duration::from_secs(24 * 3600);
const VALID_DAYS: u32 = 3650;
const CLIENT_VALID_DAYS: u32 = 365;
/// The `serialNumber` attribute of a certificate's subject, which holds the user's uid.
const UID_ATTRIBUTE: [u64; 4] = [2, 5, 4, 5];
const STANDING_NAMES: [&str; 7] = [
    "localhost",
    "127.0.0.1",
    "::1",
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
];

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum CredentialsError {
    #[error("cannot {action} {}: {cause}", path.display())]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{} is damaged ({cause}): restore it from a backup, or remove it to get new keys", path.display())]
    Damaged { path: PathBuf, cause: Cause },
    #[error("cannot make a certificate: {0}")]
    Certificate(Cause),
}

/// All in one file, so that they appear together or not at all. Each is PEM.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    ca_certificate: String,
    ca_key: String,
    admin_certificate: String,
    admin_key: String,
    token_key: String,
}

pub struct Credentials {
    stored: Stored,
    authority: Issuer<'static, KeyPair>,
    tokens: Tokens,
}

impl Credentials {
    /// Reads the keys in a data folder. The first call makes them, and returns once they are durable.
    pub fn open(folder: &Path, now: Time) -> Result<Self, CredentialsError> {
        match Self::read(folder) {
            Err(CredentialsError::File { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => {
                let credentials = Self::generate(now)?;
                credentials.save(folder).map(|()| credentials)
            }
            read => read,
        }
    }

    pub fn read(folder: &Path) -> Result<Self, CredentialsError> {
        let path = folder.join(FILE_NAME);
        let json =
            fs::read(&path).map_err(|cause| CredentialsError::File { action: "read", path: path.clone(), cause })?;
        Self::parse(&json).map_err(|cause| CredentialsError::Damaged { path, cause })
    }

    /// Returns once they are durable.
    pub fn save(&self, folder: &Path) -> Result<(), CredentialsError> {
        let path = folder.join(FILE_NAME);
        write_private(&path, self.to_json().as_bytes(), true).map_err(|cause| CredentialsError::File {
            action: "write",
            path,
            cause,
        })
    }

    pub fn generate(now: Time) -> Result<Self, CredentialsError> {
        generate(now).and_then(|json| Self::parse(&json)).map_err(CredentialsError::Certificate)
    }

    pub fn from_json(json: &[u8]) -> Result<Self, CredentialsError> {
        Self::parse(json).map_err(CredentialsError::Certificate)
    }

    /// With the private keys.
    pub fn to_json(&self) -> String {
        format!("{:#}", serde_json::json!(self.stored))
    }

    fn parse(json: &[u8]) -> Result<Self, Cause> {
        let stored: Stored = serde_json::from_slice(json)?;
        let authority = Issuer::from_ca_cert_pem(&stored.ca_certificate, KeyPair::from_pem(&stored.ca_key)?)?;
        let tokens = Tokens::new(KeyPair::from_pem(&stored.token_key)?.serialized_der())?;
        Ok(Self { stored, authority, tokens })
    }

    /// In PEM, as pods get it in `ca.crt`.
    pub fn ca_certificate(&self) -> &str {
        &self.stored.ca_certificate
    }

    pub fn tokens(&self) -> &Tokens {
        &self.tokens
    }

    /// A key that only this cluster's servers have, and that differs for each purpose.
    pub fn secret_for(&self, purpose: &str) -> hmac::Key {
        let root = hmac::Key::new(hmac::HMAC_SHA256, self.stored.ca_key.as_bytes());
        hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&root, purpose.as_bytes()).as_ref())
    }

    /// A client certificate in PEM, for a year. `key` is a SubjectPublicKeyInfo in DER.
    pub fn certify(
        &self,
        key: &[u8],
        name: &str,
        uid: &str,
        group: &str,
        now: Time,
    ) -> Result<String, CredentialsError> {
        let certify = || {
            let mut params = leaf(name, Vec::new(), ExtendedKeyUsagePurpose::ClientAuth, now)?;
            params.not_after = params.not_before + DAY * CLIENT_VALID_DAYS;
            params.distinguished_name.push(DnType::OrganizationName, group);
            params.distinguished_name.push(DnType::from_oid(&UID_ATTRIBUTE), uid);
            Ok(params.signed_by(&SubjectPublicKeyInfo::from_der(key)?, &self.authority)?.pem())
        };
        certify().map_err(CredentialsError::Certificate)
    }

    /// Replaces the file with the admin's kubeconfig. It is not synced, since every start writes it anew.
    pub fn write_kubeconfig(&self, path: &Path, server: SocketAddr) -> Result<(), CredentialsError> {
        let [ca, certificate, key] =
            [&self.stored.ca_certificate, &self.stored.admin_certificate, &self.stored.admin_key]
                .map(|pem| BASE64_STANDARD.encode(pem));
        let text = format!(
            "\
apiVersion: v1
kind: Config
current-context: muster
contexts:
- name: muster
  context:
    cluster: muster
    user: muster-{ADMIN}
clusters:
- name: muster
  cluster:
    server: https://{server}
    certificate-authority-data: {ca}
users:
- name: muster-{ADMIN}
  user:
    client-certificate-data: {certificate}
    client-key-data: {key}
"
        );
        let failed = |cause| CredentialsError::File { action: "write", path: path.to_owned(), cause };
        write_private(path, text.as_bytes(), false).map_err(failed)
    }

    /// Serves a new certificate for `names` and the standing ones, and accepts client certificates from the CA.
    pub(crate) fn tls(&self, names: impl Iterator<Item = String>, now: Time) -> Result<ServerConfig, Cause> {
        let names: Vec<_> = names.chain(STANDING_NAMES.map(String::from)).collect();
        let key = new_key()?;
        let params = leaf("muster", names, ExtendedKeyUsagePurpose::ServerAuth, now)?;
        let certificate = params.signed_by(&key, &self.authority)?;

        let provider = crypto_provider();
        let mut roots = RootCertStore::empty();
        let ca = CertificateDer::from_pem_slice(self.stored.ca_certificate.as_bytes())?;
        roots.add(ca.clone())?;
        // A machine that joins knows only the CA's hash.
        let chain = vec![certificate.der().clone(), ca];
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients.allow_unauthenticated().build()?)
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), LINK_PROTOCOL.to_vec()];
        Ok(config)
    }
}

fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn generate(now: Time) -> Result<Vec<u8>, Cause> {
    let (ca_key, admin_key) = (new_key()?, new_key()?);
    let mut ca = subject("muster-ca", Vec::new(), now)?;
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.key_usages.push(KeyUsagePurpose::KeyCertSign);
    let mut admin = leaf(ADMIN, Vec::new(), ExtendedKeyUsagePurpose::ClientAuth, now)?;
    admin.distinguished_name.push(DnType::OrganizationName, User::MASTERS);
    Ok(serde_json::to_vec_pretty(&Stored {
        ca_certificate: ca.self_signed(&ca_key)?.pem(),
        admin_certificate: admin.signed_by(&admin_key, &Issuer::from_params(&ca, &ca_key))?.pem(),
        ca_key: ca_key.serialize_pem(),
        admin_key: admin_key.serialize_pem(),
        token_key: new_key()?.serialize_pem(),
    })?)
}

/// Valid from a day ago, for clients whose clocks are behind.
fn subject(common_name: &str, names: Vec<String>, now: Time) -> Result<CertificateParams, rcgen::Error> {
    let today = rcgen::date_time_ymd(1970, 1, 1) + now.since(Time::EPOCH);
    let mut params = CertificateParams::new(names)?;
    (params.not_before, params.not_after) = (today - DAY, today + DAY * VALID_DAYS);
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(params)
}

fn leaf(
    common_name: &str,
    names: Vec<String>,
    purpose: ExtendedKeyUsagePurpose,
    now: Time,
) -> Result<CertificateParams, rcgen::Error> {
    let mut params = subject(common_name, names, now)?;
    params.is_ca = IsCa::ExplicitNoCa;
    params.extended_key_usages = vec![purpose];
    // Python's strict verification asks for it.
    params.use_authority_key_identifier_extension = true;
    Ok(params)
}

/// Replaces a file in one step. Only its owner can read it.
pub fn write_private(path: &Path, content: &[u8], durably: bool) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    if durably {
        file.as_file().sync_data()?;
    }
    file.persist(path)?;
    if durably { File::open(folder)?.sync_all() } else { Ok(()) }
}

pub fn crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but needs only a C compiler to build")]
    Arc::new(rustls::crypto::ring::default_provider())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn keys_are_made_once_kept_private_and_never_replaced_when_damaged() {
        let (folder, now) = (tempfile::tempdir().unwrap(), Time::from_unix_seconds(1_800_000_000));
        let first = Credentials::open(folder.path(), now).unwrap();
        first.write_kubeconfig(&folder.path().join("kubeconfig"), "[::1]:6443".parse().unwrap()).unwrap();
        assert_eq!(Credentials::open(folder.path(), now).unwrap().ca_certificate(), first.ca_certificate());
        let modes =
            fs::read_dir(folder.path()).unwrap().map(|file| file.unwrap().metadata().unwrap().permissions().mode());
        assert_eq!(modes.map(|mode| mode & 0o777).collect::<Vec<_>>(), [0o600, 0o600]);

        fs::write(folder.path().join(FILE_NAME), "{").unwrap();
        assert!(matches!(Credentials::open(folder.path(), now), Err(CredentialsError::Damaged { .. })));
    }
}
