//! What makes a machine a node of one cluster: its name, key and certificate, and where the servers are.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::Ipv4Net;
use muster_model::{ApiError, Labels, Text};
use muster_server::write_private;
use rcgen::{KeyPair, PublicKeyData};
use serde::{Deserialize, Serialize};

use crate::Token;
use crate::dial::Dialer;
use crate::wire::{Application, Greeting};

const FILE_NAME: &str = "node.json";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub name: Text,
    /// The hash of the cluster's CA certificate.
    pub pin: String,
    /// A host and port. The other servers are in the node's view of the cluster.
    pub server: String,
    /// The machine's address from which it reached the server.
    pub address: Option<Ipv4Addr>,
    key: String,
    pub(super) public_key: String,
    pub(super) certificate: String,
}

impl Identity {
    /// With a new key, which is yet to be certified.
    pub fn new(name: Text, token: &Token, server: String) -> Result<Self> {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let (key, public_key) = (key.serialize_pem(), BASE64_STANDARD.encode(key.subject_public_key_info()));
        Ok(Self { name, pin: token.pin.clone(), server, address: None, key, public_key, certificate: String::new() })
    }

    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE_NAME);
        let json = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let damaged = || format!("{} is damaged; remove it, delete the Node, and join again", path.display());
        serde_json::from_slice(&json).ok().with_context(damaged)
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        let path = folder.join(FILE_NAME);
        write_private(&path, &serde_json::to_vec_pretty(self)?, true)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn remove(folder: &Path) -> std::io::Result<()> {
        std::fs::remove_file(folder.join(FILE_NAME))
    }

    /// Has the Node stored, unless it is there already, and the key certified.
    pub async fn enrol(
        &mut self,
        server: &str,
        token: &Token,
        labels: &Labels,
        share: Option<Ipv4Net>,
    ) -> Result<(), ApiError> {
        let (name, labels, key) = (self.name.clone(), labels.clone(), self.public_key.clone());
        let greeting = Greeting::Join(Application { token: token.to_string(), name, labels, key, share });
        let (certificate, link) =
            Dialer::new(&token.pin, None).map_err(ApiError::internal)?.ask(server, &greeting).await?;
        self.certificate = certificate;
        if let Ok(IpAddr::V4(address)) = link.get_ref().0.local_addr().map(|local| local.ip()) {
            self.address = Some(address);
        }
        Ok(())
    }

    pub(super) fn dialer(&self) -> Result<Dialer> {
        Dialer::new(&self.pin, Some((self.certificate.as_bytes(), self.key.as_bytes())))
    }
}
