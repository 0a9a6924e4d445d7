//! What keeps serving while `muster up` restarts. It runs in the node's supervisor, and is fed over a Unix socket.

mod answers;
mod dns;
mod feed;
mod upstream;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::feed::Feed;
use crate::error::{Context, Result};
use crate::host;

/// Runs cluster DNS and the proxy until it is dropped, and returns only if it cannot start.
pub async fn serve_resident(data_dir: PathBuf) -> Result<()> {
    serve(&data_dir, &muster_rootless::resume(&data_dir)).await
}

pub(crate) async fn serve(data_dir: &Path, resolv_conf: &Path) -> Result<()> {
    let tables = feed::SharedTables::default();
    let resolver =
        Arc::new(answers::Resolver { tables: tables.clone(), upstream: upstream::Upstream::new(resolv_conf) });
    let listener = feed::listen(&host::folder(data_dir)?).doing("listen for the cluster's names")?;
    tokio::join!(feed::receive(listener, tables), dns::serve(resolver));
    Ok(())
}
