use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::{MAX_CHUNK_BYTES, PREFIX_BYTES, Position, Stream, TIME_BYTES, file_path, files, format_time};
use crate::LogOptions;

/// Holds at least one whole record, wherever it starts.
const BLOCK_BYTES: usize = 4 * MAX_CHUNK_BYTES;

pub struct Reader {
    folder: PathBuf,
    position: Position,
    only: Option<Stream>,
    since: String,
    timestamps: bool,
    at_line_start: bool,
}

struct Record<'a> {
    time: &'a [u8],
    stream: &'a [u8],
    ends_line: bool,
    text: &'a [u8],
}

impl<'a> Record<'a> {
    fn parse(line: &'a [u8]) -> Option<Self> {
        let (prefix, text) = line.strip_suffix(b"\n")?.split_at_checked(PREFIX_BYTES)?;
        let (time, rest) = prefix.split_at(TIME_BYTES);
        Some(Self { time, stream: &rest[1..7], ends_line: rest[8] == b'F', text })
    }
}

impl Reader {
    pub fn open(folder: PathBuf, options: &LogOptions) -> anyhow::Result<Self> {
        let position = options.tail_lines.map_or(Ok(Position::default()), |lines| start_of_tail(&folder, lines))?;
        let since = options.since.map(format_time).unwrap_or_default();
        Ok(Self { folder, position, only: None, since, timestamps: options.timestamps, at_line_start: true })
    }

    pub fn of_stream(folder: PathBuf, position: Position, stream: Stream) -> Self {
        Self { folder, position, only: Some(stream), since: String::new(), timestamps: false, at_line_start: true }
    }

    pub fn position(&self) -> Position {
        self.position
    }

    /// The next piece of output, or `None` if there is no more for now.
    pub fn read(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut output = Vec::new();
        while output.is_empty() {
            // Looked for first: once a later file exists, this one is complete.
            let next = files(&self.folder).into_iter().find(|&file| file > self.position.file);
            let block = read_block(&self.folder, self.position, BLOCK_BYTES)?;
            let whole = match block.iter().rposition(|&byte| byte == b'\n') {
                Some(last) => last + 1,
                // A power cut can leave a stretch of zeroes.
                None if block.len() == BLOCK_BYTES => BLOCK_BYTES,
                None => {
                    let Some(file) = next else { return Ok(None) };
                    self.position = Position { file, offset: 0 };
                    continue;
                }
            };
            self.position.offset += whole as u64;
            let records = block[..whole].split_inclusive(|&byte| byte == b'\n').filter_map(Record::parse);
            records.for_each(|record| self.render(&record, &mut output));
        }
        Ok(Some(output))
    }

    fn render(&mut self, record: &Record<'_>, output: &mut Vec<u8>) {
        if record.time < self.since.as_bytes() || self.only.is_some_and(|only| only.label().as_bytes() != record.stream)
        {
            return;
        }
        if self.timestamps && self.at_line_start {
            output.extend_from_slice(record.time);
            output.push(b' ');
        }
        output.extend_from_slice(record.text);
        output.extend(record.ends_line.then_some(b'\n'));
        self.at_line_start = record.ends_line;
    }
}

/// Empty if the file has been rotated away.
fn read_block(folder: &Path, from: Position, length: usize) -> io::Result<Vec<u8>> {
    let file = match File::open(file_path(folder, from.file)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        file => file?,
    };
    let mut block = vec![0; length];
    let count = file.read_at(&mut block, from.offset)?;
    block.truncate(count);
    Ok(block)
}

/// Walks back from the end, so that the cost follows the tail and not the log.
fn start_of_tail(folder: &Path, lines: u64) -> io::Result<Position> {
    let mut passed = 0;
    for file in files(folder).into_iter().rev() {
        let mut end = std::fs::metadata(file_path(folder, file)).map_or(0, |metadata| metadata.len());
        while end > 0 {
            let offset = end.saturating_sub(BLOCK_BYTES as u64);
            let block = read_block(folder, Position { file, offset }, (end - offset) as usize)?;
            // A block's first record may be cut off, and is left for the next block.
            let records: Vec<_> = block.split_inclusive(|&byte| byte == b'\n').skip(usize::from(offset > 0)).collect();
            if records.is_empty() {
                end = offset;
            }
            for line in records.into_iter().rev() {
                // The last line counts even without its newline.
                if Record::parse(line).is_some_and(|record| record.ends_line || passed == 0) {
                    if passed == lines {
                        return Ok(Position { file, offset: end });
                    }
                    passed += 1;
                }
                end -= line.len() as u64;
            }
        }
    }
    Ok(Position::default())
}
