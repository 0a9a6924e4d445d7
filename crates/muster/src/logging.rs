use std::io::{IsTerminal, stderr};

use tracing::level_filters::LevelFilter;

#[derive(Clone, clap::Args)]
pub struct Logging {
    /// The least severe messages to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", env = "MUSTER_LOG", default_value = "info")]
    log_level: LevelFilter,
}

impl Logging {
    /// Logs go to standard error: lines for a person at a terminal, JSON otherwise.
    pub fn start(&self) {
        let logs =
            tracing_subscriber::fmt().with_max_level(self.log_level).with_writer(stderr).log_internal_errors(false);
        if stderr().is_terminal() { logs.with_target(false).init() } else { logs.json().flatten_event(true).init() }
    }
}
