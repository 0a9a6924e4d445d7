//! `muster watch`.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use muster_client::Mirror;
use muster_insight::{Outcome, Picture, Workload};
use muster_model::Key;
use tokio::signal::unix::{SignalKind, signal};

use super::{Subject, block_on, context_scopes, list_if_allowed, own_scopes};
use crate::terminal;

/// A burst of changes makes one frame, and the watches of different kinds catch up with each other.
const GATHER: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(after_help = "Exits with 0 when the rollout is complete, and with 1 if it fails or is aborted.

Examples:
  kubectl set image deployment/web app=web:v2 && muster watch deployment/web")]
pub struct Arguments {
    #[command(flatten)]
    subject: Subject,
    /// Give up after this long, such as 90s or 5m
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
}

fn duration(text: &str) -> Result<Duration> {
    Ok(text.parse::<jiff::SignedDuration>()?.try_into()?)
}

pub fn run(Arguments { subject, timeout }: Arguments) -> Result<()> {
    block_on(async {
        let (client, found) = subject.find().await?;
        let mut scopes = own_scopes(&found);
        for scope in context_scopes(&found) {
            scopes.extend(list_if_allowed(&client, &scope).await?.map(|_| scope));
        }
        let following = follow(client.follow(&scopes).await?, &found.key);
        // As in kubectl, 0 is no limit.
        let timeout = timeout.filter(|limit| !limit.is_zero()).unwrap_or(Duration::MAX);
        tokio::time::timeout(timeout, following).await.map_err(|_| anyhow!("timed out waiting for the rollout"))?
    })
}

async fn follow(mut mirror: Mirror, key: &Key) -> Result<()> {
    let (mut screen, mut resized) = (Screen::new(), signal(SignalKind::window_change())?);
    let mut failure = None;
    loop {
        let object = mirror.state().get(key).context("the workload was deleted")?;
        let workload = Workload::new(object, mirror.state());
        screen.show(&Picture::of(&workload))?;
        match failure.take().unwrap_or_else(|| workload.outcome()) {
            Outcome::Complete => return Ok(()),
            Outcome::Failed(message) => bail!("the rollout failed: {message}"),
            Outcome::Rolling => {}
        }
        let mut changes = tokio::select! {
            changes = mirror.changed() => changes?,
            _ = resized.recv() => Vec::new(),
        };
        let gathered = tokio::time::Instant::now() + GATHER;
        while let Ok(more) = tokio::time::timeout_at(gathered, mirror.changed()).await {
            changes.extend(more?);
        }
        // An automatic rollback shows its failure only for an instant.
        let outcomes = changes.iter().filter(|change| change.key() == key).map(|change| Outcome::of(&change.object));
        failure = outcomes.into_iter().find(|outcome| matches!(outcome, Outcome::Failed(_)));
    }
}

struct Screen {
    is_live: bool,
    has_colour: bool,
    started: Instant,
    shown: Vec<String>,
}

impl Screen {
    fn new() -> Self {
        let is_live = io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
        Self { is_live, has_colour: terminal::has_colour(), started: Instant::now(), shown: Vec::new() }
    }

    fn show(&mut self, picture: &Picture) -> io::Result<()> {
        let lines = if self.is_live { self.frame(picture) } else { vec![picture.line()] };
        if lines == self.shown {
            return Ok(());
        }
        let text = if self.is_live {
            // Long lines are cut and not wrapped, so that going up by their number finds the frame's top. Each frame
            // restores the terminal, and an interrupt has nothing to clean up.
            let up = "\x1b[A".repeat(self.shown.len());
            format!("\r{up}\x1b[?7l\x1b[J{}\x1b[?7h\n", lines.join("\n"))
        } else {
            format!("{:6.1}s {}\n", self.started.elapsed().as_secs_f64(), lines.concat())
        };
        self.shown = lines;
        io::stdout().write_all(text.as_bytes())
    }

    fn frame(&self, picture: &Picture) -> Vec<String> {
        let size = terminal::size().filter(|size| size.ws_row > 1);
        let (width, height) = size.map_or((80, 24), |size| (size.ws_col, size.ws_row));
        picture.frame(width.into(), self.has_colour).into_iter().take(usize::from(height) - 1).collect()
    }
}
