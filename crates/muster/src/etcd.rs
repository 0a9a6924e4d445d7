use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use muster_etcd::{Etcd, Tls};

/// The flags that name an etcd.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "etcd")]
pub struct EtcdFlags {
    /// Keep the state in etcd instead of the data folder, so that several servers can share it
    #[arg(long = "etcd", value_name = "URL,…", value_delimiter = ',', env = "MUSTER_ETCD")]
    urls: Vec<String>,
    /// The CA that signed etcd's certificates
    #[arg(long, value_name = "FILE", requires = "urls")]
    etcd_ca: Option<PathBuf>,
    /// The certificate to show to etcd
    #[arg(long, value_name = "FILE", requires_all = ["etcd_ca", "etcd_key"])]
    etcd_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
}

impl EtcdFlags {
    pub fn is_given(&self) -> bool {
        !self.urls.is_empty()
    }

    /// `None` without `--etcd`. Must be called within a runtime.
    pub fn client(&self) -> Result<Option<Etcd>> {
        if self.urls.is_empty() {
            return Ok(None);
        }
        let read = |path: &Option<PathBuf>| {
            path.as_ref()
                .map(|path| fs::read(path).with_context(|| format!("cannot read {}", path.display())))
                .transpose()
        };
        let tls = Tls { ca: read(&self.etcd_ca)?, identity: read(&self.etcd_cert)?.zip(read(&self.etcd_key)?) };
        Ok(Some(Etcd::new(&self.urls, &tls)?))
    }
}
