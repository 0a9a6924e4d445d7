//! Follows a running container: logs its output, and records its exit.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rustix::io::Errno;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep_until};

use super::Node;
use super::container::MESSAGE_FILE;
use super::exec::{collect_exit_code, process_ended};
use super::state::{Run, save_status};
use crate::kernel::{Held, watch_descriptor};
use crate::log::{MAX_CHUNK_BYTES, Stream, Writer};
use crate::{ContainerId, Exit};

const MAX_MESSAGE_BYTES: u64 = 4096;
/// More than a pipe holds, in case a process outside the container keeps it filled.
const MAX_FINAL_CHUNKS: usize = 256;
/// Each stream may log 32 bytes a microsecond, about 32 MB a second, and run one second ahead of that.
/// Beyond it the container waits on its pipe, so a flood takes neither the disk nor the supervisor from the others.
const LOG_BYTES_PER_MICROSECOND: usize = 32;
const BURST: Duration = Duration::from_secs(1);

struct Log {
    run: Arc<Run>,
    writer: Mutex<Writer>,
}

impl Run {
    pub async fn exit_code(&self) -> i32 {
        let mut progress = self.progress.subscribe();
        progress.wait_for(|now| now.exit_code.is_some()).await.ok().and_then(|now| now.exit_code).unwrap_or_default()
    }
}

impl Node {
    /// An upgrade may cancel this at any await, since it holds no output and no exit across one.
    pub(super) fn watch(self: &Arc<Self>, id: ContainerId, run: Arc<Run>) {
        let node = self.clone();
        tokio::spawn(async move {
            let folder = node.layout.container(&id)?;
            let writer = Writer::open(folder.clone());
            run.progress.send_modify(|progress| progress.logged = writer.position());
            let log = Log { run, writer: Mutex::new(writer) };
            let copy_all =
                futures_util::future::join_all(log.outputs().map(|(output, stream)| log.follow(output, stream)));
            tokio::select! {
                () = process_ended(&log.run.process) => {}
                _ = async { (copy_all.await, std::future::pending::<()>().await) } => {}
            }
            node.blocking(move |node| node.record_exit(id, &log, &folder)).await
        });
    }

    fn record_exit(&self, id: ContainerId, log: &Log, folder: &Path) -> anyhow::Result<()> {
        let (at, group) = (SystemTime::now(), &log.run.placement.group);
        let code = collect_exit_code(&log.run.process);
        let out_of_memory = code != 0 && group.ran_out_of_memory();
        // Also ends what it left running in a PID namespace that it shared. Removing the container tries again.
        let _ = group.remove();
        for (output, stream) in log.outputs() {
            let _ = rustix::io::ioctl_fionbio(output, true);
            (0..MAX_FINAL_CHUNKS).take_while(|_| log.copy(output, stream).is_ok_and(|count| count > 0)).for_each(drop);
        }
        let exit = Exit { code, at, out_of_memory, lost: false, message: read_message(folder).unwrap_or_default() };
        if let Ok(container) = self.state.lock().container(&id) {
            container.status.exit = Some(exit.clone());
            (container.run, container.input) = (None, None);
            save_status(&self.layout, &container.status);
        }
        log.run.progress.send_modify(|progress| progress.exit_code = Some(code));
        let _ = self.exits.send(Some((id, exit)));
        Ok(())
    }
}

impl Log {
    fn outputs(&self) -> impl Iterator<Item = (&Held, Stream)> {
        self.run.outputs.iter().zip([Stream::Out, Stream::Err])
    }

    async fn follow(&self, output: &Held, stream: Stream) -> anyhow::Result<()> {
        let (watched, mut paid_until) = (watch_descriptor(output.0.clone())?, Instant::now());
        loop {
            let mut ready = watched.readable().await?;
            match self.copy(output, stream) {
                Err(Errno::AGAIN) if !ready.ready().is_read_closed() => ready.clear_ready(),
                Ok(0) | Err(_) => return Ok(()),
                Ok(logged) => {
                    let now = Instant::now();
                    paid_until =
                        paid_until.max(now) + Duration::from_micros((logged / LOG_BYTES_PER_MICROSECOND) as u64);
                    if paid_until > now + BURST { sleep_until(paid_until - BURST).await } else { yield_now().await }
                }
            }
        }
    }

    /// Returns the size of the records, which is 0 at the end of the stream.
    fn copy(&self, output: &Held, stream: Stream) -> rustix::io::Result<usize> {
        let mut chunk = [0; MAX_CHUNK_BYTES];
        let count = rustix::io::read(output, &mut chunk)?;
        if count == 0 {
            return Ok(0);
        }
        let (mut writer, mut logged) = (self.writer.lock(), 0);
        // In one step, so that an attach never starts before output that a client has already read.
        self.run.progress.send_modify(|progress| {
            logged = writer.append(stream, &chunk[..count], SystemTime::now());
            progress.logged = writer.position();
        });
        Ok(logged)
    }
}

fn read_message(folder: &Path) -> std::io::Result<String> {
    let file = File::open(folder.join(MESSAGE_FILE))?;
    let mut bytes = [0; MAX_MESSAGE_BYTES as usize];
    let count = file.read_at(&mut bytes, file.metadata()?.len().saturating_sub(MAX_MESSAGE_BYTES))?;
    Ok(String::from_utf8_lossy(&bytes[..count]).into_owned())
}
