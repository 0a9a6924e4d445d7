use std::path::PathBuf;

/// The flag that every command with local state shares.
#[derive(Clone, clap::Args)]
pub struct DataDir {
    /// Where the cluster's state, keys, images and volumes are kept
    #[arg(long = "data-dir", value_name = "DIR", env = "MUSTER_DATA_DIR", default_value_os_t = default())]
    pub path: PathBuf,
}

fn default() -> PathBuf {
    match std::env::home_dir() {
        Some(home) if !rustix::process::geteuid().is_root() => home.join(".local/share/muster"),
        _ => "/var/lib/muster".into(),
    }
}
