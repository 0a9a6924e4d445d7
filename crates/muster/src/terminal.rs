//! What standard output can show.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};
use rustix::termios::{Winsize, tcgetwinsize};

pub fn size() -> Option<Winsize> {
    tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 0)
}

pub fn has_colour() -> bool {
    io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write to standard output"),
    }
}
