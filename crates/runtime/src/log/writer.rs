use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::SystemTime;

use super::{PREFIX_BYTES, Position, Stream, file_path, files, format_time};

const MAX_FILE_BYTES: u64 = 10 << 20;

pub struct Writer {
    folder: PathBuf,
    /// Opened at the first output, since many containers have none.
    file: Option<File>,
    position: Position,
}

impl Writer {
    /// Goes on where an earlier writer stopped.
    pub fn open(folder: PathBuf) -> Self {
        let file = files(&folder).pop().unwrap_or(0);
        let offset = fs::metadata(file_path(&folder, file)).map_or(0, |metadata| metadata.len());
        Self { folder, file: None, position: Position { file, offset } }
    }

    pub fn position(&self) -> Position {
        self.position
    }

    /// Returns the size of the records. On a full disk they are dropped, so that the container goes on.
    pub fn append(&mut self, stream: Stream, bytes: &[u8], now: SystemTime) -> usize {
        let prefix = format!("{} {} ", format_time(now), stream.label());
        let mut records = Vec::with_capacity(bytes.len() + PREFIX_BYTES + 1);
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            let (mark, text) = line.strip_suffix(b"\n").map_or((b"P ", line), |text| (b"F ", text));
            for part in [prefix.as_bytes(), mark, text, b"\n"] {
                records.extend_from_slice(part);
            }
        }
        if self.write(&records).is_err()
            && let Some(file) = &self.file
        {
            let _ = file.set_len(self.position.offset);
        }
        records.len()
    }

    fn write(&mut self, records: &[u8]) -> io::Result<()> {
        let full = self.position.offset >= MAX_FILE_BYTES;
        let position = if full { Position { file: self.position.file + 1, offset: 0 } } else { self.position };
        if full && let Some(oldest) = position.file.checked_sub(2) {
            let _ = fs::remove_file(file_path(&self.folder, oldest));
        }
        let file = match self.file.take() {
            Some(file) if !full => file,
            _ => {
                File::options().write(true).create(true).truncate(false).open(file_path(&self.folder, position.file))?
            }
        };
        self.position = position;
        self.file.insert(file).write_all_at(records, position.offset)?;
        self.position.offset += records.len() as u64;
        Ok(())
    }
}
