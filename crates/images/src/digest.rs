use std::io::{self, Read};

use anyhow::{Context as _, ensure};
use ring::digest::{Context, Digest, SHA256};

pub fn of(bytes: &[u8]) -> String {
    format(ring::digest::digest(&SHA256, bytes))
}

fn format(digest: Digest) -> String {
    digest.as_ref().iter().fold("sha256:".into(), |text, byte| text + &format!("{byte:02x}"))
}

/// Checked, so that it is safe in a path or a URL.
pub fn hex_of(digest: &str) -> anyhow::Result<&str> {
    let is_hex = |hex: &&str| hex.len() == 64 && hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    digest.strip_prefix("sha256:").filter(is_hex).with_context(|| format!("{digest:?} is not a sha256 digest"))
}

pub fn verify(actual: &str, expected: &str) -> anyhow::Result<()> {
    ensure!(actual == expected, "wrong digest: expected {expected}, got {actual}");
    Ok(())
}

/// Hashes what passes through.
pub struct Hashing<R> {
    source: R,
    context: Context,
}

impl<R: Read> Hashing<R> {
    pub fn new(source: R) -> Self {
        Self { source, context: Context::new(&SHA256) }
    }

    /// Reads the rest, and compares the whole.
    pub fn verify(mut self, expected: &str) -> anyhow::Result<()> {
        io::copy(&mut self, &mut io::sink())?;
        verify(&format(self.context.finish()), expected)
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.context.update(&buffer[..count]);
        Ok(count)
    }
}
