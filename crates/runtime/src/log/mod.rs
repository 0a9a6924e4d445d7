//! A container's log: files `0.log`, `1.log`, … of which the newest two are kept.
//!
//! A record is a line such as `2026-01-02T03:04:05.000000006Z stdout F text`. `F` stands for a newline after the
//! text, and `P` for none, so that a prompt shows at once and the bytes can be given back exactly.

mod reader;
mod writer;

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::reader::Reader;
pub use self::writer::Writer;

const TIME_BYTES: usize = "2026-01-02T03:04:05.000000006Z".len();
const PREFIX_BYTES: usize = TIME_BYTES + " stdout F ".len();
/// The most that one record holds.
pub const MAX_CHUNK_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    file: u64,
    offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Out,
    Err,
}

impl Stream {
    fn label(self) -> &'static str {
        match self {
            Self::Out => "stdout",
            Self::Err => "stderr",
        }
    }
}

fn file_path(folder: &Path, file: u64) -> PathBuf {
    folder.join(format!("{file}.log"))
}

/// Oldest first.
fn files(folder: &Path) -> Vec<u64> {
    let names = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
    let mut files: Vec<u64> = names.filter_map(|name| name.to_str()?.strip_suffix(".log")?.parse().ok()).collect();
    files.sort_unstable();
    files
}

/// Of a fixed width, so that times compare as text.
fn format_time(time: std::time::SystemTime) -> String {
    let earliest = jiff::Timestamp::UNIX_EPOCH;
    format!("{:.9}", jiff::Timestamp::try_from(time).unwrap_or(earliest).max(earliest))
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;
    use crate::LogOptions;

    fn read_all(mut reader: Reader) -> Vec<u8> {
        std::iter::from_fn(|| reader.read().unwrap()).flatten().collect()
    }

    #[test]
    fn any_bytes_come_back_whole_and_by_tail() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..40 {
            let folder = tempfile::tempdir().unwrap();
            let (mut writer, mut written) = (Writer::open(folder.path().into()), Vec::new());
            for _ in 0..random.usize(..30) {
                let most = if random.bool() { 10 } else { 3000 };
                let chunk: Vec<u8> = (0..random.usize(1..most)).map(|_| b"ab \n\r\xff\0F"[random.usize(..8)]).collect();
                writer.append(Stream::Out, &chunk, SystemTime::now());
                written.extend(chunk);
            }
            let read = |tail_lines| {
                read_all(Reader::open(folder.path().into(), &LogOptions { tail_lines, ..Default::default() }).unwrap())
            };
            assert_eq!(read(None), written);
            let lines: Vec<_> = written.split_inclusive(|&byte| byte == b'\n').collect();
            for tail in [0, 1, random.usize(..lines.len() + 3)] {
                assert_eq!(read(Some(tail as u64)), lines[lines.len().saturating_sub(tail)..].concat());
            }
        }
    }

    #[test]
    fn lines_are_filtered_by_time_and_stream_and_stamped_once() {
        let folder = tempfile::tempdir().unwrap();
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let mut writer = Writer::open(folder.path().into());
        writer.append(Stream::Err, b"old\n", at(1));
        writer.append(Stream::Out, b"ne", at(2));
        writer.append(Stream::Out, b"w\n", at(3));
        let options = LogOptions { since: Some(at(2)), timestamps: true, ..Default::default() };
        assert_eq!(
            read_all(Reader::open(folder.path().into(), &options).unwrap()),
            b"1970-01-01T00:00:02.000000000Z new\n"
        );
        assert_eq!(read_all(Reader::of_stream(folder.path().into(), Position::default(), Stream::Err)), b"old\n");
    }

    #[test]
    fn a_flood_keeps_two_files_and_a_reader_skips_what_is_gone() {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = Writer::open(folder.path().into());
        let late = Reader::of_stream(folder.path().into(), Position::default(), Stream::Err);
        while writer.position().file < 2 {
            writer.append(Stream::Out, &[b'x'; MAX_CHUNK_BYTES], SystemTime::now());
        }
        writer.append(Stream::Err, b"last\n", SystemTime::now());
        assert_eq!(files(folder.path()), [1, 2]);
        assert_eq!(read_all(late), b"last\n");
    }
}
