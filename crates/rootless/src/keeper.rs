//! The process that holds the namespaces, from the first `muster up` to `muster down`.

use std::collections::btree_map::{BTreeMap, Entry};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::fs::{Access, access};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::UnshareFlags;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;
use tokio::process::{Child, Command};

use crate::outside::{leave_a_thread_behind, outside};
use crate::protocol::{RESOLV_CONF, Request, socket_path};
use crate::relay;

/// The executable is started as `muster keep FOLDER`, and must then call [`keep`].
pub const KEEPER_COMMAND: &str = "keep";
pub const FORBIDDEN: &str = "this kernel lets you use no user namespace: use sudo, pass --no-node, or have root set the \
    sysctls user.max_user_namespaces=15000 and, where they exist, kernel.unprivileged_userns_clone=1 and \
    kernel.apparmor_restrict_unprivileged_userns=0";
const CGROUPS: &str = "/sys/fs/cgroup";
const TUNNELS: &str = "/dev/net/tun";
/// Link-local, so that it hides no network that the machine reaches. slirp4netns answers DNS at the third address.
const UPLINK_RANGE: &str = "169.254.77.0/24";
const UPLINK_RESOLVER: &str = "169.254.77.3";

/// Call it before the process has a second thread.
pub fn keep(folder: &Path) -> Result<()> {
    // Whoever started it is listening until it is ready.
    hold(folder).inspect_err(|error| _ = writeln!(io::stdout(), "{}", format!("{error:#}").replace('\n', " ")))
}

fn hold(path: &Path) -> Result<()> {
    rustix::process::setsid().context("the keeper is started by `muster up`, not by hand")?;
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let cgroup = delegated_cgroup();
    unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS).context(FORBIDDEN)?;
    writeln!(io::stdout())?;
    io::stdin().read_exact(&mut [0])?;

    if let Some(cgroup) = cgroup {
        rustix::mount::mount_bind(cgroup, CGROUPS).context(FORBIDDEN)?;
    }
    leave_a_thread_behind()?;
    unshare(UnshareFlags::NEWNET).context(FORBIDDEN)?;
    fs::write(path.join(RESOLV_CONF), format!("nameserver {UPLINK_RESOLVER}\n"))?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let uplink = outside(start_uplink()).await?;
        let folder = File::open(path)?;
        _ = fs::remove_file(socket_path(&folder));
        let listener = UnixListener::bind(socket_path(&folder))?;
        writeln!(io::stdout())?;
        tokio::spawn(outside(revive(uplink)));
        serve(listener).await
    })
}

#[allow(unsafe_code)]
fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: the callers name only namespaces, so the descriptor table stays shared.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces) }?)
}

/// The highest version 2 group above this process that the user may manage, such as systemd's `user@1000.service`.
fn delegated_cgroup() -> Option<PathBuf> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = Path::new(CGROUPS).join(groups.lines().find_map(|line| line.strip_prefix("0::/"))?);
    let is_ours = |group: &&Path| access(group.join("cgroup.subtree_control"), Access::WRITE_OK).is_ok();
    own.ancestors().take_while(is_ours).last().map(Into::into)
}

/// Returns once the node's network has its link and default route. The helper ends when its standard input does.
async fn start_uplink() -> Result<Child> {
    let usable = File::options().read(true).write(true).open(TUNNELS);
    usable.map_err(|cause| {
        anyhow!(
            "cannot open {TUNNELS}: {cause}; have root run `modprobe tun; chmod 666 {TUNNELS}`, \
             use sudo, or pass --no-node"
        )
    })?;
    let (mut ready, signal) = io::pipe()?;
    fcntl_setfd(&signal, FdFlags::empty())?;
    let mut command = Command::new("slirp4netns");
    command.args(["--configure", "--disable-host-loopback", "--enable-sandbox", "--netns-type=path", "--exit-fd=0"]);
    command.args([format!("--cidr={UPLINK_RANGE}"), format!("--ready-fd={}", signal.as_raw_fd())]);
    command.args([&format!("/proc/{}/ns/net", std::process::id()), "uplink"]);
    let helper = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().map_err(|_| {
        anyhow!("running containers without root needs slirp4netns: install that package, use sudo, or pass --no-node")
    })?;
    drop(signal);
    if ready.read(&mut [0])? == 0 {
        let log = fs::read_to_string("/proc/self/fd/2").unwrap_or_default();
        ensure!(log.is_empty(), "slirp4netns has failed: {log}");
        return Err(anyhow!("slirp4netns has failed"));
    }
    Ok(helper)
}

async fn revive(mut helper: Child) {
    loop {
        // Waiting would otherwise close it.
        let _input = helper.stdin.take();
        _ = helper.wait().await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        match start_uplink().await {
            Ok(next) => helper = next,
            Err(error) => return eprintln!("{error:#}"),
        }
    }
}

async fn serve(listener: UnixListener) -> Result<()> {
    let mut relays = BTreeMap::new();
    loop {
        let Ok((mut caller, _)) = listener.accept().await else {
            tokio::time::sleep(relay::PAUSE).await;
            continue;
        };
        let mut request = Vec::new();
        _ = (&mut caller).take(1024).read_to_end(&mut request).await;
        let done = match serde_json::from_slice(&request) {
            Ok(Request::Open(port)) => match relays.entry(port) {
                Entry::Vacant(place) => relay::open(port).await.map(|relay| _ = place.insert(relay)),
                Entry::Occupied(_) => Ok(()),
            },
            Ok(Request::Close(port)) => {
                if let Some(relay) = relays.remove(&port) {
                    relay.abort();
                    _ = relay.await;
                }
                Ok(())
            }
            Ok(Request::End) => {
                _ = caller.write_all(b"0").await;
                // The caller learns of the end when its connection closes, which the exit does.
                std::process::exit(0)
            }
            Err(_) => Err(Errno::INVAL.into()),
        };
        let code = done.err().map_or(0, |error| error.raw_os_error().unwrap_or(Errno::IO.raw_os_error()));
        _ = caller.write_all(code.to_string().as_bytes()).await;
    }
}
