//! A command's side: finds or starts the keeper, joins its namespaces, and asks it for ports.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::net::sockopt::socket_peercred;
use rustix::process::{PidfdFlags, pidfd_open};
use rustix::thread::{ThreadNameSpaceType as Kind, move_into_thread_name_spaces};

use crate::keeper::KEEPER_COMMAND;
use crate::protocol::{CLAIMED, FOLDER, Port, RESOLV_CONF, Request, socket_path};
use crate::{ids, mapping, outside};

const PATIENCE: Duration = Duration::from_secs(10);

/// The folder of the keeper whose namespaces this process is in.
static ENTERED: OnceLock<File> = OnceLock::new();

/// What a command enters the namespaces for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stay {
    /// The node, which needs the keeper until `muster down`.
    Node,
    /// Work on the node's files.
    Visit,
}

/// Dropping it leaves the keeper running.
pub struct Entry {
    path: PathBuf,
    /// Its pidfd.
    keeper: OwnedFd,
    has_started_keeper: bool,
}

impl Entry {
    /// Ends the keeper, and with it the node's ports and its way out.
    pub fn close(self) -> Result<()> {
        ask(&Request::End).context("cannot end the keeper of the node's namespaces")
    }

    /// Calls `tell`, on a thread of its own, if the keeper ends before this process.
    pub fn on_keeper_end(self, tell: fn()) -> io::Result<()> {
        let watch =
            move || retry_on_intr(|| poll(&mut [PollFd::new(&self.keeper, PollFlags::IN)], None)).map(|_| tell());
        std::thread::Builder::new().name("keeper-watch".into()).spawn(watch).map(drop)
    }

    /// Ends a keeper that was started for this visit, unless a node has come to rely on it meanwhile.
    pub fn leave(self) -> Result<()> {
        let lock = File::open(&self.path)?;
        lock.lock()?;
        if self.has_started_keeper && !self.path.join(CLAIMED).exists() { self.close() } else { Ok(()) }
    }
}

pub fn has_entered() -> bool {
    ENTERED.get().is_some()
}

/// Whether the keeper is one from before an upgrade, which shows the node every outside client as the node itself.
pub fn hides_clients() -> bool {
    static HIDES: OnceLock<bool> = OnceLock::new();
    let is_unknown = |error: io::Error| error.kind() == io::ErrorKind::InvalidInput;
    has_entered() && *HIDES.get_or_init(|| ask(&Request::ShowsClients).is_err_and(is_unknown))
}

pub fn was_used_in(data_dir: &Path) -> bool {
    data_dir.join(FOLDER).is_dir()
}

/// For a process that inherited the namespaces, if it did. Gives the file that names the resolvers within its reach.
pub fn resume(data_dir: &Path) -> PathBuf {
    let path = data_dir.join(FOLDER);
    let Some(folder) = File::open(&path).ok().filter(|_| ids::own().are_confined()) else {
        return "/etc/resolv.conf".into();
    };
    ENTERED.get_or_init(|| folder);
    path.join(RESOLV_CONF)
}

/// Makes this process, which must have one thread, root of the data folder's namespaces. Its sockets stay where they are.
pub fn enter(data_dir: &Path, stay: Stay) -> Result<Entry> {
    let path = std::path::absolute(data_dir)?.join(FOLDER);
    let (was_there, was_used) = (data_dir.exists(), was_used_in(data_dir));
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&path).and_then(|()| File::open(&path));
    let folder = made.with_context(|| format!("cannot create {}; choose another --data-dir", path.display()))?;
    folder.lock()?;
    let has_started_keeper = UnixStream::connect(socket_path(&folder)).is_err();
    if has_started_keeper {
        _ = fs::remove_file(path.join(CLAIMED));
        // A refusal leaves nothing behind.
        start_keeper(&path).inspect_err(|_| {
            if !was_used {
                _ = fs::remove_dir_all(&path);
            }
            if !was_there {
                _ = fs::remove_dir(data_dir);
            }
        })?;
    }
    if stay == Stay::Node {
        File::create(path.join(CLAIMED)).with_context(|| format!("cannot write to {}", path.display()))?;
    }
    let keeper = socket_peercred(UnixStream::connect(socket_path(&folder))?)?.pid;
    let (keeper, working_dir) = (pidfd_open(keeper, PidfdFlags::empty())?, std::env::current_dir());
    folder.unlock()?;

    let join =
        |kinds| move_into_thread_name_spaces(keeper.as_fd(), kinds).context("cannot enter the node's namespaces");
    join(Kind::USER | Kind::MOUNT)?;
    // Joining leads to `/`, which will do if the old place is out of reach.
    _ = working_dir.and_then(std::env::set_current_dir);
    outside::leave_a_thread_behind()?;
    join(Kind::NETWORK)?;
    ENTERED.get_or_init(|| folder);
    Ok(Entry { path, keeper, has_started_keeper })
}

/// The keeper says an empty line after each of its two steps, or why it failed.
fn start_keeper(folder: &Path) -> Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0("muster").arg(KEEPER_COMMAND).arg(folder).current_dir("/");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(folder.join("keeper.log"))?);
    let mut keeper = command.spawn().context("cannot start the keeper of the node's namespaces")?;
    let (mut input, output) = keeper.stdin.take().zip(keeper.stdout.take()).context("the keeper has no pipes")?;
    let mut lines = BufReader::new(output).lines();
    let mut await_step = || match lines.next().context("the keeper of the node's namespaces has died")?? {
        line if line.is_empty() => Ok(()),
        reason => bail!(reason),
    };
    await_step()?;
    mapping::write(keeper.id())?;
    input.write_all(b"\n")?;
    await_step()
}

/// Makes a port of the node one of the machine too. For real root it already is.
pub fn publish(port: Port) -> io::Result<()> {
    ask(&Request::Open(port)).map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => io::Error::other(format!(
            "the port is for root only; have root run `sysctl net.ipv4.ip_unprivileged_port_start={}`",
            port.outer.port()
        )),
        _ => error,
    })
}

pub fn unpublish(port: Port) {
    // A keeper that is gone holds no port.
    _ = ask(&Request::Close(port));
}

fn ask(request: &Request) -> io::Result<()> {
    let Some(folder) = ENTERED.get() else { return Ok(()) };
    let keeper = UnixStream::connect(socket_path(folder))?;
    keeper.set_read_timeout(Some(PATIENCE))?;
    serde_json::to_writer(&keeper, request)?;
    keeper.shutdown(Shutdown::Write)?;
    match serde_json::from_reader(&keeper)? {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}
