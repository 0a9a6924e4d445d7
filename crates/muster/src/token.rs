//! `muster token`.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use muster_schema::decode;

use crate::data_dir::DataDir;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo muster token
  sudo muster token --ttl 10m")]
pub struct Arguments {
    #[command(flatten)]
    data_dir: DataDir,
    /// How long machines can join with it, as in 90s, 30m or 24h
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = seconds)]
    ttl: u32,
}

fn seconds(text: &str) -> Result<u32> {
    let duration: jiff::SignedDuration = text.parse()?;
    u32::try_from(duration.as_secs()).ok().filter(|seconds| *seconds > 0).context("it must be from 1s to 100 years")
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(arguments: Arguments) -> Result<()> {
    let path = arguments.data_dir.path.join("kubeconfig");
    let unreadable =
        || format!("cannot read {}; run this on a server, with the --data-dir of its `muster up`", path.display());
    let documents = decode::documents(&path.to_string_lossy(), &std::fs::read(&path).with_context(unreadable)?)?;
    let config = &documents.first().with_context(unreadable)?.value;
    let text = |field: &str| config.pointer(field).and_then(|value| value.as_str()).with_context(unreadable);
    let pem = |field| anyhow::Ok(BASE64_STANDARD.decode(text(field)?)?);
    let ca = pem("/clusters/0/cluster/certificate-authority-data")?;
    let (certificate, key) = (pem("/users/0/user/client-certificate-data")?, pem("/users/0/user/client-key-data")?);
    let local = text("/clusters/0/cluster/server")?.trim_start_matches("https://");

    let invited = muster_remote::invite(local, [&ca, &certificate, &key], arguments.ttl).await;
    let (token, mut server) = invited.context("a token comes from a running `muster up`")?;
    ensure!(
        !server.ip().is_loopback(),
        "the server listens only on {server}, which no other machine can reach; start `muster up` with --listen 0.0.0.0:{}",
        server.port()
    );
    if server.ip().is_unspecified() {
        let address = crate::machine::address()?;
        let address = address.context("this machine has no address; give `muster up` one with --advertise")?;
        server = SocketAddr::from((address, server.port()));
    }
    println!("muster join https://{server} --token {token}");
    Ok(())
}
