//! The backup file: gzipped lines. A header comes first, then each object after its resource and a tab.

use std::io::{self, BufRead, BufReader, Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use muster_model::{Object, Resource, State};
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
/// Above any object's size.
const MAX_LINE_BYTES: u64 = 16 << 20;
/// A restored cluster counts on from this far ahead, so that no client mistakes a new revision for one that it has seen.
const REVISION_LEAP: u64 = 1 << 32;

/// A cluster's state and keys.
pub struct Backup {
    pub state: State,
    pub credentials: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    muster_backup: u32,
    revision: u64,
    objects: usize,
    credentials: String,
}

impl Backup {
    pub fn write(&self, file: impl Write) -> io::Result<()> {
        let mut lines = io::BufWriter::new(GzEncoder::new(file, Compression::fast()));
        let (revision, objects) = (self.state.revision(), self.state.everything().count());
        let header = Header { muster_backup: FORMAT, revision, objects, credentials: self.credentials.clone() };
        serde_json::to_writer(&mut lines, &header)?;
        for object in self.state.everything() {
            write!(lines, "\n{}\t", object.key.resource)?;
            lines.write_all(&object.json())?;
        }
        lines.into_inner()?.finish()?.flush()
    }

    /// Reads all of it, so that damage anywhere shows before anything is restored.
    pub fn read(file: impl Read) -> io::Result<Self> {
        let damaged = |why: &str| io::Error::other(format!("it is not a whole muster backup ({why})"));
        let mut source = BufReader::new(GzDecoder::new(file));
        let mut next_line = || {
            let mut line = Vec::new();
            let length = source.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line);
            length.map(|length| (length > 0).then_some(line)).map_err(|cause| damaged(&cause.to_string()))
        };
        let header: Header =
            serde_json::from_slice(&next_line()?.unwrap_or_default()).map_err(|_| damaged("no header"))?;
        if header.muster_backup > FORMAT {
            let found = header.muster_backup;
            return Err(io::Error::other(format!(
                "it has format {found}, and this muster reads {FORMAT}; upgrade muster"
            )));
        }
        let mut objects = Vec::new();
        while let Some(line) = next_line()? {
            let fields = str::from_utf8(&line).ok().and_then(|line| line.trim_end().split_once('\t'));
            let object =
                fields.and_then(|(resource, json)| Object::decode(Resource::named(resource), json.as_bytes()).ok());
            objects.push(object.ok_or_else(|| damaged(&format!("object {} is damaged", objects.len() + 1)))?);
        }
        if objects.len() != header.objects {
            return Err(damaged(&format!("{} of {} objects", objects.len(), header.objects)));
        }
        let state = State::restore(header.revision.saturating_add(REVISION_LEAP), objects);
        Ok(Self { state, credentials: header.credentials })
    }
}

#[cfg(test)]
mod tests {
    use muster_model::Ledger;
    use serde_json::json;

    use super::*;

    #[test]
    fn reads_back_whole_and_refuses_every_truncation() {
        let mut ledger = Ledger::default();
        let secret = ledger.put(Resource::Secrets, json!({"metadata": {"name": "a"}, "data": "tab\tand\nline"}));
        let mut file = Vec::new();
        Backup { state: ledger.state().clone(), credentials: "keys\n".into() }.write(&mut file).unwrap();

        let restored = Backup::read(&file[..]).unwrap();
        assert_eq!(restored.state.get(&secret.key).unwrap().json(), secret.json());
        assert_eq!((restored.state.revision(), restored.credentials.as_str()), (1 + REVISION_LEAP, "keys\n"));
        assert!((0..file.len()).all(|length| Backup::read(&file[..length]).is_err()));
    }
}
