//! Reads logs from disk, and asks the supervisor only to be woken when there is more.

use std::io;

use bytes::Bytes;
use futures_util::stream::try_unfold;
use tokio_util::io::StreamReader;

use super::{Output, Runtime};
use crate::kernel::blocking;
use crate::log::{Position, Reader, Stream};
use crate::protocol::Request;
use crate::{ContainerId, ErrorKind, LogOptions, Result};

impl Runtime {
    /// The output of a running or ended container. For `--previous`, name the earlier run.
    pub async fn logs(&self, id: &ContainerId, options: LogOptions) -> Result<Output> {
        let folder = self.layout.container(id)?;
        if !folder.is_dir() {
            return Err(ErrorKind::NotFound.because(format!("container {} has no log", id.name)));
        }
        let reader = blocking(move || Reader::open(folder, &options)).await?;
        Ok(self.stream(id, reader, options.follow))
    }

    pub(super) fn follow_stream(&self, id: &ContainerId, from: Position, stream: Stream) -> Output {
        match self.layout.container(id) {
            Ok(folder) => self.stream(id, Reader::of_stream(folder, from, stream), true),
            Err(_) => Box::pin(tokio::io::empty()),
        }
    }

    fn stream(&self, id: &ContainerId, reader: Reader, follow: bool) -> Output {
        let chunks =
            try_unfold((self.clone(), id.clone(), reader, follow), async |(runtime, id, mut reader, mut follow)| {
                loop {
                    let chunk;
                    (chunk, reader) = blocking(move || Ok((reader.read()?, reader))).await.map_err(io::Error::other)?;
                    match chunk {
                        Some(chunk) => {
                            return io::Result::Ok(Some((Bytes::from(chunk), (runtime, id, reader, follow))));
                        }
                        None if follow => {
                            let request = Request::AwaitOutput(id.clone(), reader.position());
                            follow = runtime.ask(request).await.map_err(io::Error::other)?;
                        }
                        None => return Ok(None),
                    }
                }
            });
        Box::pin(StreamReader::new(chunks))
    }
}
